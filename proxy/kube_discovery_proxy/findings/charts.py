"""The findings for what a chart would stop rendering, or would render in vain."""

from collections.abc import Iterator, Mapping, Sequence

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Finding, Place, Problem, Step
from kube_discovery_proxy.policy.verdicts import PolicyView

# For each problem: the action, the message and the advice.
_WORDS = {
    Problem.PRUNED: (
        "Keep these charts rendering {}",
        "They stop rendering these objects once the old version is gone, and their installer then "
        "deletes them.",
        "Upgrade the chart to one that knows the new version. If the objects are to go, turn them "
        "off by a value, and let that sync.",
    ),
    Problem.REMOVED: (
        "Upgrade the charts that need {}",
        "They render it even once it is gone, so their sync would fail.",
        "",
    ),
    Problem.HIDDEN: (
        "Keep what the charts with {} test for",
        "They stop rendering these objects under this policy, so Argo CD would prune them.",
        "Turn protectCharts on, as `--charts -o config` does.",
    ),
}


def findings(
    view: PolicyView, places: Mapping[tuple[Kind, Problem], Sequence[Place]]
) -> Iterator[Finding]:
    for (kind, problem), own in sorted(places.items()):
        action, message, advice = _WORDS[problem]
        known = uses.finding(view, kind)
        yield Finding(
            api=kind,
            status=problem,
            removed_by=known.removed_by if known else "",
            removed_in=known.removed_in if known else "",
            replacement=known.replacement if known else None,
            blocks=True,
            step=Step.MOVE_WRITERS,
            action=action.format(kind),
            message=message,
            advice=advice,
            places=tuple(dict.fromkeys(own)),
        )
