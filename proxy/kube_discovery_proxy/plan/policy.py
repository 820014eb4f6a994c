"""The policy itself: the applications that it stops, and the rules that may be mistakes."""

from collections.abc import Iterator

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


def check(inventory: Inventory, *, has_policy: bool) -> Iterator[Evidence]:
    view = inventory.view
    applications = inventory.applications
    stopped = stuck.find(view, applications.needs, applications.dependents, applications.cluster)
    for kind, cases in stopped.items():
        yield Finding(
            api=kind,
            status=Problem.HIDDEN,
            blocks=True,
            step=Step.MOVE_WRITERS,
            action=f"Let the applications with {cases[0].api} sync",
            message=cases[0].message,
            advice=cases[0].next_step,
            places=tuple(Place(application=case.application) for case in cases),
        )
    yield from unjudged.gaps(view, inventory.groups)
    if applications.read:
        yield Note(_HOOKS)
    if has_policy:
        yield from map(Note, _remarks(inventory))


def _remarks(inventory: Inventory) -> Iterator[str]:
    view = inventory.view
    for notice in hiding_less.explain(view):
        yield f"{notice.message} {notice.next_step}"
    for warning in advice.warnings(view.policy, view.catalog):
        yield warning.sentence
    for rule in view.policy.unmatched(view.catalog):
        yield f"The rule {rule.text} matches nothing."
    if not (view.policy.protect_charts or inventory.scope.renders_charts):
        yield _CHARTS
