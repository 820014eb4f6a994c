"""The objects, of any kind, whose `ownerReferences` name some version of a CRD."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Api, Kind
from kube_discovery_proxy.coverage import Gap, GapCause
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.custom_objects import Owned
from kube_discovery_proxy.kube.lists import ApiError, GoneError
from kube_discovery_proxy.kube.objects import Ref
from kube_discovery_proxy.system.workers import for_each
from kube_discovery_proxy.text import some

SOURCE = "owner_references"


@dataclass(frozen=True)
class OwnedObjects:
    items: list[tuple[Api, Owned]]
    # Set if some resources could not be listed.
    gap: Gap | None


async def read(
    inventory: Inventory, is_old_owner: Callable[[Kind], bool], is_flagged: Callable[[Kind], bool]
) -> OwnedObjects:
    """List the metadata of everything, and keep the objects that have such an owner.

    A kind of Kubernetes' that `is_flagged` is left out, since its list would count as a call.
    """
    found: list[tuple[Api, Owned]] = []
    failed: set[str] = set()

    async def list_all(api: Api) -> None:
        for namespace in inventory.scope.namespaces or [""]:
            items = custom_objects.metadata_items(inventory.upstream, Ref(api, namespace), Owned)
            try:
                async for item in items:
                    if any(map(is_old_owner, item.owner_kinds)):
                        # Nothing needs these, and they are most of its size.
                        item.metadata.managed_fields = item.metadata.annotations = None
                        found.append((api, item))
            except GoneError:
                pass  # it is in no namespace, or its CRD has just gone
            except ApiError:
                failed.add(api.resource)
        advance(1, 0)

    with inventory.progress("Reading owners") as advance:
        await for_each(_resources(inventory, is_flagged), list_all, custom_objects.CRDS_AT_ONCE)
    found.sort(key=lambda pair: (pair[0], pair[1].title))
    return OwnedObjects(found, _gap(sorted(failed)) if failed else None)


def _resources(inventory: Inventory, is_flagged: Callable[[Kind], bool]) -> Iterator[Api]:
    """Name each resource in one of its versions."""
    for group, versions in inventory.view.catalog.items():
        seen = {"events"}
        for version in versions:
            for name, resource in (version.resources or {}).items():
                kind = Kind(group, version.name, resource.kind)
                if not resource.watchable or name in seen:
                    continue
                if lifecycle.is_custom(group) or not is_flagged(kind):
                    seen.add(name)
                    yield Api(group, version.name, name)


def _gap(resources: list[str]) -> Gap:
    message = f"Could not list {some(resources, 3)}, whose owners may be in an old version."
    return Gap(SOURCE, GapCause.FAILED, message, "Grant list on them, or repair what fails.")
