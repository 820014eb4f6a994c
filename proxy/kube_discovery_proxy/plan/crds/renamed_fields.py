"""Objects that their owners must apply in the new version before they are migrated."""

from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.findings.finding import Evidence, Finding, Place, Step
from kube_discovery_proxy.findings.remedies import Fix
from kube_discovery_proxy.findings.versions import Versions
from kube_discovery_proxy.inventory import renamed_fields
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.plan.crds import each_crd
from kube_discovery_proxy.text import count


async def check(inventory: Inventory) -> list[Evidence]:
    crds = (
        crd
        for crd in inventory.crds
        if crd.has_webhook and any(map(Versions(inventory.view, crd).ending, crd.listed))
    )
    return await each_crd.gather(crds, partial(_of_crd, inventory), "to see who owns their fields")


async def _of_crd(inventory: Inventory, crd: Crd) -> AsyncIterator[Finding]:
    versions = Versions(inventory.view, crd)
    new = versions.next_storage
    if versions.ending(new.version):
        return
    places = defaultdict[str, list[Place]](list)
    owners = renamed_fields.unapplied(inventory.upstream, crd, new.version, versions.must_leave)
    async for owner in owners:
        place = Place(object=owner.title, last_writer=owner.manager, detail=owner.fields)
        places[owner.version].append(place)
    # The finding of an application that has the old version gives this command itself.
    fix = Fix(None, (crd.name,), needs_cluster=True)
    for version, own in sorted(places.items()):
        if found := versions.ending(version):
            yield replace(
                found,
                step=Step.MOVE_WRITERS,
                action=f"Apply these objects once as {new}",
                message=f"The last apply of {count(len(own), 'object')} has fields that "
                f"{new.version} names otherwise. After a migration, Git could not remove those.",
                advice=renamed_fields.advice(new.version),
                remedies=() if found.api in inventory.applications.places else (fix,),
                places=tuple(own),
            )
