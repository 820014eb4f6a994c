"""Live objects that the coming schema refuses, or would take a field from."""

import json
from collections.abc import AsyncIterator, Callable

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.findings import asked
from kube_discovery_proxy.findings.finding import Evidence, Finding, Place
from kube_discovery_proxy.findings.flaws import Flawed
from kube_discovery_proxy.findings.versions import Versions
from kube_discovery_proxy.inventory import custom_objects, live_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.kube import objects
from kube_discovery_proxy.kube.lists import ApiError
from kube_discovery_proxy.kube.objects import Json, Ref
from kube_discovery_proxy.plan import each_crd
from kube_discovery_proxy.schemas.validation import Flaw, Schema
from kube_discovery_proxy.text import clip


async def check(inventory: Inventory) -> list[Evidence]:
    upgrade = inventory.view.policy.upgrade
    crds = (
        crd
        for crd in inventory.crds
        if upgrade.target(*crd.group_kind)
        or any(map(Versions(inventory.view, crd).ending, crd.status.stored_versions or ()))
    )
    with inventory.progress("Judging objects") as advance:
        judging = _Judging(inventory, advance)
        found = await each_crd.gather(crds, judging.of_crd, "to judge them by the new schema")
    in_use = [crd.group_kind for crd in inventory.crds]
    return [*found, *asked.notes(upgrade, in_use, judging.with_rules)]


class _Judging:
    def __init__(self, inventory: Inventory, advance: Callable[[int, int], None]) -> None:
        self._inventory = inventory
        self._advance = advance
        # The kinds whose CEL rules no dry run has judged.
        self.with_rules: set[Kind] = set()

    async def of_crd(self, crd: Crd) -> AsyncIterator[Finding]:
        upstream = self._inventory.upstream
        versions = Versions(self._inventory.view, crd)
        target = versions.view.policy.upgrade.target(*crd.group_kind)
        stored = (crd.storage, *crd.stored_before)
        blocks = bool(target) or versions.any_blocks(stored)
        kind = versions.next_storage
        if kind.group_kind != crd.group_kind or not (target or kind.version in crd.served):
            return
        if not blocks and kind.version != crd.storage:
            return  # nobody has asked, so the version that is to go is not called
        installed = await custom_objects.definition(upstream, crd)
        root = (target or installed).schemas.get(kind.version)
        if not root:
            return
        schema = Schema(root)
        flawed = Flawed()
        tried: dict[int, list[Flaw]] = {}
        may_try = kind.version in crd.served and Schema(installed.schemas[kind.version]).has_rules
        may_try &= any(map(versions.ending, stored))
        async for item in live_objects.judged(upstream, installed, kind.version, schema):
            place = Place(object=item.title, last_writer=_last_writer(item.value))
            flaws = item.new
            if may_try and not (flaws or item.old):
                try:
                    flaws = await self._dry_run(crd, kind, item.value, tried)
                except ApiError:
                    may_try = False
            if schema.has_rules and not may_try:
                self.with_rules.add(kind)
            flawed.add(kind, place, flaws, blocks=blocks)
            flawed.add(kind, place, item.old, blocks=False)
            self._advance(1, 0)
        for found in flawed.findings():
            yield found

    async def _dry_run(
        self, crd: Crd, kind: Kind, item: Json, tried: dict[int, list[Flaw]]
    ) -> list[Flaw]:
        """Create an object again as a dry run. It is validated before its name is found taken."""
        body = {key: value for key, value in item.items() if key not in ("metadata", "status")}
        key = hash(json.dumps(body, sort_keys=True))
        if key not in tried:
            tried[key] = []
            body |= {"apiVersion": kind.api_version, "metadata": {"name": item["metadata"]["name"]}}
            collection = Ref(crd.api(kind.version), item["metadata"].get("namespace", ""))
            try:
                await objects.create(self._inventory.upstream, collection, body, dry_run=True)
            except ApiError as error:
                if error.status not in (409, 422):
                    raise
                if error.status == 422:  # a rule's own message comes last, after any value
                    tried[key] = [Flaw((), "rule", f"is refused: {error.said.rpartition(': ')[2]}")]
        return tried[key]


def _last_writer(item: Json) -> str:
    entries = [e for e in item["metadata"].get("managedFields", ()) if not e.get("subresource")]
    last: dict[str, str] = max(entries, key=lambda entry: entry.get("time") or "", default={})
    return clip(last.get("manager", ""))
