"""The writers in `managedFields`. Once a version that they name is gone, applies get a 500."""

from collections import defaultdict
from collections.abc import AsyncIterator
from functools import partial

from kube_discovery_proxy.apis.crds import Crd, rank
from kube_discovery_proxy.check import migrating
from kube_discovery_proxy.findings.finding import Evidence, Finding, Place, Problem, Step
from kube_discovery_proxy.findings.flaws import MAX_NAMED
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.kube import managed_fields
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.schemas import differences
from kube_discovery_proxy.schemas.validation import UNKNOWN, Schema
from kube_discovery_proxy.text import clip, count

_WRITERS_FIRST = "Move these writers to the new version first, or they name the old one again."


async def find(inventory: Inventory) -> AsyncIterator[Evidence]:
    suspects = (
        crd
        for crd in inventory.crds
        if crd.served[1:] or custom_objects.may_have_lost_a_version(inventory.view, crd)
    )
    why = "whose managedFields may name an old version"
    for each in await custom_objects.of_each(suspects, partial(_of_crd, inventory), why):
        yield each


async def _of_crd(inventory: Inventory, crd: Crd) -> AsyncIterator[Finding]:
    view = inventory.view
    if not (current := [v for v in crd.served if not custom_objects.ending(view, crd, v)]):
        return  # to list it would be a deprecated call, and there is nowhere to move it
    # For each version: the objects whose managedFields name it, each with its last writer in it.
    writers = defaultdict[str, dict[str, str]](dict)
    listed_in = crd.storage if crd.storage in current else current[0]
    async for item in custom_objects.items(inventory.upstream, crd.api(listed_in)):
        for entry in sorted(item.metadata.managed_fields or (), key=lambda e: e.get("time") or ""):
            if (version := managed_fields.version_of(entry)) != listed_in:
                writers[version][item.title] = clip(entry.get("manager", ""))

    for version, objects in sorted(writers.items()):
        is_gone = version not in [each.name for each in crd.spec.versions]
        found, fails = custom_objects.ending(view, crd, version), "will fail once it is gone"
        may_lag = not (found and found.blocks) and rank(version) < rank(crd.storage)
        if may_lag and (outgrown := await _outgrown(inventory, crd, version, objects)):
            objects, fails = outgrown, "fails"
            found = Finding(
                api=str(crd.kind(version)),
                status=Problem.INVALID,
                replacement=str(crd.kind(crd.storage)),
                blocks=True,
                step=Step.MIGRATE,
                action="",
                message=f"{crd.storage} has fields that {version} lacks.",
            )
        if found:
            named = list(objects.items())[:MAX_NAMED]
            found.places = [Place(object=name, last_writer=writer) for name, writer in named]
            found.step, found.action = Step.MIGRATE, f"Repair the managedFields of {crd.name}"
            found.message += (
                f" Those of {count(len(objects), 'object')} name {version}, so server-side apply "
                f"{'fails' if is_gone else fails}."
            )
            found.advice, found.commands = _WRITERS_FIRST, migrating.commands(inventory, crd)
            yield found


async def _outgrown(
    inventory: Inventory, crd: Crd, version: str, objects: dict[str, str]
) -> dict[str, str]:
    """Keep the objects that have a field, if only by a default, which this version lacks.

    An apply converts the object to each writer's version, and fails if it does not fit that.
    """
    target = inventory.view.policy.upgrade.target(crd.spec.group, crd.spec.names.kind)
    schemas = (await custom_objects.definition(inventory.upstream, crd)).schemas
    schemas |= target.schemas if target else {}
    stored, old = Schema(schemas[crd.storage]), Schema(schemas[version])
    lacking = [new for _, new in differences.between(stored.root, old.root).values() if new is None]
    if crd.has_webhook or not lacking:
        return {}
    found = {}
    async for item in custom_objects.whole_items(inventory.upstream, crd, crd.storage):
        name = object_name(item["metadata"].get("namespace", ""), item["metadata"]["name"])
        flaws = old.judge(stored.judge(item).value).flaws if name in objects else ()
        if any(flaw.keyword == UNKNOWN for flaw in flaws):
            found[name] = objects[name]
    return found
