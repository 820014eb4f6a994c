"""Moving a CRD's storage version, where its vendor leaves that to the user."""

from collections.abc import Awaitable, Callable

from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.inventory import live_objects
from kube_discovery_proxy.inventory.custom_objects import crd_ref
from kube_discovery_proxy.inventory.live_objects import LiveObject
from kube_discovery_proxy.kube import objects
from kube_discovery_proxy.kube.lists import ApiError
from kube_discovery_proxy.kube.objects import Json
from kube_discovery_proxy.migrate import each_object
from kube_discovery_proxy.migrate.migration import MAX_PROBLEMS, Item, Job
from kube_discovery_proxy.schemas.flaw import LOST
from kube_discovery_proxy.schemas.upgrade.passage import Weight
from kube_discovery_proxy.text import clip, sentence

# It tries the rest of the migration, on the CRD as it will then be.
Rehearse = Callable[[Item, Json], Awaitable[None]]


async def store(
    job: Job, name: str, version: str, rehearse: Rehearse, *, allows_field_loss: bool
) -> Item:
    """Make this the storage version, once every object fits it, and nothing else would refuse.

    From then on any write stores an object in it, and erases the fields that it lacks. So where
    that is allowed, those objects are saved first.
    """
    item = Item(name)
    try:
        await _store(job, item, version, rehearse, allows_field_loss=allows_field_loss)
    except ApiError as error:
        item.refuse(sentence(error))
    return item


async def _store(
    job: Job, item: Item, version: str, rehearse: Rehearse, *, allows_field_loss: bool
) -> None:
    inventory = job.inventory
    ref = crd_ref(item.name)
    document = await objects.get(inventory.upstream, ref)
    definition = Definition.of(document)
    crd = definition.crd
    if version not in crd.served:
        item.refuse(f"It does not serve {clip(version)}. Choose one of {', '.join(crd.served)}.")
    if item.problems or crd.storage == version:
        return
    for holder in inventory.applications.holders_of(crd.name):
        if holder.is_active:
            pauses = job.in_turn(holder.pauses())
            item.refuse(f"{holder.title} would move it back. Pause that with {pauses}.")

    def save(lossy: LiveObject) -> None:
        for shown_in, view in lossy.views.items():
            job.back_up_object(crd.name, f"{lossy.title}.{shown_in}", view)

    on_loss = save if allows_field_loss else None
    await refuse_flawed(job, definition, version, item, on_loss)
    change = _storing(document, version)
    if not item.problems:
        await rehearse(item, await objects.patch(inventory.upstream, ref, change, dry_run=True))
    if item.problems:
        return
    if job.write:
        await objects.patch(inventory.upstream, ref, change, dry_run=False)
    item.state = job.done
    item.summary = f"Its storage version, and {item.summary}"


async def refuse_flawed(
    job: Job,
    definition: Definition,
    version: str,
    item: Item,
    on_loss: Callable[[LiveObject], None] | None,
) -> None:
    """Refuse the migration for each object that this version finds invalid.

    One that it would prune is given to `on_loss`, or else refused too.
    """
    inventory = job.inventory
    coming = definition.with_only(version)
    followed = live_objects.followed(inventory.upstream, inventory.view.server, definition, coming)
    async for live in each_object.listing(followed):
        harms = [effect.flaw for effect in live.effects if effect.weight is Weight.HARM]
        flaws = [flaw for flaw in harms if not (on_loss and flaw.keyword == LOST)]
        if on_loss and flaws != harms:
            on_loss(live)
        for _, flaw, weight in live.effects:
            if weight is Weight.DOUBT and len(item.warnings) < MAX_PROBLEMS:
                item.warnings.append(f"Could not tell whether {live.title} fits {version}: {flaw}.")
        if flaws and not item.has_enough_problems:
            item.refuse(
                f"{live.title} does not fit {version}: {'; '.join(map(str, flaws[:5]))}. "
                "Change that where the object is written, and run this again."
            )


def _storing(document: Json, version: str) -> Json:
    versions = [
        entry | {"storage": entry["name"] == version} for entry in document["spec"]["versions"]
    ]
    metadata = {"resourceVersion": document["metadata"]["resourceVersion"]}
    return {"metadata": metadata, "spec": {"versions": versions}}
