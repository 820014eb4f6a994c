"""The result of `scan`: the uses in files, judged with no cluster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from kube_discovery_proxy.apis import vendors
from kube_discovery_proxy.apis.crds import deprecated_kinds
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.coverage import Source
from kube_discovery_proxy.findings import charts, uses
from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Place, Problem
from kube_discovery_proxy.findings.remedies import ScanForVendor
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.inventory.files import FileReader
from kube_discovery_proxy.inventory.texts import Occurrence
from kube_discovery_proxy.policy import unjudged
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.scan import own_crds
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
    by_own_crds = Result.of("schemas", own_crds.check(view, reader.by_group))
    unserved = {finding.api for finding in by_own_crds.blockers}
    return Result.merge(
        Result.of_reading(reader.coverage),
        Result.of(
            Source.FILES, _uses(view, (use for use in occurrences if use.kind not in unserved))
        ),
        Result.of(Source.CHARTS, _lost(view, reader)),
        by_own_crds,
        Result.of(Source.FILES, _prose(view, reader.prose)),
        Result.of("schemas", schemas.evidence() if schemas else ()),
        Result.of(Source.POLICY, unjudged.gaps(view, reader.texts.groups)),
    )


def of_use(view: PolicyView, kind: Kind) -> Finding | None:
    """Judge a kind in a file. The new CRDs tell which versions they deprecate."""
    target = view.policy.upgrade.target(kind.group, kind.kind)
    deprecated = deprecated_kinds([target.crd] if target else [])
    use = uses.finding(view, kind, deprecated)
    if not (use and target and kind in deprecated) or use.replacement:
        return use
    new = next((k for k in map(target.crd.kind, target.newest_first) if k not in deprecated), None)
    return replace(use, replacement=new, action=f"Rewrite {kind} as {new}") if new else use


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
        if finding.blocks and finding.replacement and finding.source == Source.FILES:
            return replace(finding, advice=f"{finding.advice} {_FIX}".strip())
        if row and finding.source == Source.FILES:
            remedy = ScanForVendor(row.key, latest[row.key])
            return replace(finding, advice=_ASK, remedies=(remedy,))
        return finding

    return replace(result, findings=tuple(map(with_advice, result.findings)))


def _uses(view: PolicyView, occurrences: Iterable[Occurrence]) -> Iterator[Evidence]:
    in_order = sorted(occurrences, key=lambda found: (str(found.kind), found.source, found.line))
    for kind, group in groupby(in_order, lambda found: found.kind):
        use = of_use(view, kind)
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


def _lost(view: PolicyView, reader: FileReader) -> Iterator[Finding]:
    places = defaultdict[tuple[Kind, Problem], list[Place]](list)
    for use, rendering in reader.lost:
        deployment = rendering.job.deployment
        application = "" if rendering.job.guess_for else deployment.title
        place = Place(use.source, use.line, use.object, application, deployment.project)
        places[use.kind, Problem.PRUNED].append(place)
    return charts.findings(view, places)


def _prose(view: PolicyView, mentions: Iterable[Occurrence]) -> Iterator[Note]:
    if removed := [found for found in mentions if uses.is_removed(view, found.kind)]:
        places = ", ".join(dict.fromkeys(f"{found.source}:{found.line}" for found in removed[:5]))
        said = f"Prose or a comment names a removed API in {count(len(removed), 'place')}"
        yield Note(f"{said}, such as {places}.")
