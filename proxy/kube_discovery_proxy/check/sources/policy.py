"""The policy itself: the applications that it stops, and the rules that may be mistakes."""

from collections.abc import AsyncIterator
from itertools import groupby

from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Place, Problem, Step
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.policy import advice, hiding_less, stuck, unjudged

_HOOKS = (
    "Hooks that are neither live nor in the last sync were not seen, since an application's status "
    "does not list them."
)
_CHARTS = (
    "With protectCharts off, a chart that tests for a hidden API stops rendering those objects, "
    "which a sync can then prune. --charts finds such charts."
)


async def find(inventory: Inventory) -> AsyncIterator[Evidence]:
    view, applications = inventory.view, inventory.applications
    stopped = stuck.find(view, applications.needs(), applications.dependents, applications.cluster)
    for api, group in groupby(stopped, lambda each: each.api):
        first, *_ = same = list(group)
        yield Finding(
            api=api,
            status=Problem.HIDDEN,
            blocks=True,
            step=Step.MOVE_WRITERS,
            action=f"Let the applications with {api} sync",
            message=first.message,
            advice=first.next_step,
            places=[Place(application=each.application) for each in same],
        )
    for gap in unjudged.gaps(view, inventory.groups):
        yield gap

    notes = [_HOOKS] if applications.read else []
    if inventory.invocation.has_policy:
        notes += (f"{each.message} {each.next_step}" for each in hiding_less.explain(view))
        notes += (each.sentence for each in advice.warnings(view.policy, view.catalog))
        notes += (
            f"The rule {r.text} matches nothing." for r in view.policy.unmatched(view.catalog)
        )
        notes += (
            [] if view.policy.protect_charts or inventory.invocation.reads_charts else [_CHARTS]
        )
    for note in notes:
        yield Note(note)
