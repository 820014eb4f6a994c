"""Moving the `ownerReferences` that name an old version of a CRD, on objects of any kind.

The owner stays the same object, by its uid, so this can stop anywhere.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cache, partial

import msgspec

from kube_discovery_proxy.apis.names import Api, GroupKind, Kind
from kube_discovery_proxy.coverage import Gap
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.versions import Versions
from kube_discovery_proxy.inventory import owned_objects
from kube_discovery_proxy.inventory.custom_objects import Owned
from kube_discovery_proxy.kube import objects
from kube_discovery_proxy.kube.lists import ApiError
from kube_discovery_proxy.kube.objects import Json, Ref
from kube_discovery_proxy.migrate.migration import Item, ItemState, Job
from kube_discovery_proxy.text import count


async def move(job: Job, items: list[Item], store: str) -> Gap | None:
    """Move them to the storage version of each CRD that was not refused. Say what was not read."""
    inventory = job.inventory
    by_name = {item.name: item for item in items if item.state is not ItemState.REFUSED}
    crds = [crd for crd in inventory.crds if crd.name in by_name]
    if not crds:
        return None
    mover = _Mover(
        job,
        versions={crd.group_kind: Versions(inventory.view, crd, store) for crd in crds},
        items={crd.group_kind: by_name[crd.name] for crd in crds},
    )
    is_flagged = partial(uses.is_flagged, inventory.view)
    owned = await owned_objects.read(inventory, cache(mover.is_old), is_flagged)
    moved = await mover.move_all(owned.items, dry_run=True)
    if job.write:
        moved = await mover.move_all(owned.items, dry_run=False)
    for kind, number in moved.items():
        item = mover.items[kind]
        if not item.problems:
            item.state = job.done
            summary = f"The ownerReferences of {count(number, 'object')}."
            item.summary = f"{item.summary} {summary}".strip()
    return owned.gap


@dataclass(frozen=True)
class _Mover:
    job: Job
    versions: dict[GroupKind, Versions]
    items: dict[GroupKind, Item]

    def is_old(self, owner: Kind) -> bool:
        versions = self.versions.get(owner.group_kind)
        return versions is not None and versions.must_leave(owner.version)

    async def move_all(
        self, owned: list[tuple[Api, Owned]], *, dry_run: bool
    ) -> Counter[GroupKind]:
        """Move the owners of these objects, and count the objects for each CRD."""
        moved: Counter[GroupKind] = Counter()
        for api, listed in owned:
            old = [owner for owner in listed.owner_kinds if self.is_old(owner)]
            items = {owner.group_kind: self.items[owner.group_kind] for owner in old}
            for owner in old:
                blocks = self.versions[owner.group_kind].any_blocks([owner.version])
                items[owner.group_kind].blocks |= blocks
            if not dry_run and any(item.problems for item in items.values()):
                continue
            try:
                await self._move(api, listed, dry_run=dry_run)
                moved.update(items.keys())
            except ApiError as error:
                problem = f"The owner of {api.resource} {listed.title} was not moved: {error}."
                for item in items.values():
                    if not item.has_enough_problems:
                        item.refuse(problem)
        return moved

    async def _move(self, api: Api, listed: Owned, *, dry_run: bool) -> None:
        upstream = self.job.inventory.upstream
        ref = Ref(api, listed.metadata.namespace, listed.metadata.name)

        async def write(current: Json) -> None:
            owned = Owned.of(current)
            pairs = zip(owned.metadata.owner_references or (), owned.owner_kinds, strict=True)
            change = {
                "resourceVersion": owned.metadata.resource_version,
                "ownerReferences": [self._moved(owner, kind) for owner, kind in pairs],
            }
            await objects.patch(upstream, ref, {"metadata": change}, dry_run=dry_run)

        try:
            await objects.update(upstream, ref, msgspec.to_builtins(listed), write)
        except ApiError as error:
            if not error.is_object_gone:
                raise

    def _moved(self, owner: Json, kind: Kind) -> Json:
        if not self.is_old(kind):
            return owner
        new = kind._replace(version=self.versions[kind.group_kind].destination)
        return owner | {"apiVersion": new.api_version}
