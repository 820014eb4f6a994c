"""The result of `scan`: the uses in files, judged with no cluster."""

from collections.abc import Iterable
from itertools import groupby

from kube_discovery_proxy.check import uses
from kube_discovery_proxy.check.files import FileReader, Occurrence
from kube_discovery_proxy.check.findings import Place, Result
from kube_discovery_proxy.coverage import Source
from kube_discovery_proxy.policy import unjudged
from kube_discovery_proxy.policy.verdicts import PolicyView


def make(view: PolicyView, reader: FileReader, occurrences: Iterable[Occurrence]) -> Result:
    result = Result(reader.coverage.with_gaps(), str(view.target), {"target": str(view.target)})
    in_order = sorted(occurrences, key=lambda each: (str(each.kind), each.source, each.line))
    for kind, group in groupby(in_order, lambda each: each.kind):
        if found := uses.finding(view, kind):
            same = list(group)
            found.places = [Place(each.source, each.line, each.object) for each in same]
            found.advice = " ".join(dict.fromkeys(each.note for each in same if each.note))
            result.add(Source.FILES, [found])
    result.add(Source.POLICY, unjudged.gaps(view, reader.groups))
    return result
