"""The writers in `managedFields`. Once a version that they name is gone, applies get a 500."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator

import msgspec

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.check import custom_objects
from kube_discovery_proxy.check.findings import Evidence, Finding, Place, Step
from kube_discovery_proxy.check.inventory import Inventory
from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube import managed_fields
from kube_discovery_proxy.kube.lists import ForbiddenError, GoneError
from kube_discovery_proxy.runtime.workers import for_each
from kube_discovery_proxy.text import clip, count


async def find(inventory: Inventory) -> AsyncIterator[Evidence]:
    found: dict[str, list[Evidence]] = {}

    async def suspects() -> AsyncIterator[Crd]:
        for crd in inventory.crds:  # one that was never changed has dropped no version
            lasting = custom_objects.lasting(inventory.view, crd)
            if crd.metadata.generation > 1 or len(lasting) < len(crd.spec.versions):
                yield crd

    async def read(crd: Crd) -> None:
        try:
            found[crd.name] = [each async for each in _of_crd(inventory, crd)]
        except (ForbiddenError, GoneError, UpstreamError, msgspec.ValidationError) as error:
            cause = GapCause.FORBIDDEN if isinstance(error, ForbiddenError) else GapCause.FAILED
            message = f"Could not list {crd.name}, whose managedFields may name an old version."
            remedy = "Grant list on them, or mend what fails."
            found[crd.name] = [Gap(Source.CRDS, cause, message, remedy)]

    await for_each(suspects(), read, custom_objects.CRDS_AT_ONCE)
    for each in (each for name in sorted(found) for each in found[name]):
        yield each


async def _of_crd(inventory: Inventory, crd: Crd) -> AsyncIterator[Finding]:
    view = inventory.view
    lasting = custom_objects.lasting(view, crd)
    if not (current := [v for v in lasting if not custom_objects.ending(view, crd, v)]):
        return  # to list it would be a deprecated call, and there is nowhere to move it
    objects, places = Counter[str](), defaultdict[str, list[Place]](list)
    listed_in = crd.storage if crd.storage in current else current[0]
    async for item in custom_objects.items(inventory.upstream, crd, listed_in):
        entries = sorted(item.metadata.managed_fields or (), key=lambda e: e.get("time") or "")
        last = {managed_fields.version_of(each): each.get("manager", "") for each in entries}
        for version in last.keys() - lasting:
            objects[version] += 1
            if objects[version] <= custom_objects.MAX_NAMED:
                places[version].append(Place(object=item.title, last_writer=clip(last[version])))
    for version in sorted(objects):
        if not (found := custom_objects.ending(view, crd, version)):
            continue
        is_gone = version not in [each.name for each in crd.spec.versions]
        found.step, found.places = Step.MIGRATE, places[version]
        found.action = f"Repair the managedFields of {crd.name}"
        found.message += (
            f" Those of {count(objects[version], 'object')} name it, so server-side apply "
            f"{'fails' if is_gone else 'will fail once it is gone'}."
        )
        found.advice = "Move these writers to the new version first, or they name it again."
        found.commands = [inventory.invocation.migrate_crd(crd.name)]
        yield found
