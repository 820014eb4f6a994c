"""Moving a CRD's objects off its old versions: prove, rewrite, and only then trim the status."""

import asyncio
import json
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cache, partial

import msgspec

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.release import Release, reached
from kube_discovery_proxy.coverage import Gap
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.findings.remedies import Kubectl
from kube_discovery_proxy.findings.versions import Versions
from kube_discovery_proxy.gitops.written import WRITTEN_AS
from kube_discovery_proxy.inventory import custom_objects, renamed_fields
from kube_discovery_proxy.inventory.custom_objects import Owned, crd_ref
from kube_discovery_proxy.kube import managed_fields, objects
from kube_discovery_proxy.kube.lists import ApiError
from kube_discovery_proxy.kube.managed_fields import ManagedEntry
from kube_discovery_proxy.kube.objects import Json, Ref
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.migrate import each_object, owners, storing
from kube_discovery_proxy.migrate.each_object import ref_of
from kube_discovery_proxy.migrate.migration import MAX_PROBLEMS, Item, ItemState, Job
from kube_discovery_proxy.schemas import losses
from kube_discovery_proxy.schemas.authors import Authors, Source
from kube_discovery_proxy.schemas.validation import Schema
from kube_discovery_proxy.text import clip, count, sentence

# For a CRD that changes meanwhile.
MAX_STARTS = 3
# A write that began before the storage version moved still stores the old one. The apiserver gives
# a write 34 s, and each member of a control plane takes a moment to hear of the move.
SETTLE_SECONDS = 40
# Before this release, an apply that changes only a value leaves its time in managedFields as it is.
_TRUE_TIMES = Release(1, 25)


@dataclass(frozen=True)
class CrdOptions:
    # Whether the user has named the CRDs, and has not left the choice to `plan`.
    are_named: bool
    allows_field_loss: bool
    # The version that is first to become the storage version, if one is.
    store: str = ""


async def migrate_all(
    job: Job, names: Sequence[str], options: CrdOptions
) -> tuple[list[Item], Gap | None]:
    """Migrate each CRD for which a trial of every write, its owners' too, has refused nothing."""
    trial = replace(job, write=False)
    items = {name: Item(name) for name in names}
    owned = await owners.Owners.read(job, names, options.store)
    await owned.move(items, dry_run=True)
    for name in _unrefused(items) if options.store else ():
        # All of them first, so that there is only one wait for older writes.
        rehearse = partial(_rehearse, trial, options)
        items[name] = await storing.store(
            job, name, options.store, rehearse, allows_field_loss=options.allows_field_loss
        )
    for name in _unrefused(items):
        if items[name].state is not ItemState.WOULD_MIGRATE:
            items[name] = await _migrate(job, name, options)
    await owned.finish(items)
    return list(items.values()), owned.gap


def _unrefused(items: Mapping[str, Item]) -> list[str]:
    return [name for name, item in items.items() if not item.problems]


async def _rehearse(trial: Job, options: CrdOptions, item: Item, document: Json) -> None:
    """Try the migration of a CRD whose storage version has yet to move as this document has it."""
    await _Attempt(trial, options, item, document).run()


async def _migrate(job: Job, name: str, options: CrdOptions) -> Item:
    for _ in range(MAX_STARTS):
        item = Item(name)
        try:
            document = await objects.get(job.inventory.upstream, crd_ref(name))
            if await _Attempt(job, options, item, document).run():
                return item
        except ApiError as error:
            item.refuse(sentence(error))
            return item
    item.refuse("The CRD keeps changing. Run this again once its vendor's upgrade is over.")
    return item


