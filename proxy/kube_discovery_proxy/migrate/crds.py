"""Moving a CRD's objects off its old versions: prove, rewrite, and only then trim the status."""

import asyncio
import random
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from kube_discovery_proxy.apis import crds
from kube_discovery_proxy.apis.crds import Crd, Definition
from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.apis.names import Kind, api_version
from kube_discovery_proxy.apis.release import Release, reached
from kube_discovery_proxy.check import live_objects, migrating
from kube_discovery_proxy.check.calls import DRY_RUN, CallError, call, forbidden
from kube_discovery_proxy.check.sources import managed_fields as owners
from kube_discovery_proxy.check.sources import owner_references, stored_versions
from kube_discovery_proxy.coverage import Gap
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.findings.finding import Finding
from kube_discovery_proxy.gitops.written import WRITTEN_AS
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.custom_objects import CRDS, Owned
from kube_discovery_proxy.kube import lists, managed_fields
from kube_discovery_proxy.kube.lists import ForbiddenError, GoneError
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.migrate import migration, storing
from kube_discovery_proxy.migrate.migration import MAX_PROBLEMS, Item, ItemState
from kube_discovery_proxy.schemas.validation import Schema
from kube_discovery_proxy.system.workers import for_each
from kube_discovery_proxy.text import clip, count

T = TypeVar("T")

AT_ONCE = 16
# For an object that someone else keeps writing, and for a CRD that changes meanwhile.
MAX_CONFLICTS = 30
MAX_STARTS = 3
# A write that began before the storage version moved still stores the old one. The apiserver gives
# a write 34 s, and each member of a control plane takes a moment to hear of the move.
SETTLE_SECONDS = 40
# Before this release, an apply that changes only a value leaves its time in managedFields as it is.
_TRUE_TIMES = Release(1, 25)
_SOURCES = (stored_versions, owners, owner_references)


async def needed(inventory: Inventory) -> list[str]:
    """Name the CRDs that `plan` asks to migrate."""
    names = {crd.kind("")[::2]: crd.name for crd in inventory.crds}
    found = [each for source in _SOURCES async for each in source.find(inventory)]
    inventory.coverage.gaps += (each for each in found if isinstance(each, Gap))
    return [names[parse_kind(each.api)[::2]] for each in found if isinstance(each, Finding)]


@dataclass(frozen=True)
class CrdMigration:
    inventory: Inventory
    write: bool
    allow_field_loss: bool
    backups: Path
    progress: Callable[[int, int], None]
    say: Callable[[str], object]

    async def run(self, name: str, *, is_named: bool) -> Item:
        for _ in range(MAX_STARTS):
            item = Item(name)
            try:
                if await _Attempt(self, item, await self.read(name), is_named).run():
                    return item
            except CallError as error:
                item.refuse(error.sentence)
                return item
        item.refuse("The CRD keeps changing. Run this again once its vendor's upgrade is over.")
        return item

    async def read(self, name: str) -> dict[str, Any]:
        document: dict[str, Any] = await call(
            self.inventory.upstream, "GET", f"{CRDS}/{quote(name, safe='')}"
        )
        return document


