"""A CRD's `status.storedVersions`. The apiserver refuses to drop a version that is in it."""

from collections.abc import AsyncIterator

from kube_discovery_proxy.check import custom_objects, uses
from kube_discovery_proxy.check.findings import Evidence, Step
from kube_discovery_proxy.check.inventory import Inventory


async def find(inventory: Inventory) -> AsyncIterator[Evidence]:
    view = inventory.view
    for crd in inventory.crds:
        for version in crd.status.stored_versions or ():
            if not (found := custom_objects.ending(view, crd, version)):
                continue
            for each in uses.install_first(view, found):
                yield each
            found.step, found.action = Step.MIGRATE, f"Migrate {crd.name} off {version}"
            found.message += " The CRD cannot drop it while status.storedVersions holds it."
            if version != crd.storage:
                found.commands = [inventory.invocation.migrate_crd(crd.name)]
            else:
                found.advice = "Install a release of the vendor's that stores a newer version."
            yield found
