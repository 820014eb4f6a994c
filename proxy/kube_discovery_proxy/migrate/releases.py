"""Converting Helm's records of a release: every revision, or none."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from kube_discovery_proxy.check.calls import DRY_RUN, CallError, call, forbidden
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.inventory import custom_objects, helm_releases
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.kube import lists
from kube_discovery_proxy.kube.lists import ForbiddenError, GoneError
from kube_discovery_proxy.manifests.edits import RefusedError
from kube_discovery_proxy.migrate import migration
from kube_discovery_proxy.migrate.migration import Item, ItemState
from kube_discovery_proxy.migrate.release_conversion import RecordConverter, Regrouped
from kube_discovery_proxy.system import signals
from kube_discovery_proxy.text import count

# Helm may write a record at any moment. Each start reads them all again.
MAX_STARTS = 5
# Helm takes an object in another group for another object, and would delete it under its old name
# whenever the record and the chart disagree. It deletes no live object that has this annotation.
POLICY, KEEP = "helm.sh/resource-policy", "keep"
_FLUX = "helm.toolkit.fluxcd.io", "helmreleases"

RecordObject = dict[str, Any]


class _Write(NamedTuple):
    path: str
    record: RecordObject
    new: str


async def known_crds(inventory: Inventory) -> KnownCrds:
    """Read the schemas of the CRDs that some release has in an old version."""
    revisions = (each for h in inventory.releases.values() for each in h.current + h.earlier)
    kinds = {kind[::2] for each in revisions for kind, _ in each.objects}
    crds = (crd for crd in inventory.crds if crd.kind("")[::2] in kinds)
    installed = [await custom_objects.definition(inventory.upstream, crd) for crd in crds]
    return KnownCrds(
        inventory.view.policy.upgrade, inventory.view.policy.removals, lambda: installed
    )


@dataclass(frozen=True)
class ReleaseMigration:
    inventory: Inventory
    known: KnownCrds
    write: bool
    drop_removed: bool
    backups: Path
    say: Callable[[str], object]

    async def run(self, namespace: str, name: str) -> Item:
        item = Item(f"{namespace}/{name}")
        try:
            for resource in self.inventory.releases[namespace, name].drivers:
                release = _Release(self, item, namespace, name, resource)
                for _ in range(MAX_STARTS):
                    if await release.attempt():
                        break
                else:
                    item.refuse("Helm keeps writing it. Run this again once that has ended.")
        except (CallError, RefusedError) as error:
            item.refuse(f"{str(error)[0].upper()}{str(error)[1:]}.")
        return item


class _Release:
    """The records of one release, in Secrets or in ConfigMaps."""

    def __init__(
        self, work: ReleaseMigration, item: Item, namespace: str, name: str, resource: str
    ) -> None:
        self._work, self._item, self._upstream = work, item, work.inventory.upstream
        self._namespace, self._name, self._resource = namespace, name, resource
        self._path = lists.path_of("", "v1", resource, namespace)
        self._kubectl = work.inventory.invocation.kubectl

    async def attempt(self) -> bool:
        """Convert the records, and say whether nothing more is left to write."""
        work, item = self._work, self._item
        records, converter = (
            await self._read(),
            RecordConverter(work.inventory.view, work.known, work.drop_removed),
        )
        writes = [write for record in records if (write := self._converted(converter, record))]
        if not writes:
            self._pin_backups(records if work.write else [])
            return True
        status = records[-1]["metadata"]["labels"].get("status", "")
        # An uninstall that has met a kind which is gone has failed, and stays so.
        is_stuck = not all(work.inventory.view.serves(old) for old, _ in converter.moves)
        if status.startswith("pending") or (status == "uninstalling" and not is_stuck):
            raise RefusedError(
                f"its last revision is {status}; let that end or roll it back, and run this again"
            )
        await self._check_flux(converter.flux_owner)
        moves = (f"{old} to {new}" if new else f"{old} dropped" for old, new in converter.moves)
        item.summary = f"{count(len(writes), 'revision')}: {', '.join(sorted(moves))}."
        folder = self._folder(records)
        try:
            unkept = await self._unkept(converter.regrouped)
            migration.check_folder(folder)
            await self._make(unkept, writes, DRY_RUN)
            if work.write:
                self._back_up(folder, writes)
                with signals.held():
                    await self._make_or_undo(unkept, writes)
        except CallError as error:
            if error.status in (404, 409):
                return False
            raise
        item.state = ItemState.MIGRATED if work.write else ItemState.WOULD_MIGRATE
        item.rewritten += len(writes)
        for each in unkept.values():
            resource = (
                f"{work.inventory.view.api_of(each.new).resource}.{each.new.group}/{each.name}"
            )
            item.kept.append(f"{each.new.kind} {each.namespace}/{each.name}")
            words = "annotate", f"--namespace={each.namespace}", resource, f"{POLICY}-"
            item.unkeep.append(f"{self._kubectl} {shlex.join(words)}")
        return not work.write

    async def _make(self, unkept: dict[str, Regrouped], writes: list[_Write], query: str) -> None:
        """Annotate first, and write the current record last, so that until then plan blocks."""
        for path in unkept:
            await call(self._upstream, "PATCH", path + query, _annotated(KEEP))
        for path, record, new in writes:
            try:
                await call(self._upstream, "PUT", path + query, _with_release(record, new))
            except CallError as error:
                if "Too long" in error.said or error.status == 413:
                    raise self._too_large(record) from None
                raise

    async def _make_or_undo(self, unkept: dict[str, Regrouped], writes: list[_Write]) -> None:
        try:
            await self._make(unkept, writes, "")
        except (CallError, RefusedError) as error:
            try:
                await self._undo(unkept, writes)
            except CallError:
                raise CallError(
                    f"{error}. Some revisions are converted and could not be put back. No object "
                    "is at risk meanwhile, and the next run finishes them"
                ) from None
            raise

    async def _undo(self, unkept: dict[str, Regrouped], writes: list[_Write]) -> None:
        """Read each again, since a write with no answer may have been made, or Helm's since."""
        now, is_whole = {each["metadata"]["name"]: each for each in await self._read()}, True
        for path, record, new in writes:
            current, old = now.get(record["metadata"]["name"], record), record["data"]["release"]
            if current["data"]["release"] == new:
                await call(self._upstream, "PUT", path, _with_release(current, old))
            elif current["data"]["release"] != old:
                is_whole = False  # Helm may have written a converted one again
        for path in unkept if is_whole else ():
            await call(self._upstream, "PATCH", path, _annotated(None))

    async def _unkept(self, regrouped: set[Regrouped]) -> dict[str, Regrouped]:
        """Find the live objects that Helm could delete, by their paths."""
        found = {}
        for each in sorted(regrouped):
            api = self._work.inventory.view.api_of(each.new)
            each = each._replace(namespace=each.namespace or self._namespace)
            path = f"{lists.path_of(*api, each.namespace)}/{quote(each.name, safe='')}"
            if live := await self._get(path):
                annotations = live["metadata"].get("annotations") or {}
                is_ours = annotations.get("meta.helm.sh/release-name", self._name) == self._name
                if is_ours and annotations.get(POLICY) != KEEP:
                    found[path] = each
        return found

    async def _check_flux(self, labelled: tuple[str, str] | None) -> None:
        """helm-controller takes a changed record for drift, and upgrades with the chart it has."""
        owner = self._work.inventory.applications.reconciled.get((self._namespace, self._name))
        versions = self._work.inventory.view.catalog.get(_FLUX[0], ())
        if labelled and versions and not owner:  # it may be in a namespace that was not read
            path = lists.path_of(_FLUX[0], versions[0].name, _FLUX[1], labelled[0])
            live = await self._get(f"{path}/{labelled[1]}")
            if live and not live.get("spec", {}).get("suspend"):
                owner = f"HelmRelease {'/'.join(labelled)}"
        if owner:
            raise RefusedError(
                f"{owner} owns it, and Flux would upgrade it with the old chart at once; set its "
                "spec.suspend to true, run this again, and resume it once it has the fixed chart"
            )

    def _converted(self, converter: RecordConverter, record: RecordObject) -> _Write | None:
        packed = record.get("data", {}).get("release", "")
        try:
            new = converter.converted(packed, in_secret=record["kind"] == "Secret")
        except RefusedError as error:
            raise RefusedError(f"revision {_number(record)}: {error}") from None
        return _Write(f"{self._path}/{record['metadata']['name']}", record, new) if new else None

    def _too_large(self, record: RecordObject) -> RefusedError:
        words = (
            "delete",
            f"--namespace={self._namespace}",
            self._resource,
            record["metadata"]["name"],
        )
        step = f"delete that revision with `{self._kubectl} {shlex.join(words)}`"
        if record["metadata"]["labels"].get("status") != "superseded":
            step = "upgrade the release with a smaller chart"
        return RefusedError(
            f"revision {_number(record)} would outgrow the 1 MiB of a {record['kind']}; {step}, "
            "and run this again"
        )

    def _folder(self, records: list[RecordObject]) -> Path:
        """A second run adds to the first one's backups, unless Helm has made a revision since."""
        target = self._work.inventory.view.effective_target
        name = f"{self._namespace}.{self._name}.{target}.v{_number(records[-1])}"
        return self._work.backups / "releases" / migration.part(f"{name}.{self._resource}")

    def _back_up(self, folder: Path, writes: list[_Write]) -> None:
        for _, record, _ in writes:
            migration.save(folder, record["metadata"]["name"], record)
        restore = f"{self._kubectl} {shlex.join(['replace', '-f', str(folder)])}"
        if restore != self._item.restore:  # said at once, since the run may be killed
            self._work.say(f"Saved. To restore: {restore}")
        self._item.backup, self._item.restore = str(folder), restore

    def _pin_backups(self, records: list[RecordObject]) -> None:
        """Tie each backup to its record as it is, so that it cannot undo what Helm does next."""
        for record in records:
            folder, name = self._folder(records), record["metadata"]["name"]
            with suppress(OSError, msgspec.DecodeError):
                saved = msgspec.json.decode((folder / f"{migration.part(name)}.json").read_bytes())
                if saved["metadata"]["labels"] == record["metadata"]["labels"]:
                    migration.save(folder, name, saved, record["metadata"]["resourceVersion"])

    async def _get(self, path: str) -> Any:
        try:
            return await call(self._upstream, "GET", path)
        except CallError as error:
            if error.status != 404:
                raise
        return None

    async def _read(self) -> list[RecordObject]:
        """Read each revision, the oldest first."""
        query = {"labelSelector": f"owner=helm,name={self._name}", "limit": helm_releases.PAGE_SIZE}
        head = {
            "apiVersion": "v1",
            "kind": "Secret" if self._resource == "secrets" else "ConfigMap",
        }
        records: list[RecordObject] = []
        try:
            async for page in lists.pages(self._upstream, self._path, query):
                records += (head | msgspec.json.decode(each) for each in page.items)
        except ForbiddenError:
            raise forbidden("list", "", self._resource) from None
        except (GoneError, UpstreamError) as error:
            raise CallError(f"its records could not be listed: {error}") from None
        return sorted(records, key=lambda record: _number(record).zfill(20))


def _annotated(policy: str | None) -> RecordObject:
    return {"metadata": {"annotations": {POLICY: policy}}}


def _with_release(record: RecordObject, content: str) -> RecordObject:
    return record | {"data": record["data"] | {"release": content}}


def _number(record: RecordObject) -> str:
    return str(record["metadata"]["labels"].get("version", ""))