class _Attempt:
    """One migration of one CRD, for as long as that CRD stays as it is."""

    def __init__(self, job: Job, options: CrdOptions, item: Item, document: Json) -> None:
        self._job = job
        self._options = options
        self._item = item
        self._upstream = job.inventory.upstream
        self._definition = Definition.of(document)
        self._schemas = self._definition.schemas
        self._crd = crd = self._definition.crd
        self._versions = Versions(job.inventory.view, crd)
        self._lasting = {
            version for version in crd.served if not self._versions.must_leave(version)
        }
        # The versions that something was found in.
        self._left: set[str] = set(crd.stored_before)
        # storedVersions can have been trimmed by hand, so it does not tell what a named CRD holds.
        self._rewrites_all = options.are_named or bool(crd.stored_before)
        # The versions that owners name, which are the only hint of how an object is stored.
        self._written_in: set[str] = set()
        entries = document["metadata"].get("managedFields", ())
        self._changed_at = [entry.get("time") for entry in entries if not entry.get("subresource")]
        self._may_still_render = cache(self._find_rendered)

    async def run(self) -> bool:
        """Migrate the CRD. Give False if it has changed meanwhile, and must start again."""
        crd = self._crd
        item = self._item
        write = self._job.write
        item.blocks = self._versions.any_blocks(crd.status.stored_versions or ())
        if crd.storage not in crd.served or self._versions.storage_ending:
            item.refuse(f"It stores {crd.storage}, which is to go. {self._way_on()}")
            return True
        if write and self._rewrites_all:
            await self._settle()
        await self._prove_all()
        if write and not item.problems:
            item.rewritten = 0
            await self._rewrite_all(dry_run=False)
        if item.problems:
            item.refuse("Its status.storedVersions is as it was.")
        elif write and self._rewrites_all and not await self._trim(dry_run=False):
            return False
        elif self._left or item.rewritten:
            item.state = self._job.done
        self._sum_up()
        return True

    def _way_on(self) -> str:
        crd = self._crd
        remedies = self._versions.remedies(self._job.inventory.applications.holders_of(crd.name))
        if crd.storage not in crd.served or not remedies:
            return "First install a release of the vendor's that serves a newer version."
        return f"Move that too, with {self._job.in_turn(remedies)}."

    async def _settle(self) -> None:
        """Wait until no write can be under way that began before the CRD last changed."""
        age = 0.0
        with suppress(ValueError, TypeError, UpstreamError):  # then its age is not known
            now = parsedate_to_datetime((await self._upstream.get("/version")).headers.get("Date"))
            if reached(_TRUE_TIMES, self._job.inventory.view.server):
                age = (now - max(map(datetime.fromisoformat, self._changed_at))).total_seconds()
        seconds = min(SETTLE_SECONDS - age, SETTLE_SECONDS)
        if seconds > 0:
            self._job.say(
                f"{self._crd.name} has just changed. Waiting {seconds:.0f} s for older writes."
            )
            await asyncio.sleep(seconds)

    async def _prove_all(self) -> None:
        """Try every write as a dry run, and see that no field would be lost."""
        crd = self._crd
        item = self._item
        own = self._schemas[crd.storage]
        if any(self._schemas.get(version, own) != own for version in crd.stored_before):
            # The apiserver lets some flaws pass in a field that a write leaves as it is. A loss is
            # left to `_prove`.
            await storing.refuse_flawed(
                self._job, self._definition, crd.storage, item, lambda _: None
            )
        await self._refuse_unapplied()
        if not item.problems:
            await self._rewrite_all(dry_run=True)
        for version in sorted({*self._schemas, *crd.stored_before} - {crd.storage}):
            may_be_stored = version in crd.served or version in self._written_in
            if version in crd.stored_before or (may_be_stored and item.rewritten):
                await self._prove(version)
        if crd.stored_before and not item.problems:
            await self._trim(dry_run=True)

    async def _refuse_unapplied(self) -> None:
        crd = self._crd
        found = renamed_fields.unapplied(
            self._upstream, crd, crd.storage, self._versions.must_leave
        )
        async for owner in each_object.listing(found):
            if not self._item.has_enough_problems:
                self._item.refuse(
                    f"{owner.title}: {owner.manager} last applied it in {owner.version}, and could "
                    f"no longer remove {owner.fields}. {renamed_fields.advice(crd.storage)}"
                )

    async def _prove(self, version: str) -> None:
        """See that no object that is stored in this version would lose a field."""
        crd = self._crd
        if version in crd.served:
            listed = custom_objects.whole_items(self._upstream, crd, version)
            schema = Schema(self._schemas[version])
            await self._each(
                "Comparing", version, listed, partial(self._prove_one, version, schema)
            )
            return
        if crd.has_webhook or not losses.holds(
            self._schemas[crd.storage], self._schemas.get(version)
        ):
            self._item.refuse(
                f"{version} is not served, and {crd.storage} may lack fields of it, which can "
                f"then be neither checked nor saved. Serve it again with {self._serving(version)}, "
                "and run this again."
            )

    def _serving(self, version: str) -> str:
        crd = self._crd
        place = f"/spec/versions/{crd.listed.index(version)}"
        change = [
            {"op": "test", "path": f"{place}/name", "value": version},
            {"op": "replace", "path": f"{place}/served", "value": True},
        ]
        serve = Kubectl(("patch", "crd", crd.name, "--type=json", f"--patch={json.dumps(change)}"))
        holders = self._job.inventory.applications.holders_of(crd.name)
        return self._job.in_turn(
            [*(pause for holder in holders for pause in holder.pauses()), serve]
        )

    async def _prove_one(self, version: str, schema: Schema, before: Json) -> None:
        """Make a dry run in the old version, which answers as a rewrite would leave the object."""
        item = self._item
        unchanged = {"metadata": {"resourceVersion": before["metadata"]["resourceVersion"]}}
        ref = ref_of(self._crd.api(version), before)
        try:
            after = await objects.patch(self._upstream, ref, unchanged, dry_run=True)
        except ApiError as error:
            if error.status != 422:
                raise
            return  # it is not valid in this version, so it was not written in it
        lost = losses.lost(Cursor(before | {"metadata": None}), Cursor(after))
        authors = Authors(before, [schema])
        fields = ", ".join(
            clip(str(field)) for field in lost if authors.source(field.path) is Source.SET
        )
        if not fields:
            return
        name = Owned.of(before).title
        if not self._options.allows_field_loss:
            item.refuse(
                f"{name} would lose {fields}. Move that by hand, or give --allow-field-loss."
            )
            return
        item.backup = str(self._job.back_up_object(self._crd.name, f"{name}.{version}", before))
        if len(item.warnings) < MAX_PROBLEMS:
            item.warnings.append(f"{name} loses {fields}.")

    async def _rewrite_all(self, *, dry_run: bool) -> None:
        storage = self._crd.storage
        listed = custom_objects.metadata_items(self._upstream, Ref(self._crd.api(storage)), Json)
        await self._each(
            "Trying" if dry_run else "Migrating",
            storage,
            listed,
            partial(self._rewrite, dry_run=dry_run),
        )

    async def _rewrite(self, current: Json, *, dry_run: bool) -> None:
        stored = self._crd.kind(self._crd.storage)
        owned = Owned.of(current)
        entries = owned.metadata.managed_fields or []
        named = {managed_fields.version_of(entry) for entry in entries}
        self._written_in |= named
        stale = named - self._lasting
        patch: Json = {}
        if stale:
            self._item.blocks |= self._versions.any_blocks(stale)
            moved = managed_fields.moved(entries, self._lasting, stored.api_version)
            patch["metadata"] = {
                "resourceVersion": owned.metadata.resource_version,
                "managedFields": moved,
            } | self._for_the_guard(owned, moved)
        if stale or self._rewrites_all:  # even an empty patch stores it anew
            ref = ref_of(self._crd.api(stored.version), current)
            await objects.patch(self._upstream, ref, patch, dry_run=dry_run)
            self._left |= stale
            self._item.rewritten += 1

    def _for_the_guard(self, owned: Owned, moved: list[ManagedEntry]) -> Json:
        """Note on an object the version that Argo CD renders, if its metadata would now mislead."""
        crd = self._crd
        after = msgspec.structs.replace(owned.metadata, managed_fields=moved)
        written = Kind.of(owned.metadata.api_version, crd.spec.names.kind)
        if not (after.time and written.group):
            return {}
        still_old = self._may_still_render(written)
        rendered = (
            written if still_old is None or owned.title in still_old else crd.kind(crd.storage)
        )
        if rendered.api_version == after.api_version:
            return {}
        return {"annotations": {WRITTEN_AS: f"{rendered.api_version} {after.time}"}}

    def _find_rendered(self, old: Kind) -> set[str] | None:
        """Name the objects that applications render as this kind. Give None if that is not known.

        While the old version is served, an Application's status has the version of its manifest.
        """
        crd = self._crd
        inventory = self._job.inventory
        applications = inventory.applications
        has_missed_some = (
            inventory.coverage.gaps
            or inventory.scope.namespaces
            or applications.named
            or applications.needs.unread
        )
        if has_missed_some or crd.kind(crd.storage) not in applications.kinds:
            return None
        if old.version not in crd.served or not applications.is_detailed(old):
            return None
        return {place.object for place in applications.places.get(old, ())}

    async def _each(
        self,
        doing: str,
        version: str,
        listed: AsyncIterable[Json],
        step: Callable[[Json], Awaitable[None]],
    ) -> None:
        with self._job.inventory.progress(f"{doing} {self._crd.name} in {version}") as advance:

            async def counted(current: Json) -> None:
                await step(current)
                advance(1, 0)

            await each_object.run(self._job, self._item, self._crd.api(version), listed, counted)

    async def _trim(self, *, dry_run: bool) -> bool:
        """Leave only the storage version in the status, unless the CRD has changed meanwhile.

        The apiserver checks nothing here. A status that is wrong makes objects unreadable.
        """
        crd = self._crd

        async def write(document: Json) -> bool:
            live = msgspec.convert(document, Crd)
            now = live.metadata
            if (now.uid, now.generation) != (crd.metadata.uid, crd.metadata.generation):
                return False
            if crd.stored_before:
                patch = {
                    "metadata": {"resourceVersion": now.resource_version},
                    # In a rehearsal, the storage version has not moved yet.
                    "status": {"storedVersions": [live.storage]},
                }
                status = crd_ref(crd.name, "status")
                await objects.patch(self._upstream, status, patch, dry_run=dry_run)
            return True

        ref = crd_ref(crd.name)
        current = await objects.get(self._upstream, ref)
        return await objects.update(self._upstream, ref, current, write)

    def _sum_up(self) -> None:
        crd = self._crd
        item = self._item
        if self._left:
            old = ", ".join(sorted(self._left))
            item.summary = f"{count(item.rewritten, 'object')}, from {old} to {crd.storage}."
        elif item.rewritten:
            item.summary = f"{count(item.rewritten, 'object')}, stored anew in {crd.storage}."
        for version in sorted(self._left.union(crd.served) - self._lasting):
            item.warnings += [
                f"{writer} still writes {version}, so `plan` will ask for this again. Move it to "
                f"{crd.storage} first."
                for writer in self._writers(crd.kind(version))
            ]

    def _writers(self, kind: Kind) -> list[str]:
        """Name the applications and the Helm releases that write a kind."""
        inventory = self._job.inventory
        applications = inventory.applications
        writers = {place.application for place in applications.places.get(kind, ())}
        for name, release in inventory.releases.items():
            if kind in release.current_kinds:
                writers.add(f"Helm release {name}")
        if not writers and kind in applications.kinds:
            return [applications.kinds[kind]]
        return sorted(writers)
