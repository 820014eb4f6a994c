"""The commands that migrate a CRD."""

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.inventory.cluster import Inventory


def commands(inventory: Inventory, crd: Crd) -> list[str]:
    """Spell them. Where the storage version is the one to go, they move that first."""
    invocation = inventory.invocation
    ending = custom_objects.ending(inventory.view, crd, crd.storage)
    if not (ending and (ending.blocks or not crd.stored_before)):
        return [invocation.migrate_crd(crd.name)]
    new = parse_kind(ending.replacement or ending.api)
    if new.version == crd.storage or new not in map(crd.kind, crd.served):
        return []
    holders = [each for each in inventory.applications.holders[crd.name] if each.is_active]
    pauses = [each.command(invocation, pause=True) for each in holders]
    return [*pauses, invocation.migrate_crd(crd.name, f"--store={new.version}")]