class _Attempt:
    def __init__(
        self, work: CrdMigration, item: Item, document: dict[str, Any], is_named: bool
    ) -> None:
        self._work, self._item, self._upstream = work, item, work.inventory.upstream
        self._definition = Definition.of(document)
        self._schemas, crd = self._definition.schemas, self._definition.crd
        self._crd = crd
        # A migration leaves every older version, flagged or not.
        older = [v for v in crd.served if crds.rank(v) < crds.rank(crd.storage)]
        self._lasting = set(custom_objects.lasting(work.inventory.view, crd)) - {
            *crd.stored_before,
            *older,
        }
        self._left: set[str] = set(crd.stored_before)
        # storedVersions can have been trimmed by hand, so it does not tell what a named CRD holds.
        self._rewrites_all = is_named or bool(crd.stored_before)
        applications = work.inventory.applications
        self._rendered_as = cache(lambda old: {each.object for each in applications.places[old]})
        self._is_all_read = crd.kind(crd.storage) in applications.kinds and not (
            work.inventory.coverage.gaps
            or work.inventory.invocation.namespaces
            or applications.named
            or applications.needs().unread
        )
        # The versions that owners name, which are the only hint of how an object is stored.
        self._written_in: set[str] = set()
        entries = document["metadata"].get("managedFields", ())
        self._changed_at = [each.get("time") for each in entries if not each.get("subresource")]

    async def run(self) -> bool:
        """Migrate the CRD. Give False if it has changed meanwhile, and must start again."""
        crd, item, work = self._crd, self._item, self._work
        item.blocks = self._is_removed(crd.status.stored_versions or ())
        ending = custom_objects.ending(work.inventory.view, crd, crd.storage)
        # It may take one step, to a version that is only known to go later.
        if crd.storage not in crd.served or (ending and (ending.blocks or not crd.stored_before)):
            item.refuse(f"It stores {crd.storage}, which is to go. {_way_on(work.inventory, crd)}")
            return True
        if work.write and self._rewrites_all:
            await self._settle()
        await self._prove_all()
        if work.write and not item.problems:
            item.rewritten = 0
            await self._each(self._owned(), partial(self._rewrite, query=""))
        if item.problems:
            item.refuse("Its status.storedVersions is as it was.")
        elif work.write and self._rewrites_all and not await self._trim(""):
            return False
        elif self._left or item.rewritten:
            item.state = ItemState.MIGRATED if work.write else ItemState.WOULD_MIGRATE
        self._sum_up()
        return True

    async def _settle(self) -> None:
        """Wait until no write can be under way that began before the CRD last changed."""
        age = 0.0
        with suppress(ValueError, TypeError, UpstreamError):  # then its age is not known
            now = parsedate_to_datetime((await self._upstream.get("/version")).headers.get("Date"))
            if reached(_TRUE_TIMES, self._work.inventory.view.server):
                age = (now - max(map(datetime.fromisoformat, self._changed_at))).total_seconds()
        if (seconds := min(SETTLE_SECONDS - age, SETTLE_SECONDS)) > 0:
            self._work.say(
                f"{self._crd.name} has just changed. Waiting {seconds:.0f} s for older writes."
            )
            await asyncio.sleep(seconds)

    async def _prove_all(self) -> None:
        """Try every write as a dry run, and see that no field would be lost."""
        crd, item = self._crd, self._item
        own = self._schemas[crd.storage]
        if self._rewrites_all and any(self._schemas.get(v, own) != own for v in crd.stored_before):
            # The apiserver lets some flaws pass in a field that a write leaves as it is. A loss is
            # left to `_prove`.
            await storing.refuse_flawed(
                self._upstream, self._definition, crd.storage, item, lambda each: None
            )
        if not item.problems:
            await self._each(self._owned(), partial(self._rewrite, query=DRY_RUN))
        for version in sorted({*self._schemas, *crd.stored_before} - {crd.storage}):
            may_be_stored = version in crd.served or version in self._written_in
            if version in crd.stored_before or (may_be_stored and item.rewritten):
                await self._prove(version)
        if crd.stored_before and not item.problems:
            await self._trim(DRY_RUN)

    def _is_removed(self, versions: Iterable[str]) -> bool:
        endings = (custom_objects.ending(self._work.inventory.view, self._crd, v) for v in versions)
        return any(each and each.blocks for each in endings)

    def _owned(self) -> AsyncIterator[Owned]:
        return custom_objects.items(self._upstream, self._crd.api(self._crd.storage))

    async def _prove(self, version: str) -> None:
        """A dry run in the old version answers with the object as a rewrite would leave it."""
        crd, item, work = self._crd, self._item, self._work
        if version not in crd.served:
            is_plain = not crd.has_webhook
            if not (
                work.allow_field_loss
                or (is_plain and _holds(self._schemas[crd.storage], self._schemas.get(version)))
            ):
                item.refuse(
                    f"{version} is not served, and {crd.storage} may lack fields of it, which can "
                    "then be neither checked nor saved. Serve it again, or give --allow-field-loss."
                )
            return

        schema = Schema(self._schemas[version])

        async def check(before: dict[str, Any]) -> None:
            metadata = before["metadata"]
            name = object_name(metadata.get("namespace", ""), metadata["name"])
            unchanged = {"metadata": {"resourceVersion": metadata["resourceVersion"]}}
            try:
                after = await call(
                    self._upstream, "PATCH", self._path(version, before) + DRY_RUN, unchanged
                )
            except CallError as error:
                if error.status != 422:
                    raise
                return  # it is not valid in this version, so it was not written in it
            lost = _lost(Cursor(before | {"metadata": None}), Cursor(after))
            lost = (each for each in lost if not live_objects.is_default(before, each.path, schema))
            if not (fields := ", ".join(clip(str(each)) for each in lost)):
                return
            if not work.allow_field_loss:
                item.refuse(
                    f"{name} would lose {fields}. Move that by hand, or give --allow-field-loss."
                )
                return
            item.backup = str(folder := work.backups / "crds" / migration.part(crd.name))
            migration.check_folder(folder)
            if work.write:
                migration.save(folder, f"{name}.{version}", before)
            if len(item.warnings) < MAX_PROBLEMS:
                item.warnings.append(f"{name} loses {fields}.")

        await self._each(custom_objects.whole_items(self._upstream, crd, version), check, version)

    async def _rewrite(self, listed: Owned | dict[str, Any], query: str) -> None:
        crd, owned = self._crd, msgspec.convert(listed, Owned)
        entries, patch = owned.metadata.managed_fields or [], dict[str, Any]()
        self._written_in |= (named := set(map(managed_fields.version_of, entries)))
        if stale := named - self._lasting:
            self._item.blocks |= self._is_removed(stale)
            moved = managed_fields.moved(
                entries, self._lasting, api_version(crd.spec.group, crd.storage)
            )
            patch["metadata"] = {
                "resourceVersion": owned.metadata.resource_version,
                "managedFields": moved,
            } | self._for_the_guard(owned, moved)
        if stale or self._rewrites_all:  # even an empty patch stores it anew
            await call(self._upstream, "PATCH", self._path(crd.storage, owned) + query, patch)
            self._left |= stale
            self._item.rewritten += 1

    def _for_the_guard(self, owned: Owned, moved: list[dict[str, Any]]) -> dict[str, Any]:
        """Note on an object the version that Argo CD renders, if its metadata would now mislead.

        While the old version is served, an Application's status has the version of its manifest.
        """
        crd, inventory = self._crd, self._work.inventory
        after = msgspec.structs.replace(owned.metadata, managed_fields=moved)
        rendered = owned.metadata.api_version
        if not (after.time and (old := Kind.of(rendered, crd.spec.names.kind)).group):
            return {}
        is_known = old.version in crd.served and inventory.applications.detailed(old)
        if is_known and self._is_all_read and owned.title not in self._rendered_as(old):
            rendered = api_version(crd.spec.group, crd.storage)
        if rendered == after.api_version:
            return {}
        return {"annotations": {WRITTEN_AS: f"{rendered} {after.time}"}}

    async def _each(
        self, objects: AsyncIterable[Any], step: Callable[[Any], Awaitable[None]], version: str = ""
    ) -> None:
        """Take a step for each object. Note one that fails, and read again one that changed."""
        crd, item = self._crd, self._item

        async def one(current: Any) -> None:
            path = self._path(version or crd.storage, current)
            for tries in range(MAX_CONFLICTS):
                try:
                    await step(await call(self._upstream, "GET", path) if tries else current)
                    break
                except CallError as error:
                    if error.status == 403:
                        raise
                    if error.status == 404:
                        await self._check_gone(current, path)
                        break
                    if error.status != 409 or tries + 1 == MAX_CONFLICTS:
                        said = f" It said: {error.said}" if error.said else ""
                        problem = f"{_name(current)}: {error}.{said}"
                        item.refuse(*[problem] * (problem not in item.problems))
                        break
                    await asyncio.sleep(random.uniform(0, 0.02 * tries))
            self._work.progress(1, 0)
            if len(item.problems) >= MAX_PROBLEMS:
                raise CallError("more objects may fail, and were not tried")

        try:
            await for_each(objects, one, AT_ONCE)
        except ForbiddenError:
            raise forbidden("list", crd.spec.group, crd.spec.names.plural) from None
        except (GoneError, UpstreamError) as error:
            raise CallError(f"its objects could not be listed: {error}") from None

    async def _check_gone(self, listed: Owned | dict[str, Any], path: str) -> None:
        """A write also gets a 404 for an object that is there, if its namespace is not."""
        try:
            await call(self._upstream, "GET", path)
        except CallError as error:
            if error.status == 404 and error.names_object:
                return
            raise
        namespace = msgspec.convert(listed, Owned).metadata.namespace
        problem = (
            f"{_name(listed)} cannot be written, since its namespace is gone. Bring that back "
            f"with `{self._work.inventory.invocation.kubectl} create namespace {namespace}`, "
            "and run this again."
        )
        self._item.refuse(*[problem] * (problem not in self._item.problems))

    async def _trim(self, query: str) -> bool:
        """The apiserver checks nothing here. A status that is wrong makes objects unreadable."""
        crd = self._crd
        for _ in range(MAX_CONFLICTS):
            now = msgspec.convert(await self._work.read(crd.name), Crd).metadata
            if (now.uid, now.generation) != (crd.metadata.uid, crd.metadata.generation):
                break
            if not crd.stored_before:
                return True
            patch = {
                "metadata": {"resourceVersion": now.resource_version},
                "status": {"storedVersions": [crd.storage]},
            }
            try:
                await call(self._upstream, "PATCH", f"{CRDS}/{crd.name}/status{query}", patch)
                return True
            except CallError as error:
                if error.status != 409:
                    raise
        return False

    def _sum_up(self) -> None:
        crd, item, inventory = self._crd, self._item, self._work.inventory
        if self._left:
            old = ", ".join(sorted(self._left))
            item.summary = f"{count(item.rewritten, 'object')}, from {old} to {crd.storage}."
        elif item.rewritten:
            item.summary = f"{count(item.rewritten, 'object')}, stored anew in {crd.storage}."
        for version in sorted(self._left.union(crd.served) - self._lasting):
            kind = crd.kind(version)
            writers = {place.application for place in inventory.applications.places.get(kind, ())}
            writers |= {
                f"Helm release {'/'.join(name)}"
                for name, release in inventory.releases.items()
                if any(kind == held for each in release.current for held, _ in each.objects)
            }
            item.warnings += [
                f"{writer} still writes {version}, so `plan` will ask for this again. Move it to "
                f"{crd.storage} first."
                for writer in sorted(
                    writers or filter(None, [inventory.applications.kinds.get(kind)])
                )
            ]
        if self._left and crd.has_webhook:
            item.warnings.append(
                "If its conversion webhook renames a field, that field has no owner until the next "
                f"apply in {crd.storage}."
            )

    def _path(self, version: str, item: Owned | dict[str, Any]) -> str:
        metadata = msgspec.convert(item, Owned).metadata
        collection = lists.path_of(*self._crd.api(version), metadata.namespace)
        return f"{collection}/{quote(metadata.name, safe='')}"


