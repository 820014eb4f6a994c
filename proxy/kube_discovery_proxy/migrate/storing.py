"""Moving a CRD's storage version, where its vendor leaves that to the user."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kube_discovery_proxy.apis.crds import Definition
from kube_discovery_proxy.check import live_objects
from kube_discovery_proxy.check.calls import DRY_RUN, CallError, call, forbidden
from kube_discovery_proxy.check.live_objects import LiveObject
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.lists import ForbiddenError
from kube_discovery_proxy.migrate import migration
from kube_discovery_proxy.migrate.migration import MAX_PROBLEMS, Item, ItemState
from kube_discovery_proxy.schemas.validation import UNKNOWN, Schema
from kube_discovery_proxy.text import clip


async def store(
    inventory: Inventory, name: str, version: str, backups: Path | None, *, write: bool
) -> Item:
    """Make this the storage version, once every object fits it.

    From then on any write stores an object in it, and erases the fields that it lacks. So that
    is allowed only with a folder for `backups`, in which those objects are saved first.
    """
    item, upstream = Item(name), inventory.upstream
    path = f"{custom_objects.CRDS}/{quote(name, safe='')}"
    try:
        document = await call(upstream, "GET", path)
        crd = (definition := Definition.of(document)).crd
        if version not in crd.served:
            item.refuse(
                f"It does not serve {clip(version)}. Choose one of {', '.join(crd.served)}."
            )
        if item.problems or crd.storage == version:
            return item
        for holder in (each for each in inventory.applications.holders[name] if each.is_active):
            pause = holder.command(inventory.invocation, pause=True)
            item.refuse(f"{holder.title} would move it back. Pause that with `{pause}`.")

        def save(each: LiveObject) -> None:
            assert backups
            migration.check_folder(folder := backups / "crds" / migration.part(name))
            if write:
                migration.save(folder, f"{each.title}.{crd.storage}", each.value)

        await refuse_flawed(upstream, definition, version, item, save if backups else None)
        if not item.problems:
            await call(
                upstream, "PATCH", path + ("" if write else DRY_RUN), _storing(document, version)
            )
            item.state = ItemState.MIGRATED if write else ItemState.WOULD_MIGRATE
            item.summary = f"Its storage version and its objects, from {crd.storage} to {version}."
            ending = custom_objects.ending(inventory.view, crd, crd.storage)
            item.blocks = bool(ending and ending.blocks)
    except CallError as error:
        item.refuse(error.sentence)
    return item


async def refuse_flawed(
    upstream: Upstream,
    definition: Definition,
    version: str,
    item: Item,
    on_loss: Callable[[LiveObject], None] | None,
) -> None:
    """Refuse the migration for each object that this version finds invalid.

    One that it would prune is given to `on_loss`, or else refused too.
    """
    crd, schema = definition.crd, Schema(definition.schemas[version])
    try:
        async for each in live_objects.judged(upstream, definition, version, schema):
            flaws = [flaw for flaw in each.new if not (on_loss and flaw.keyword == UNKNOWN)]
            if on_loss and flaws != each.new:
                on_loss(each)
            if flaws and len(item.problems) < MAX_PROBLEMS:
                item.refuse(
                    f"{each.title} does not fit {version}: {'; '.join(map(str, flaws[:5]))}. "
                    "Change that where the object is written, and run this again."
                )
    except ForbiddenError:
        raise forbidden("list", crd.spec.group, crd.spec.names.plural) from None
    except custom_objects.LIST_ERRORS as error:
        raise CallError(f"its objects could not be listed: {error}") from None


def _storing(document: dict[str, Any], version: str) -> dict[str, Any]:
    versions = [
        each | {"storage": each["name"] == version} for each in document["spec"]["versions"]
    ]
    metadata = {"resourceVersion": document["metadata"]["resourceVersion"]}
    return {"metadata": metadata, "spec": {"versions": versions}}
