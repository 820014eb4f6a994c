"""Live objects that the coming CRD harms."""

from collections.abc import AsyncIterator, Callable
from functools import partial

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.findings import asked
from kube_discovery_proxy.findings.finding import Evidence, Place
from kube_discovery_proxy.findings.flaws import Flawed
from kube_discovery_proxy.findings.versions import Versions
from kube_discovery_proxy.inventory import custom_objects, live_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.live_objects import LiveObject
from kube_discovery_proxy.plan.crds import each_crd
from kube_discovery_proxy.text import clip


async def check(inventory: Inventory) -> list[Evidence]:
    upgrade = inventory.view.policy.upgrade
    crds = (
        crd
        for crd in inventory.crds
        if upgrade.target(*crd.group_kind)
        or any(map(Versions(inventory.view, crd).ending, crd.status.stored_versions or ()))
    )
    with inventory.progress("Judging objects") as advance:
        why = "to judge them by the new schema"
        found = await each_crd.gather(crds, partial(_of_crd, inventory, advance), why)
    return [*found, *asked.notes(upgrade, [crd.group_kind for crd in inventory.crds])]


async def _of_crd(
    inventory: Inventory, advance: Callable[[int, int], None], crd: Crd
) -> AsyncIterator[Evidence]:
    versions = Versions(inventory.view, crd)
    target = inventory.view.policy.upgrade.target(*crd.group_kind)
    blocks = bool(target) or versions.any_blocks((crd.storage, *crd.stored_before))
    kind = versions.next_storage
    if not target and kind not in map(crd.kind, crd.served):
        return
    if not blocks and kind.version != crd.storage:
        return  # nobody has asked, so the version that is to go is not called
    installed = await custom_objects.definition(inventory.upstream, crd)
    coming = target or installed.with_only(kind.version)
    flawed = Flawed()
    server = inventory.view.server
    async for item in live_objects.followed(inventory.upstream, server, installed, coming):
        if item.effects:
            place = Place(object=item.title, last_writer=_last_writer(item))
            flawed.add(crd.group_kind, place, item.effects)
        advance(1, 0)
    for evidence in flawed.evidence(blocks=blocks):
        yield evidence


def _last_writer(item: LiveObject) -> str:
    metadata = next(iter(item.views.values()))["metadata"]
    entries = [entry for entry in metadata.get("managedFields", ()) if not entry.get("subresource")]
    last: dict[str, str] = max(entries, key=lambda entry: entry.get("time") or "", default={})
    return clip(last.get("manager", ""))
