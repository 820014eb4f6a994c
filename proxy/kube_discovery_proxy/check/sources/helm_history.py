"""The earlier revisions of Helm releases, to which a rollback would fail."""

from collections import defaultdict
from collections.abc import AsyncIterator

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Place, Problem, Step
from kube_discovery_proxy.inventory.cluster import Inventory


async def find(inventory: Inventory) -> AsyncIterator[Evidence]:
    view, places = inventory.view, defaultdict[Kind, list[Place]](list)
    for name, release in inventory.releases.items():
        for revision in release.earlier:
            for kind in {kind for kind, _ in revision.objects}:
                place = Place(release="/".join(name), detail=f"revision {revision.number}")
                places[kind].append(place)
    for kind in sorted(places):
        if (found := uses.finding(view, kind)) and found.status is Problem.REMOVED:
            found.places, found.blocks, found.step = places[kind], False, Step.MIGRATE
            found.action = f"Mend the revisions with {kind}, to which Helm could not roll back"
            found.advice, found.commands = "", [inventory.invocation.migrate_releases(view.target)]
            yield found
