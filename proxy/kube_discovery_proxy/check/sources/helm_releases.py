"""The manifests from which the next `helm upgrade` of each release starts."""

from collections import defaultdict
from collections.abc import AsyncIterator

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Finding, Place, Problem, Step
from kube_discovery_proxy.inventory.cluster import Inventory

_STORED_MANIFEST = (
    "Once an API is gone, the manifest that Helm has stored fails `helm upgrade`, even after the "
    "chart is fixed. First mend the record with the command below, and then fix the chart."
)
_TWIN = (
    "Helm takes the old group's object for another one, and deletes it under both names. Annotate "
    "each live object with helm.sh/resource-policy=keep before that upgrade, and remove that after."
)
_NO_REPLACEMENT = (
    "Run `helm upgrade` with a chart that no longer has it. If the server no longer serves it, "
    "take it out of the record first, with `migrate releases --drop-removed`."
)


async def find(inventory: Inventory) -> AsyncIterator[Evidence]:
    view, places = inventory.view, defaultdict[Kind, list[Place]](list)
    for name, release in inventory.releases.items():
        for kind, title in dict.fromkeys(o for each in release.current for o in each.objects):
            places[kind].append(Place(object=title, release="/".join(name)))
    for kind in sorted(places):
        if uses.is_orphan(view, kind):
            yield Finding(
                api=str(kind),
                status=Problem.REMOVED,
                removed_by=Remover.VENDOR,
                blocks=True,
                step=Step.MOVE_WRITERS,
                action=f"Take {kind} out of Helm's records",
                message="Its CRD is gone, so `helm upgrade` of these releases fails.",
                advice="If the CRD is not to come back, run this and take it out of the chart.",
                commands=[inventory.invocation.migrate_releases(view.target, "--drop-removed")],
                places=places[kind],
            )
            continue
        if not (found := uses.finding(view.for_helm, kind, inventory.deprecated)):
            continue
        found.places, first = places[kind], list(uses.install_first(view, found))
        if found.status is not Problem.REMOVED:
            is_twin = lifecycle.BY_KIND.get(kind) in lifecycle.TWINS
            found.advice = f"{found.advice} {_TWIN * is_twin}".strip()
        elif found.replacement and not first:
            found.advice = _STORED_MANIFEST
            found.commands = [inventory.invocation.migrate_releases(view.target)]
        elif not first:
            found.advice = _NO_REPLACEMENT
        for each in (found, *first):
            yield each
