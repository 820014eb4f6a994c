"""The result of `scan`: the uses in files, judged with no cluster."""

from collections.abc import Iterable
from itertools import groupby

from kube_discovery_proxy.apis import vendors
from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.coverage import Source
from kube_discovery_proxy.findings import asked, uses
from kube_discovery_proxy.findings.finding import Note, Place, Result
from kube_discovery_proxy.inventory.files import FileReader, Occurrence
from kube_discovery_proxy.policy import unjudged
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.text import count


def make(view: PolicyView, reader: FileReader, occurrences: Iterable[Occurrence]) -> Result:
    upgrade, about = view.policy.upgrade, {"target": str(view.target or "")}
    result = Result(reader.coverage.with_gaps(), str(view.target), about)
    if upgrade or not view.target:
        result.goal, result.is_vendors = asked.goal(upgrade, view.target), True
    in_order = sorted(occurrences, key=lambda each: (str(each.kind), each.source, each.line))
    for kind, group in groupby(in_order, lambda each: each.kind):
        if found := uses.finding(view, kind):
            same = list(group)
            found.places = [Place(each.source, each.line, each.object) for each in same]
            found.message += f" It is in {count(len(same), 'place')}." * (len(same) > 1)
            found.advice = " ".join(dict.fromkeys(each.note for each in same if each.note))
            result.add(Source.FILES, [found])
    if prose := [each for each in reader.prose if uses.is_removed(view, each.kind)]:
        places = ", ".join(dict.fromkeys(f"{each.source}:{each.line}" for each in prose[:5]))
        said = f"Prose or a comment names a removed API in {count(len(prose), 'place')}"
        result.add(Source.FILES, [Note(f"{said}, such as {places}.")])
    if schemas := reader.schemas:
        result.add("schemas", schemas.flawed.findings())
        result.add("schemas", asked.notes(upgrade, schemas.not_given, schemas.with_rules))
    result.add(Source.POLICY, unjudged.gaps(view, reader.groups))
    return result


def point_to_vendors(result: Result, command: str) -> None:
    """Count the vendors' removals that nobody has asked about, and say how to ask about each."""
    rows = [
        (each, row)
        for each in result.findings
        if each.removed_by == Remover.VENDOR and not each.blocks
        if (row := vendors.find(*parse_kind(each.api)))
    ]
    in_order = sorted(rows, key=lambda each: vendors.release_number(each[1].removed_in))
    latest = {row.key: row.removed_in for _, row in in_order}
    for finding, row in rows:
        finding.advice = "A vendor's removal blocks once you ask about its release:"
        finding.commands = [f"{command} --upgrade={row.key}={latest[row.key]}"]
    if rows and not result.is_vendors:
        result.aside = f", and vendors have removed {count(len(rows), 'API')} in these files"
