"""Owners in a version that goes. The garbage collector then no longer finds them."""

from collections import defaultdict
from dataclasses import replace
from functools import cache, partial

from msgspec import structs

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Place, Step
from kube_discovery_proxy.findings.versions import Versions
from kube_discovery_proxy.inventory import owned_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.custom_objects import Owned
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.text import count


async def check(inventory: Inventory) -> list[Evidence]:
    every = (Versions(inventory.view, crd) for crd in inventory.crds)
    suspects = {
        versions.crd.group_kind: versions for versions in every if versions.may_have_lost_one
    }
    if not suspects:
        return []

    @cache
    def is_ending(kind: Kind) -> bool:
        versions = suspects.get(kind.group_kind)
        return bool(versions and versions.ending(kind.version))

    owned = await owned_objects.read(inventory, is_ending, partial(uses.is_flagged, inventory.view))
    places = defaultdict[Kind, list[Place]](list)
    for api, item in owned.items:
        for kind in filter(is_ending, set(item.owner_kinds)):
            owner = _applier(inventory, item, kind)
            places[kind].append(structs.replace(owner, object=item.title, detail=api.resource))
    evidence: list[Evidence] = [
        _finding(inventory, suspects[kind.group_kind], kind, places[kind])
        for kind in sorted(places)
    ]
    if owned.gap:
        evidence.append(owned.gap if inventory.expects_removal else Note(owned.gap.message))
    return evidence


def _applier(inventory: Inventory, item: Owned, kind: Kind) -> Place:
    """Find the application that has an object's owner of this kind."""
    owners = inventory.applications.owners
    references = zip(item.owner_kinds, item.metadata.owner_references or (), strict=True)
    name = next(str(reference.get("name")) for other, reference in references if other == kind)
    titles = object_name(item.metadata.namespace, name), name
    return next(filter(None, (owners.get((kind.group_kind, title)) for title in titles)), Place())


def _finding(inventory: Inventory, versions: Versions, kind: Kind, places: list[Place]) -> Finding:
    ending = versions.ending(kind.version)
    assert ending
    consequence = (
        f"Without {kind.version}, {count(len(places), 'object')} would never be collected, and a "
        "foreground delete of the owner would hang."
    )
    return replace(
        ending,
        blocks=ending.blocks or kind.version not in versions.crd.served,
        step=Step.MIGRATE,
        action=f"Move the ownerReferences that name {kind}",
        message=f"{ending.message} {consequence}".strip(),
        remedies=versions.remedies(inventory.applications.holders_of(versions.crd.name)),
        places=tuple(places),
    )
