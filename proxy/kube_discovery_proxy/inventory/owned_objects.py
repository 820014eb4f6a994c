"""The objects, of any kind, whose `ownerReferences` name some version of a CRD."""

from collections.abc import AsyncIterator, Callable

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Api, Kind
from kube_discovery_proxy.coverage import Gap, GapCause
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Note
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.custom_objects import Owned
from kube_discovery_proxy.kube.lists import GoneError
from kube_discovery_proxy.system.workers import for_each

SOURCE = "owner_references"


def owner_kinds(item: Owned) -> list[Kind]:
    owners = item.metadata.owner_references or ()
    return [Kind.of(each.get("apiVersion", ""), each.get("kind", "")) for each in owners]


async def read(
    inventory: Inventory, is_stale: Callable[[Kind], bool]
) -> tuple[list[tuple[Api, Owned]], list[Evidence]]:
    """List the metadata of everything. Gives the objects with such an owner, and what failed."""
    view, found, failed = inventory.view, list[tuple[Api, Owned]](), list[str]()

    async def resources() -> AsyncIterator[Api]:
        for group, versions in view.catalog.items():
            seen = {"events"}
            for version in versions:
                for name, resource in (version.resources or {}).items():
                    # To list a deprecated API of Kubernetes' would count against the upgrade.
                    is_flagged = not lifecycle.is_custom(group) and uses.finding(
                        view.unfiltered, Kind(group, version.name, resource.kind)
                    )
                    if resource.watchable and name not in seen and not is_flagged:
                        seen.add(name)
                        yield Api(group, version.name, name)

    async def list_all(api: Api) -> None:
        for namespace in inventory.invocation.namespaces or [""]:
            try:
                async for item in custom_objects.items(inventory.upstream, api, namespace):
                    if any(map(is_stale, owner_kinds(item))):
                        item.metadata.managed_fields = item.metadata.annotations = None
                        found.append((api, item))
            except GoneError:
                pass  # it is in no namespace, or its CRD has just gone
            except custom_objects.LIST_ERRORS:
                failed.append(api.resource)
        advance(1, 0)

    with inventory.progress("Reading owners") as advance:
        await for_each(resources(), list_all, custom_objects.CRDS_AT_ONCE)
    found.sort(key=lambda each: (each[0], each[1].title))
    if not (names := sorted(set(failed))):
        return found, []
    more = f" and {len(names) - 3} more" if names[3:] else ""
    message = f"Could not list {', '.join(names[:3])}{more}, whose owners may be in an old version."
    gap = Gap(SOURCE, GapCause.FAILED, message, "Grant list on them, or mend what fails.")
    return found, [gap if inventory.expects_removal else Note(message)]
