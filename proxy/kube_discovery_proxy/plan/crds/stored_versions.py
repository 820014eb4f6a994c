"""A CRD's `status.storedVersions`. The apiserver refuses to drop a version that is in it."""

from collections.abc import Iterator
from dataclasses import replace

from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Finding, Step
from kube_discovery_proxy.findings.versions import Versions
from kube_discovery_proxy.inventory.cluster import Inventory

_CANNOT_DROP = "The CRD cannot drop a version that status.storedVersions holds."
_INSTALL_FIRST = "First install a release of the vendor's that serves a newer version."
_STORES_OLD = (
    "The installed release still stores the old version, so this moves the storage version too. Do "
    "not apply that release's CRDs again afterwards, since that would move it back."
)


def check(inventory: Inventory) -> Iterator[Finding]:
    for crd in inventory.crds:
        versions = Versions(inventory.view, crd)
        for version in crd.status.stored_versions or ():
            ending = versions.ending(version)
            if not ending:
                continue
            yield from uses.install_first(inventory.view, ending)
            remedies = versions.remedies(inventory.applications.holders_of(crd.name))
            advice = ending.advice
            if versions.storage_ending:
                advice = _STORES_OLD if remedies else _INSTALL_FIRST
            yield replace(
                ending,
                step=Step.MIGRATE,
                action=f"Migrate {crd.name} off {version}",
                message=f"{ending.message} {_CANNOT_DROP}".strip(),
                advice=advice,
                remedies=remedies,
            )
