"""A CRD's `status.storedVersions`. The apiserver refuses to drop a version that is in it."""

from collections.abc import AsyncIterator

from kube_discovery_proxy.check import migrating
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Step
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.inventory.cluster import Inventory

_STORES_OLD = (
    "The installed release still stores the old version, so this moves the storage version too. Do "
    "not apply that release's CRDs again afterwards, since that would move it back."
)


async def find(inventory: Inventory) -> AsyncIterator[Evidence]:
    view = inventory.view
    for crd in inventory.crds:
        for version in crd.status.stored_versions or ():
            if not (found := custom_objects.ending(view, crd, version)):
                continue
            for each in uses.install_first(view, found):
                yield each
            found.step, found.action = Step.MIGRATE, f"Migrate {crd.name} off {version}"
            found.message += " The CRD cannot drop a version that status.storedVersions holds."
            found.commands = migrating.commands(inventory, crd)
            if not found.commands:
                found.advice = (
                    "First install a release of the vendor's that serves a newer version."
                )
            elif "--store" in found.commands[-1]:
                found.advice = _STORES_OLD
            yield found
