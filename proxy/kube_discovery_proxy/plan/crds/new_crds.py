"""What must be done as the new CRDs are installed."""

from collections.abc import Iterator

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.apis.upgrade import Upgrade
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Note
from kube_discovery_proxy.findings.remedies import DropWebhooks, Resume
from kube_discovery_proxy.inventory.cluster import Inventory


def check(inventory: Inventory) -> Iterator[Note]:
    upgrade = inventory.view.policy.upgrade
    crds = [crd for crd in inventory.crds if crd.spec.group in upgrade.groups]
    if names := [crd.name for crd in crds if _loses_its_webhook(crd, upgrade)]:
        yield Note(
            "These new CRDs have no conversion webhook. Unless your install adds one, take it out "
            "just before, or a server-side apply of them may be refused:",
            remedy=DropWebhooks(tuple(names)),
        )
    yield from _renamed_groups(inventory)
    holders = {holder for crd in crds for holder in inventory.applications.holders_of(crd.name)}
    for holder in sorted(holders):
        if holder.is_paused:
            yield Note(
                f"{holder.title} is paused. Point it at the new release, and only then resume it:",
                remedy=Resume(holder),
            )


def _loses_its_webhook(crd: Crd, upgrade: Upgrade) -> bool:
    target = upgrade.target(*crd.group_kind)
    return crd.has_webhook and target is not None and not target.crd.has_webhook


def _renamed_groups(inventory: Inventory) -> Iterator[Note]:
    """Name each installed CRD that was not given, and whose kind comes anew in another group."""
    upgrade = inventory.view.policy.upgrade
    installed = {crd.name for crd in inventory.crds}
    new = {t.crd.spec.names.kind: t.crd for t in upgrade.targets if t.crd.name not in installed}
    for old in inventory.crds:
        successor = new.get(old.spec.names.kind)
        if successor and not upgrade.target(*old.group_kind):
            yield Note(f"If {successor.name} replaces {old.name}, mind the order. {uses.NEW_GROUP}")
