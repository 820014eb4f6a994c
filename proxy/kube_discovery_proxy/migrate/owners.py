"""Moving the `ownerReferences` that name an old version of a CRD, on objects of any kind."""

from collections import Counter
from urllib.parse import quote

import msgspec

from kube_discovery_proxy.apis.crds import Crd, rank
from kube_discovery_proxy.apis.names import Api, Kind, api_version
from kube_discovery_proxy.check.calls import DRY_RUN, CallError, call
from kube_discovery_proxy.coverage import Gap
from kube_discovery_proxy.inventory import custom_objects, owned_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.custom_objects import Owned
from kube_discovery_proxy.kube import lists
from kube_discovery_proxy.migrate.migration import MAX_PROBLEMS, Item, ItemState
from kube_discovery_proxy.text import count

MAX_CONFLICTS = 10


async def move(inventory: Inventory, items: list[Item], store: str | None, *, write: bool) -> None:
    """Move them to the storage version of each CRD that was not refused.

    The owner stays the same object, by its uid, so this can stop anywhere.
    """
    by_name = {item.name: item for item in items if item.state is not ItemState.REFUSED}
    crds = {crd.kind("")[::2]: crd for crd in inventory.crds if crd.name in by_name}
    if not crds:
        return

    def crd_of(kind: Kind) -> Crd | None:
        """Find the CRD of an owner, if the owner is in a version that is to be left."""
        crd = crds.get(kind[::2])
        is_old = crd and (
            kind.version not in crd.served or rank(kind.version) < rank(store or crd.storage)
        )
        return crd if is_old else None

    async def patch(api: Api, item: Owned, query: str) -> None:
        metadata = item.metadata
        path = f"{lists.path_of(*api, metadata.namespace)}/{quote(metadata.name, safe='')}"
        for _ in range(MAX_CONFLICTS):
            owners = [
                owner | {"apiVersion": api_version(kind.group, store or crd.storage)}
                if (crd := crd_of(kind))
                else owner
                for owner, kind in zip(
                    item.metadata.owner_references or (),
                    owned_objects.owner_kinds(item),
                    strict=True,
                )
            ]
            change = {"resourceVersion": item.metadata.resource_version, "ownerReferences": owners}
            try:
                await call(inventory.upstream, "PATCH", path + query, {"metadata": change})
                return
            except CallError as error:
                if error.status == 404 and error.names_object:
                    return
                if error.status != 409:
                    raise
            item = msgspec.convert(await call(inventory.upstream, "GET", path), Owned)
        raise CallError("it keeps changing; run this again")

    owned, unread = await owned_objects.read(inventory, lambda kind: bool(crd_of(kind)))
    inventory.coverage.gaps += (each for each in unread if isinstance(each, Gap))
    inventory.coverage.notes += (str(each) for each in unread if not isinstance(each, Gap))
    moved = Counter[str]()
    for query in (DRY_RUN, "")[: 1 + write]:
        moved.clear()
        for api, item in owned:
            kinds = {crd.name: k for k in owned_objects.owner_kinds(item) if (crd := crd_of(k))}
            try:
                if query or not any(by_name[name].problems for name in kinds):
                    await patch(api, item, query)
                    moved.update(kinds.keys())
            except CallError as error:
                for each in (by_name[name] for name in kinds):
                    problem = f"The owner of {api.resource} {item.title} was not moved: {error}."
                    each.refuse(*[problem] * (len(each.problems) < MAX_PROBLEMS))
            for name, kind in kinds.items():
                ending = custom_objects.ending(inventory.view, crds[kind[::2]], kind.version)
                by_name[name].blocks |= bool(ending and ending.blocks)
    for name, number in moved.items():
        if not (result := by_name[name]).problems:
            result.state = ItemState.MIGRATED if write else ItemState.WOULD_MIGRATE
            result.summary = (
                f"{result.summary} The ownerReferences of {count(number, 'object')}.".strip()
            )
