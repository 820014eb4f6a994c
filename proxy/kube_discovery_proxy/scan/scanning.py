"""The result of `scan`: the uses in files, judged with no cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from kube_discovery_proxy.apis import vendors
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.coverage import Source
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Place
from kube_discovery_proxy.findings.remedies import ScanForVendor
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.inventory.files import FileReader, Occurrence
from kube_discovery_proxy.policy import unjudged
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.scan.schemas import ManifestJudge
from kube_discovery_proxy.text import count

_FIX = "`fix`, with the same arguments, prints a diff that rewrites them."
_ASK = "A vendor's removal blocks once you ask about its release:"


def make(
    view: PolicyView,
    reader: FileReader,
    occurrences: Iterable[Occurrence],
    schemas: ManifestJudge | None,
) -> Result:
    return Result.merge(
        Result.of_reading(reader.coverage),
        Result.of(Source.FILES, _uses(view, occurrences)),
        Result.of(Source.FILES, _prose(view, reader.prose)),
        Result.of("schemas", schemas.evidence() if schemas else ()),
        Result.of(Source.POLICY, unjudged.gaps(view, reader.groups)),
    )


def advised(result: Result) -> Result:
    """Point to `fix`, and say how to ask about each vendor's removal that does not block yet."""
    rows = {
        finding.api: vendors.find(*finding.api)
        for finding in result.findings
        if finding.removed_by == Remover.VENDOR and not finding.blocks
    }
    known = filter(None, rows.values())
    in_order = sorted(known, key=lambda row: vendors.release_number(row.removed_in))
    latest = {row.key: row.removed_in for row in in_order}

    def with_advice(finding: Finding) -> Finding:
        row = rows.get(finding.api)
        if finding.blocks and finding.replacement:
            return replace(finding, advice=f"{finding.advice} {_FIX}".strip())
        if row and finding.source == Source.FILES:
            remedy = ScanForVendor(row.key, latest[row.key])
            return replace(finding, advice=_ASK, remedies=(remedy,))
        return finding

    return replace(result, findings=tuple(map(with_advice, result.findings)))


def _uses(view: PolicyView, occurrences: Iterable[Occurrence]) -> Iterator[Evidence]:
    in_order = sorted(occurrences, key=lambda found: (str(found.kind), found.source, found.line))
    for kind, group in groupby(in_order, lambda found: found.kind):
        use = uses.finding(view, kind)
        if not use:
            continue
        same = list(group)
        message = use.message
        if len(same) > 1:
            message += f" It is in {count(len(same), 'place')}."
        yield replace(
            use,
            message=message,
            advice=" ".join(dict.fromkeys(found.note for found in same if found.note)),
            places=tuple(Place(found.source, found.line, found.object) for found in same),
        )


def _prose(view: PolicyView, mentions: Iterable[Occurrence]) -> Iterator[Note]:
    if removed := [found for found in mentions if uses.is_removed(view, found.kind)]:
        places = ", ".join(dict.fromkeys(f"{found.source}:{found.line}" for found in removed[:5]))
        said = f"Prose or a comment names a removed API in {count(len(removed), 'place')}"
        yield Note(f"{said}, such as {places}.")
