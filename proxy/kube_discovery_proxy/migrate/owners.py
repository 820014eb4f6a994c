"""Moving the `ownerReferences` that name an old version of a CRD, on objects of any kind.

The owner stays the same object, by its uid, so this can stop anywhere.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Self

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
from kube_discovery_proxy.migrate.migration import Item, Job
from kube_discovery_proxy.text import count


@dataclass
class Owners:
    """The references to some CRDs' objects."""

    job: Job
    versions: dict[GroupKind, Versions]
    owned: list[tuple[Api, Owned]] = field(default_factory=list)
    # What was not read.
    gap: Gap | None = None

    @classmethod
    async def read(cls, job: Job, names: Collection[str], store: str) -> Self:
        inventory = job.inventory
        crds = (crd for crd in inventory.crds if crd.name in names)
        found = cls(job, {crd.group_kind: Versions(inventory.view, crd, store) for crd in crds})
        if names:
            is_flagged = partial(uses.is_flagged, inventory.view)
            listed = await owned_objects.read(inventory, cache(found.is_old), is_flagged)
            found.owned = listed.items
            found.gap = listed.gap
        return found

    async def finish(self, items: Mapping[str, Item]) -> None:
        """Move them to the storage version of each CRD that was not refused, and sum that up."""
        if self.job.write:
            await self.move(items, dry_run=False)
        numbers = Counter(name for _, listed in self.owned for name in self._crds_of(listed))
        named = {kind for _, listed in self.owned for kind in listed.owner_kinds}
        for kind in filter(self.is_old, named):
            versions = self.versions[kind.group_kind]
            items[versions.crd.name].blocks |= versions.any_blocks([kind.version])
        for name, number in numbers.items():
            item = items[name]
            if not item.problems:
                item.state = self.job.done
                summary = f"The ownerReferences of {count(number, 'object')}."
                item.summary = f"{item.summary} {summary}".strip()

    def is_old(self, owner: Kind) -> bool:
        versions = self.versions.get(owner.group_kind)
        return versions is not None and versions.must_leave(owner.version)

    async def move(self, items: Mapping[str, Item], *, dry_run: bool) -> None:
        for api, listed in self.owned:
            own = [items[name] for name in self._crds_of(listed)]
            if not dry_run and any(item.problems for item in own):
                continue
            try:
                await self._move(api, listed, dry_run=dry_run)
            except ApiError as error:
                problem = f"The owner of {api.resource} {listed.title} was not moved: {error}."
                for item in own:
                    if not item.has_enough_problems:
                        item.refuse(problem)

    def _crds_of(self, listed: Owned) -> set[str]:
        old = filter(self.is_old, listed.owner_kinds)
        return {self.versions[owner.group_kind].crd.name for owner in old}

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