def _way_on(inventory: Inventory, crd: Crd) -> str:
    commands = migrating.commands(inventory, crd) if crd.storage in crd.served else []
    if not commands:
        return "First install a release of the vendor's that serves a newer version."
    return f"Move that too, with `{'` and then `'.join(commands)}`."


def _name(item: Owned | dict[str, Any]) -> str:
    metadata = msgspec.convert(item, Owned).metadata
    return object_name(metadata.namespace, metadata.name)


def _lost(before: Cursor, after: Cursor) -> Iterator[Cursor]:
    """The fields that are gone or changed. One that a default or a webhook adds is no loss."""
    if not before or before.value == after.value:
        return
    if isinstance(before.value, dict) and isinstance(after.value, dict):
        for field in before:
            yield from _lost(field, after.child(str(field.path[-1])))
    elif (
        isinstance(before.value, list)
        and isinstance(after.value, list)
        and len(before.value) == len(after.value)
    ):
        for pair in zip(before, after, strict=True):
            yield from _lost(*pair)
    else:
        yield before


def _holds(new: Any, old: Any) -> bool:
    """Whether one schema has all that another says, whatever they describe in words."""
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return bool(new == old)
    said = (
        key for key, value in old.items() if not (key == "description" and isinstance(value, str))
    )
    return all(_holds(new.get(key), old[key]) for key in said)
