"""The versions whose discovery did not answer."""

from collections.abc import Iterator

from kube_discovery_proxy.apis import lifecycle, vendors
from kube_discovery_proxy.apis.names import api_version
from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.findings.finding import Evidence, Note
from kube_discovery_proxy.inventory.cluster import Inventory


def check(inventory: Inventory) -> Iterator[Evidence]:
    policy = inventory.view.policy
    for group, versions in inventory.view.catalog.items():
        is_listed = any(removal.api.names_group(group) for removal in policy.removals)
        for version in versions:
            if version.resources is not None or policy.excluding(group, version.name):
                continue
            message = f"{api_version(group, version.name)}: its discovery did not answer."
            if is_listed or group in lifecycle.GROUPS | vendors.GROUPS | policy.upgrade.groups:
                remedy = "Repair or delete its APIService."
                yield Gap(Source.DISCOVERY, GapCause.FAILED, message, remedy)
            else:
                yield Note(f"{message} No removal is known in its group.")
