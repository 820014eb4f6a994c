"""What must be done as the new CRDs are installed."""

import shlex
from collections.abc import AsyncIterator

from kube_discovery_proxy.findings.finding import Evidence, Note
from kube_discovery_proxy.inventory.cluster import Inventory

_NO_WEBHOOK = '--patch={"spec":{"conversion":{"strategy":"None","webhook":null}}}'


async def find(inventory: Inventory) -> AsyncIterator[Evidence]:
    upgrade, invocation = inventory.view.policy.upgrade, inventory.invocation
    crds = [crd for crd in inventory.crds if crd.spec.group in upgrade.groups]
    targets = {c.name: upgrade.target(*c.kind("")[::2]) for c in crds if c.has_webhook}
    if names := [name for name, target in targets.items() if target and not target.crd.has_webhook]:
        words = shlex.join(["patch", "crd", *names, "--type=merge", _NO_WEBHOOK])
        yield Note(
            "These new CRDs have no conversion webhook. Unless your install adds one, take it out "
            "just before, or a server-side apply of them may be refused:",
            command=f"{invocation.kubectl} {words}",
        )
    for holder in sorted(
        {each for crd in crds for each in inventory.applications.holders[crd.name]}
    ):
        if holder.is_paused:
            text = (
                f"{holder.title} is paused. Point it at the new release, and only then resume it:"
            )
            yield Note(text, command=holder.command(invocation, pause=False))
