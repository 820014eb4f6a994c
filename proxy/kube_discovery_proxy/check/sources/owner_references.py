"""Owners in a version that goes. The garbage collector then no longer finds them."""

from collections import defaultdict
from collections.abc import AsyncIterator
from functools import cache

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.check import migrating
from kube_discovery_proxy.findings.finding import Evidence, Finding, Place, Step
from kube_discovery_proxy.findings.flaws import MAX_NAMED
from kube_discovery_proxy.inventory import custom_objects, owned_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.text import count


async def find(inventory: Inventory) -> AsyncIterator[Evidence]:
    view = inventory.view
    suspects = (crd for crd in inventory.crds if custom_objects.may_have_lost_a_version(view, crd))
    if not (crds := {crd.kind("")[::2]: crd for crd in suspects}):
        return

    @cache
    def ending(kind: Kind) -> Finding | None:
        crd = crds.get(kind[::2])
        return custom_objects.ending(view, crd, kind.version) if crd else None

    owned, unread = await owned_objects.read(inventory, lambda kind: bool(ending(kind)))
    places = defaultdict[Kind, list[Place]](list)
    for api, item in owned:
        for kind in filter(ending, set(owned_objects.owner_kinds(item))):
            places[kind].append(Place(object=item.title, detail=api.resource))
    for kind in sorted(places):
        found, crd = ending(kind), crds[kind[::2]]
        assert found
        found.blocks |= kind.version not in crd.served
        found.step, found.places = Step.MIGRATE, places[kind][:MAX_NAMED]
        found.action = f"Move the ownerReferences that name {kind}"
        found.message += (
            f" Without {kind.version}, {count(len(places[kind]), 'object')} would never be "
            "collected, and a foreground delete of the owner would hang."
        )
        found.commands = migrating.commands(inventory, crd)
        yield found
    for each in unread:
        yield each
