"""Live objects that the coming schema refuses, or would take a field from."""

import json
from collections.abc import AsyncIterator, Callable
from typing import Any

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.apis.names import Kind, api_version
from kube_discovery_proxy.check import live_objects
from kube_discovery_proxy.check.calls import DRY_RUN, CallError, call
from kube_discovery_proxy.findings import asked
from kube_discovery_proxy.findings.finding import Evidence, Finding, Place
from kube_discovery_proxy.findings.flaws import Flawed
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.kube import lists
from kube_discovery_proxy.schemas.validation import Flaw, Schema
from kube_discovery_proxy.text import clip


async def find(inventory: Inventory) -> AsyncIterator[Evidence]:
    view, upgrade = inventory.view, inventory.view.policy.upgrade
    with inventory.progress("Judging objects") as advance:
        judging = _Judging(inventory, advance)
        crds = (
            crd
            for crd in inventory.crds
            if upgrade.target(*crd.kind("")[::2])
            or any(custom_objects.ending(view, crd, v) for v in crd.status.stored_versions or ())
        )
        found = await custom_objects.of_each(
            crds, judging.of_crd, "to judge them by the new schema"
        )
    in_use = [crd.kind("") for crd in inventory.crds]
    for each in (*found, *asked.notes(upgrade, in_use, judging.with_rules)):
        yield each


class _Judging:
    def __init__(self, inventory: Inventory, advance: Callable[[int, int], None]) -> None:
        self._inventory, self._advance = inventory, advance
        # The kinds whose CEL rules no dry run has judged.
        self.with_rules: set[Kind] = set()

    async def of_crd(self, crd: Crd) -> AsyncIterator[Finding]:
        view, upstream = self._inventory.view, self._inventory.upstream
        target = view.policy.upgrade.target(*crd.kind("")[::2])
        endings = [custom_objects.ending(view, crd, v) for v in (crd.storage, *crd.stored_before)]
        blocks = bool(target) or any(each and each.blocks for each in endings)
        kind = crd.kind(crd.storage)
        if (ending := endings[0]) and ending.replacement and (ending.blocks or not endings[1:]):
            kind = parse_kind(ending.replacement)
        if kind != crd.kind(kind.version) or not (target or kind.version in crd.served):
            return
        if not blocks and kind.version != crd.storage:
            return  # nobody has asked, so the version that is to go is not called
        installed = await custom_objects.definition(upstream, crd)
        if not (root := (target or installed).schemas.get(kind.version)):
            return
        schema, flawed, tried = Schema(root), Flawed(), dict[int, list[Flaw]]()
        may_try = kind.version in crd.served and Schema(installed.schemas[kind.version]).has_rules
        may_try &= any(endings)
        async for item in live_objects.judged(upstream, installed, kind.version, schema):
            place, flaws = Place(object=item.title, last_writer=_last_writer(item.value)), item.new
            if may_try and not (flaws or item.old):
                try:
                    flaws = await self._dry_run(crd, kind, item.value, tried)
                except CallError:
                    may_try = False
            if schema.has_rules and not may_try:
                self.with_rules.add(kind)
            flawed.add(kind, place, flaws, blocks=blocks)
            flawed.add(kind, place, item.old, blocks=False)
            self._advance(1, 0)
        for found in flawed.findings():
            yield found

    async def _dry_run(
        self, crd: Crd, kind: Kind, item: dict[str, Any], tried: dict[int, list[Flaw]]
    ) -> list[Flaw]:
        """Create an object again as a dry run. It is validated before its name is found taken."""
        body = {key: value for key, value in item.items() if key not in ("metadata", "status")}
        if (key := hash(json.dumps(body, sort_keys=True))) not in tried:
            body["apiVersion"] = api_version(kind.group, kind.version)
            body["metadata"], tried[key] = {"name": item["metadata"]["name"]}, []
            path = lists.path_of(*crd.api(kind.version), item["metadata"].get("namespace", ""))
            try:
                await call(self._inventory.upstream, "POST", path + DRY_RUN, body)
            except CallError as error:
                if error.status not in (409, 422):
                    raise
                if error.status == 422:  # a rule's own message comes last, after any value
                    tried[key] = [Flaw((), "rule", f"is refused: {error.said.rpartition(': ')[2]}")]
        return tried[key]


def _last_writer(item: dict[str, Any]) -> str:
    entries = [e for e in item["metadata"].get("managedFields", ()) if not e.get("subresource")]
    last: dict[str, str] = max(entries, key=lambda each: each.get("time") or "", default={})
    return clip(last.get("manager", ""))
