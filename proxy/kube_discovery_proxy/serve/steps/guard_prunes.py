"""The facts for the rule on a version that is gone."""

import time
from dataclasses import replace
from functools import partial

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.gitops.applications import Renderer
from kube_discovery_proxy.gitops.guard import prune_rule
from kube_discovery_proxy.gitops.guard.deletes import Decision, Target
from kube_discovery_proxy.gitops.guard.prune_rule import PruneFacts
from kube_discovery_proxy.gitops.written import ERASED, Written
from kube_discovery_proxy.kube.discovery import UnreadableError
from kube_discovery_proxy.serve.cluster.holds import Wanted
from kube_discovery_proxy.serve.cluster.owners import CONCURRENT_READS
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.serve.steps import guard_facts
from kube_discovery_proxy.system.single_flight import FreshFlights


class Prunes:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._discovery: FreshFlights[dict[str, str]] = FreshFlights(CONCURRENT_READS)

    async def decide(
        self, target: Target, written: Written, asked_at: float
    ) -> tuple[Decision, Wanted | None]:
        cluster = self._cluster
        was_down = target.api.group in cluster.record.down_groups
        facts = PruneFacts(target, cluster.names, written, was_down)
        facts, decision = await self._gather(facts, asked_at)
        # A sync can begin before its Application's status has the mark.
        deadline = time.monotonic() + guard_facts.SETTLE_SECONDS
        while decision == prune_rule.AWAITS_MARK and not facts.has_waited:
            looked_at = await guard_facts.next_look()
            facts = replace(facts, candidates=None, has_waited=looked_at >= deadline)
            facts, decision = await self._gather(facts, looked_at)
        owners = prune_rule.owners(facts)
        wanted = Wanted(owners[0].namespace, owners[0].name, facts.key) if owners else None
        return decision, wanted

    async def _gather(self, facts: PruneFacts, asked_at: float) -> tuple[PruneFacts, Decision]:
        steps = (self._read_version, self._read_kind, self._read_owners)
        reads = [partial(step, asked_at) for step in steps]
        return await guard_facts.gather(facts, reads, prune_rule.judge)

    async def _read_version(self, asked_at: float, facts: PruneFacts) -> PruneFacts:
        written_in = facts.written.api_version
        if written_in == ERASED:
            return replace(facts, is_version_served=False)
        group, version, _ = Kind.of(written_in, "")
        resources = await self._resources(group, version, asked_at)
        return replace(facts, is_version_served=facts.target.api.resource in resources)

    async def _read_kind(self, asked_at: float, facts: PruneFacts) -> PruneFacts:
        api = facts.target.api
        resources = await self._resources(api.group, api.version, asked_at)
        if api.resource not in resources:
            raise UnreadableError("discovery does not list its kind")
        return replace(facts, kind=resources[api.resource])

    async def _read_owners(self, asked_at: float, facts: PruneFacts) -> PruneFacts:
        """Get the owner by its name. Look further only if that one does not list the object."""
        owners = self._cluster.owners
        names = facts.written.applications
        if not names:
            return replace(facts, candidates=[])
        found = replace(facts, candidates=await owners.at_home(names[0], asked_at))
        found = await self._read_settings(asked_at, found)
        if any(facts.key in owner.listed for owner in prune_rule.owners(found)):
            return found
        found = replace(facts, candidates=await owners.anywhere(names, asked_at))
        return await self._read_settings(asked_at, found)

    async def _read_settings(self, asked_at: float, facts: PruneFacts) -> PruneFacts:
        settings = {}
        for owner in facts.candidates or ():
            if facts.written.installation_id or owner.renderer is Renderer.KUSTOMIZE:
                read = await self._cluster.owners.settings(owner.settings_namespace, asked_at)
                if read:
                    settings[owner.settings_namespace] = read
        return replace(facts, settings=settings)

    async def _resources(self, group: str, version: str, asked_at: float) -> dict[str, str]:
        read = partial(guard_facts.read_resources, self._cluster.upstream, group, version)
        return await self._discovery.share(f"{group}/{version}", asked_at, read)
