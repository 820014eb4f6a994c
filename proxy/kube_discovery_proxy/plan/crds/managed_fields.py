"""The writers in `managedFields`. Once a version that they name is gone, applies get a 500."""

from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from kube_discovery_proxy.apis.crds import Crd, rank
from kube_discovery_proxy.findings.finding import Evidence, Finding, Place, Problem, Step
from kube_discovery_proxy.findings.versions import Versions
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.custom_objects import Owned
from kube_discovery_proxy.kube import managed_fields
from kube_discovery_proxy.kube.objects import Ref
from kube_discovery_proxy.plan.crds import each_crd
from kube_discovery_proxy.schemas import differences
from kube_discovery_proxy.schemas.flaw import LOST
from kube_discovery_proxy.schemas.validation import Schema
from kube_discovery_proxy.text import clip, count

_WRITERS_FIRST = "Move these writers to the new version first, or they name the old one again."

# The objects whose managedFields name some version, each with its last writer in that version.
_Writers = dict[str, str]


async def check(inventory: Inventory) -> list[Evidence]:
    suspects = (crd for crd in inventory.crds if _is_suspect(Versions(inventory.view, crd)))
    why = "whose managedFields may name an old version"
    return await each_crd.gather(suspects, partial(_of_crd, inventory), why)


def _is_suspect(versions: Versions) -> bool:
    """Tell whether a writer could be in a version that is gone, is to go, or lags behind."""
    crd = versions.crd
    if len(crd.served) > 1 and any(map(versions.must_leave, crd.served)):
        return True
    return versions.may_have_lost_one or (
        len(crd.served) > 1 and bool(versions.ending(crd.storage))
    )


async def _of_crd(inventory: Inventory, crd: Crd) -> AsyncIterator[Finding]:
    versions = Versions(inventory.view, crd)
    current = [version for version in crd.served if not versions.ending(version)]
    if not current:
        return  # to list it would be a deprecated call, and there is nowhere to move it
    listed_in = crd.storage if crd.storage in current else current[0]
    for version, writers in sorted((await _writers(inventory, crd, listed_in)).items()):
        found = versions.ending(version)
        fails = "will fail once it is gone" if version in crd.listed else "fails"
        may_lag = not (found and found.blocks) and rank(version) < rank(crd.storage)
        outgrown = await _outgrown(inventory, crd, version, writers) if may_lag else {}
        if outgrown:
            writers = outgrown
            fails = f"in {crd.storage} fails"
            # Of a release that is asked about, the check of the schemas says whose apply fails.
            is_asked = bool(inventory.view.policy.upgrade.target(*crd.group_kind))
            found = _lacking_fields(crd, version, blocks=not is_asked)
        if found:
            objects = count(len(writers), "object")
            consequence = f"Those of {objects} name {version}, so server-side apply {fails}."
            yield replace(
                found,
                step=Step.MIGRATE,
                action=f"Repair the managedFields of {crd.name}",
                message=f"{found.message} {consequence}".strip(),
                advice=_WRITERS_FIRST if _may_still_write(inventory, crd, version) else "",
                remedies=versions.remedies(inventory.applications.holders_of(crd.name)),
                places=tuple(Place(object=name, last_writer=by) for name, by in writers.items()),
            )


def _may_still_write(inventory: Inventory, crd: Crd, version: str) -> bool:
    """Tell whether a version may be in use, which only applications in another can rule out."""
    used = {
        kind.version for kind in inventory.applications.kinds if kind.group_kind == crd.group_kind
    }
    return version in used or not used


async def _writers(inventory: Inventory, crd: Crd, listed_in: str) -> dict[str, _Writers]:
    """Read the writers in each version but the one in which the objects are listed."""
    writers = defaultdict[str, _Writers](dict)
    collection = Ref(crd.api(listed_in))
    async for item in custom_objects.metadata_items(inventory.upstream, collection, Owned):
        entries = item.metadata.managed_fields or ()
        for entry in sorted(entries, key=lambda entry: entry.get("time") or ""):
            version = managed_fields.version_of(entry)
            if version != listed_in:
                writers[version][item.title] = clip(entry.get("manager", ""))
    return writers


def _lacking_fields(crd: Crd, version: str, *, blocks: bool) -> Finding:
    return Finding(
        api=crd.kind(version),
        status=Problem.INVALID,
        replacement=crd.kind(crd.storage),
        blocks=blocks,
        step=Step.MIGRATE,
        action="",
        message=f"{crd.storage} has fields that {version} lacks.",
    )


async def _outgrown(inventory: Inventory, crd: Crd, version: str, writers: _Writers) -> _Writers:
    """Keep the objects that have a field, if only by a default, which this version lacks.

    An apply converts the object to each writer's version, and fails if it does not fit that.
    """
    target = inventory.view.policy.upgrade.target(*crd.group_kind)
    schemas = (await custom_objects.definition(inventory.upstream, crd)).schemas
    schemas |= target.schemas if target else {}
    stored = Schema(schemas[crd.storage])
    old = Schema(schemas[version])
    lacks_fields = any(
        new is None for _, new in differences.between(stored.root.raw, old.root.raw).values()
    )
    if crd.has_webhook or not lacks_fields:
        return {}
    found = {}
    async for item in custom_objects.whole_items(inventory.upstream, crd, crd.storage):
        name = Owned.of(item).title
        flaws = old.judge(stored.judge(item).value).flaws if name in writers else ()
        if any(flaw.keyword == LOST for flaw in flaws):
            found[name] = writers[name]
    return found
