"""Converting Helm's records of a release: every revision, or none."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import count as count_from
from pathlib import Path
from typing import NamedTuple

import msgspec

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.findings.remedies import Kubectl
from kube_discovery_proxy.gitops.written import HELM_KEEP
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.helm_releases import ReleaseName
from kube_discovery_proxy.kube import objects
from kube_discovery_proxy.kube.lists import ApiError
from kube_discovery_proxy.kube.objects import Json, Ref
from kube_discovery_proxy.manifests.edits import RefusedError
from kube_discovery_proxy.migrate import each_object, migration, release_conversion
from kube_discovery_proxy.migrate.migration import Item, Job
from kube_discovery_proxy.migrate.release_conversion import RecordConverter, Regrouped
from kube_discovery_proxy.system import programs, signals
from kube_discovery_proxy.system.programs import ProgramError
from kube_discovery_proxy.text import count, sentence

# Helm may write a record at any moment. Each start reads them all again.
MAX_STARTS = 5
# Helm takes an object in another group for another object, and would delete it under its old name
# whenever the record and the chart disagree. It deletes no live object that has this annotation.
POLICY, KEEP = HELM_KEEP
_FLUX_GROUP = "helm.toolkit.fluxcd.io"
_NO_FORCE = (
    "Do not upgrade it to the old chart with --force or --force-replace. That takes the annotation "
    "off, and Helm then deletes the object."
)


class _Write(NamedTuple):
    ref: Ref
    record: Json
    new: str


def needed(inventory: Inventory) -> list[ReleaseName]:
    """Name the releases that have an old kind in some revision."""
    return [
        name
        for name, history in inventory.releases.items()
        if any(release_conversion.is_old(inventory.view, kind) for kind in history.kinds)
    ]


async def migrate_all(job: Job, names: Sequence[ReleaseName], *, drop_removed: bool) -> list[Item]:
    inventory = job.inventory
    known = await _known_crds(inventory)
    items: list[Item] = []
    with inventory.progress("Migrating releases") as advance:
        for name in names:
            history = inventory.releases[name]
            is_old = (release_conversion.is_old(inventory.view, k) for k in history.current_kinds)
            item = Item(str(name), blocks=any(is_old))
            try:
                for resource in history.drivers:
                    await _Release(job, item, name, resource).run(known, drop_removed=drop_removed)
            except (ApiError, RefusedError) as error:
                item.refuse(sentence(error))
            items.append(item)
            advance(1, len(names) - len(items))
    return items


async def _known_crds(inventory: Inventory) -> KnownCrds:
    """Read the schemas of the CRDs that some release has in an old version."""
    kinds = {kind.group_kind for history in inventory.releases.values() for kind in history.kinds}
    crds = (crd for crd in inventory.crds if crd.group_kind in kinds)
    try:
        installed = [await custom_objects.definition(inventory.upstream, crd) for crd in crds]
    except ApiError as error:
        raise UserError(f"cannot read the CRDs that the releases use: {error}") from None
    policy = inventory.view.policy
    return KnownCrds(policy.upgrade, policy.removals, lambda: installed)


class _Release:
    """The records of one release, in Secrets or in ConfigMaps."""

    def __init__(self, job: Job, item: Item, name: ReleaseName, resource: str) -> None:
        self._job = job
        self._item = item
        self._name = name
        self._resource = resource
        self._upstream = job.inventory.upstream
        self._view = job.inventory.view
        self._records = Ref(Api("", "v1", resource), name.namespace)

    async def run(self, known: KnownCrds, *, drop_removed: bool) -> None:
        for _ in range(MAX_STARTS):
            if await self._attempt(RecordConverter(self._view, known, drop_removed)):
                return
        self._item.refuse("Helm keeps writing it. Run this again once that has ended.")

    async def _attempt(self, converter: RecordConverter) -> bool:
        """Convert the records, and say whether nothing more is left to write."""
        job = self._job
        records = await self._read()
        if not records:
            raise RefusedError("its records are gone, or are not named as Helm names them")
        converted = (self._converted(converter, record) for record in records)
        writes = [write for write in converted if write]
        if not writes:
            if job.write:
                self._pin_backups(records)
            return True
        self._check_at_rest(records[-1], converter)
        _check_helm()
        await self._check_flux(converter.flux_owner)
        moves = (f"{old} to {new}" if new else f"{old} dropped" for old, new in converter.moves)
        self._item.summary = f"{count(len(writes), 'revision')}: {', '.join(sorted(moves))}."
        folder = self._folder(records)
        try:
            unkept = await self._unkept(converter.regrouped)
            migration.check_folder(folder)
            await self._make(unkept, writes, dry_run=True)
            if job.write:
                self._back_up(folder, writes)
                with signals.held():
                    await self._make_or_undo(unkept, writes)
        except ApiError as error:
            if error.status in (404, 409):
                return False
            raise
        self._note_done(unkept, writes)
        return not job.write

    def _check_at_rest(self, latest: Json, converter: RecordConverter) -> None:
        status = latest["metadata"]["labels"].get("status", "")
        # An uninstall that has met a kind which is gone has failed, and stays so.
        is_stuck = not all(self._view.serves(old) for old, _ in converter.moves)
        if status.startswith("pending") or (status == "uninstalling" and not is_stuck):
            raise RefusedError(
                f"its last revision is {status}; let that end or roll it back, and run this again"
            )

    def _note_done(self, unkept: dict[Ref, Regrouped], writes: list[_Write]) -> None:
        item = self._item
        item.state = self._job.done
        item.rewritten += len(writes)
        if unkept:
            item.warnings.append(_NO_FORCE)
        for ref, regrouped in unkept.items():
            item.kept.append(f"{regrouped.new.kind} {ref.namespace}/{ref.name}")
            named = f"{ref.api.resource}.{ref.api.group}/{ref.name}"
            unkeep = Kubectl(("annotate", f"--namespace={ref.namespace}", named, f"{POLICY}-"))
            item.unkeep.append(self._job.spell(unkeep))

    async def _make(
        self, unkept: dict[Ref, Regrouped], writes: list[_Write], *, dry_run: bool
    ) -> None:
        """Annotate first, and write the current record last, so that until then plan blocks."""
        for ref in unkept:
            await objects.patch(self._upstream, ref, _annotated(KEEP), dry_run=dry_run)
        for ref, record, new in writes:
            try:
                converted = _with_release(record, new)
                await objects.replace(self._upstream, ref, converted, dry_run=dry_run)
            except ApiError as error:
                if "Too long" in error.said or error.status == 413:
                    raise self._too_large(record) from None
                raise

    async def _make_or_undo(self, unkept: dict[Ref, Regrouped], writes: list[_Write]) -> None:
        try:
            await self._make(unkept, writes, dry_run=False)
        except (ApiError, RefusedError) as error:
            try:
                await self._undo(unkept, writes)
            except ApiError:
                raise ApiError(
                    f"{error}. Some revisions are converted and could not be put back. No object "
                    "is at risk meanwhile, and the next run finishes them"
                ) from None
            raise

    async def _undo(self, unkept: dict[Ref, Regrouped], writes: list[_Write]) -> None:
        """Read each again, since a write with no answer may have been made, or Helm's since."""
        now = {record["metadata"]["name"]: record for record in await self._read()}
        is_whole = True
        for ref, record, new in writes:
            current = now.get(ref.name, record)
            old = record["data"]["release"]
            if current["data"]["release"] == new:
                restored = _with_release(current, old)
                await objects.replace(self._upstream, ref, restored, dry_run=False)
            elif current["data"]["release"] != old:
                is_whole = False
        if not is_whole:
            return  # Helm may have written a converted record, so the objects must stay protected.
        for ref in unkept:
            await objects.patch(self._upstream, ref, _annotated(None), dry_run=False)

    async def _unkept(self, regrouped: set[Regrouped]) -> dict[Ref, Regrouped]:
        """Find the live objects that Helm could delete."""
        found = {}
        release = self._name
        for moved in sorted(regrouped):
            ref = Ref(
                self._view.api_of(moved.new), moved.namespace or release.namespace, moved.name
            )
            if live := await objects.get_if_there(self._upstream, ref):
                annotations = live["metadata"].get("annotations") or {}
                is_ours = annotations.get("meta.helm.sh/release-name", release.name) == release.name
                if is_ours and annotations.get(POLICY) != KEEP:
                    found[ref] = moved
        return found

    async def _check_flux(self, labelled: tuple[str, str] | None) -> None:
        """Refuse a release that Flux would upgrade, since it takes a changed record for drift."""
        owner = self._job.inventory.applications.reconciled.get(self._name)
        versions = self._view.catalog.get(_FLUX_GROUP, ())
        if labelled and versions and not owner:  # it may be in a namespace that was not read
            ref = Ref(Api(_FLUX_GROUP, versions[0].name, "helmreleases"), *labelled)
            live = await objects.get_if_there(self._upstream, ref)
            if live and not live.get("spec", {}).get("suspend"):
                owner = f"HelmRelease {ref.namespace}/{ref.name}"
        if owner:
            raise RefusedError(
                f"{owner} owns it, and Flux would upgrade it with the old chart at once; set its "
                "spec.suspend to true, run this again, and resume it once it has the fixed chart"
            )

    def _converted(self, converter: RecordConverter, record: Json) -> _Write | None:
        packed = record.get("data", {}).get("release", "")
        try:
            new = converter.converted(packed, in_secret=record["kind"] == "Secret")
        except RefusedError as error:
            raise RefusedError(f"revision {_number(record)}: {error}") from None
        ref = self._records._replace(name=record["metadata"]["name"])
        return _Write(ref, record, new) if new else None

    def _too_large(self, record: Json) -> RefusedError:
        step = "upgrade the release with a smaller chart"
        if record["metadata"]["labels"].get("status") == "superseded":
            where = f"--namespace={self._name.namespace}"
            delete = Kubectl(("delete", where, self._resource, record["metadata"]["name"]))
            step = f"delete that revision with `{self._job.spell(delete)}`"
        return RefusedError(
            f"revision {_number(record)} would outgrow the 1 MiB of a {record['kind']}; {step}, "
            "and run this again"
        )

    def _folder(self, records: list[Json]) -> Path:
        """Name the folder of backups. A second run adds to it, unless Helm has made a revision."""
        namespace, name = self._name
        revision = f"{self._view.effective_target}.v{_number(records[-1])}"
        folder = f"{namespace}.{name}.{revision}.{self._resource}"
        return self._job.backups / "releases" / migration.part(folder)

    def _back_up(self, folder: Path, writes: list[_Write]) -> None:
        for write in writes:
            migration.save(folder, write.ref.name, write.record)
        restore = self._job.spell(Kubectl(("replace", "-f", str(folder))))
        if restore != self._item.restore:  # said at once, since the run may be killed
            self._job.say(f"Saved. To restore: {restore}")
        self._item.backup = str(folder)
        self._item.restore = restore

    def _pin_backups(self, records: list[Json]) -> None:
        """Tie each backup to its record as it is, so that it cannot undo what Helm does next."""
        for record in records:
            folder = self._folder(records)
            name = record["metadata"]["name"]
            with suppress(OSError, msgspec.DecodeError):
                saved = msgspec.json.decode((folder / f"{migration.part(name)}.json").read_bytes())
                if saved["metadata"]["labels"] == record["metadata"]["labels"]:
                    migration.save(folder, name, saved, record["metadata"]["resourceVersion"])

    async def _read(self) -> list[Json]:
        """Read each revision, the oldest first, and any that Helm has added since.

        A list by name costs the apiserver one object, and one by label the whole namespace.
        """
        numbers = self._job.inventory.releases[self._name].drivers[self._resource]
        records = [record for number in numbers for record in await self._revision(number)]
        for number in count_from(max(numbers) + 1):
            added = await self._revision(number)
            if not added:
                break
            records += added
        return records

    async def _revision(self, number: int) -> list[Json]:
        query = {"fieldSelector": f"metadata.name=sh.helm.release.v1.{self._name.name}.v{number}"}
        kind = "Secret" if self._resource == "secrets" else "ConfigMap"
        listed = each_object.listing(
            objects.items(self._upstream, self._records, Json, query), "records"
        )
        return [{"apiVersion": "v1", "kind": kind} | record async for record in listed]


def _check_helm() -> None:
    if re.match(r"v4\.(0\.\d+|1\.0)\b", _helm_version()):
        raise RefusedError(
            "the helm on PATH is from 4.0.0 to 4.1.0, and would delete an object whose version "
            "differs between the record and the chart; install a later one, and run this again"
        )


@cache
def _helm_version() -> str:
    with suppress(ProgramError):  # then Helm runs elsewhere
        return programs.run("helm", "version", "--short").decode(errors="replace")
    return ""


def _annotated(policy: str | None) -> Json:
    return {"metadata": {"annotations": {POLICY: policy}}}


def _with_release(record: Json, content: str) -> Json:
    return record | {"data": record["data"] | {"release": content}}


def _number(record: Json) -> str:
    return str(record["metadata"]["labels"].get("version", ""))
