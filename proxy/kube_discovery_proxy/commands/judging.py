"""How `plan` judges one cluster, and several at a time."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kube_discovery_proxy.commands import base, cluster
from kube_discovery_proxy.commands.common import Flags
from kube_discovery_proxy.commands.reaching import Connections, Member
from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Note
from kube_discovery_proxy.findings.fleet import Judged
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.gitops.destination import ClusterNames
from kube_discovery_proxy.inventory import bumps as bump_list
from kube_discovery_proxy.inventory import cluster as clusters
from kube_discovery_proxy.inventory.bumps import Bump
from kube_discovery_proxy.inventory.cluster import Inventory, Scope
from kube_discovery_proxy.inventory.hub import Hub
from kube_discovery_proxy.inventory.progress import Progress, unseen
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.output.remedies import Invocation
from kube_discovery_proxy.output.screen import progress
from kube_discovery_proxy.plan import bumps, owners, planning
from kube_discovery_proxy.policy import Policy, catalog
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.rendering.renderer import Renderer
from kube_discovery_proxy.scan.bumps.judging import Review
from kube_discovery_proxy.system.workers import for_each
from kube_discovery_proxy.text import sentence, some

CLUSTERS_AT_ONCE = 8
# More wait for their first answer, so that one which is down takes no other's turn.
CONTACTS_AT_ONCE = 64
# For a cluster's first answer, and for all of it.
CONTACT_SECONDS = 20
CLUSTER_SECONDS = 600


class Planned(NamedTuple):
    judged: Judged
    # Neither is set for a cluster that was not reached.
    view: PolicyView | None = None
    invocation: Invocation | None = None
    # How many Applications of its Argo CD are for other clusters.
    elsewhere: int = 0


@dataclass(frozen=True)
class Planner:
    flags: Flags
    policy: Policy
    asker: planning.Asker
    renderer: Renderer
    review: Review | None
    # The bumps that have reached a cluster so far.
    _reached: set[Bump] = field(default_factory=set)

    async def read(
        self, upstream: Upstream, hub: Hub | None, shown: Progress
    ) -> tuple[Inventory, list[Bump]]:
        policy = self.policy
        own = []
        if self.review:
            own = await bumps.reaching(upstream, hub, self.review.touched)
            policy = base.asking_about(policy, own)
        scope = Scope(
            uses.may_be_found, self.flags["namespace"], self.renderer, self.flags["charts"]
        )
        return await clusters.read(upstream, hub, policy, scope, shown), own

    async def one(
        self, upstream: Upstream, hub: Hub | None, member: Member | None = None
    ) -> Planned:
        """Judge a cluster by itself, or as a member of a fleet."""
        endpoint = upstream.endpoint
        inventory, own = await self.read(upstream, hub, unseen if member else progress)
        inventory = planning.as_the_proxy_sees(inventory)
        result = await planning.make(inventory, self.asker)
        result = Result.merge(result, Result.of("new_crds", await self._of_bumps(upstream, own)))
        self._reached.update(own)

        name = member.name if member else endpoint.context or endpoint.url
        places_all = bool(member or self.flags["project"] or self.flags["output"] == "html")
        result = owners.attributed(inventory, result, name, places_all=places_all)
        hub_context = hub.upstream.endpoint.context if hub and hub.upstream is not upstream else ""
        flags = {**self.flags, "hub_context": hub_context or None}
        applications = inventory.applications
        projects = frozenset(applications.projects.values())
        return Planned(
            Judged(name, endpoint.url, result, projects, str(inventory.view.server)),
            # A fleet's catalogs would take much memory.
            replace(inventory.view, catalog={}) if member else inventory.view,
            cluster.invocation_of(flags, endpoint, self.policy),
            0 if hub_context else applications.remote + applications.named,
        )

    async def several(
        self, connections: Connections, hub: Hub | None, members: Sequence[Member]
    ) -> list[Planned]:
        turns = asyncio.Semaphore(CLUSTERS_AT_ONCE)
        done: dict[str, Planned] = {}

        async def judge(member: Member) -> None:
            own = Connections(connections.flags)
            try:
                async with own.stack:
                    upstream = (
                        hub.upstream if hub and member.is_hub else await _contact(own, member)
                    )
                    async with turns, asyncio.timeout(CLUSTER_SECONDS):
                        done[member.name] = await self.one(upstream, hub, member)
            except UserError as error:
                done[member.name] = _not_judged(member, hub, str(error))
            except TimeoutError:
                why = f"it took over {CLUSTER_SECONDS} s; plan it alone, with its --context"
                done[member.name] = _not_judged(member, hub, why)
            advance(1, len(members) - len(done))

        with progress("Judging clusters") as advance:
            advance(0, len(members))
            await for_each(members, judge, CONTACTS_AT_ONCE)
        return [done[member.name] for member in members]

    def of_the_repository(self) -> Result:
        """Give what the files alone tell, once the clusters have been judged."""
        if not self.review:
            return Result()
        unseen_here = [d.evidence() for d in self.review.deletions if d.bump not in self._reached]
        if others := [bump for bump in self.review.bumps if bump not in self._reached]:
            title = bump_list.title_of(others)
            unseen_here.append(
                Note(f"No cluster that was judged gets {title}, so only its files were judged.")
            )
        return Result.merge(self.review.without_deletions, Result.of("new_crds", unseen_here))

    async def _of_bumps(self, upstream: Upstream, own: list[Bump]) -> list[Evidence]:
        evidence = []
        for deletion in self.review.deletions if self.review else ():
            live = (
                await bumps.live_metadata(upstream, deletion.item) if deletion.bump in own else None
            )
            if live is not None and deletion.deleters(live):
                evidence.append(deletion.evidence(live))
        if names := bump_list.conflicts(own):
            message = f"Several bumps may reach this cluster, and differ in {some(names, 3)}."
            remedy = "Make one pull request for each."
            evidence.append(Gap(Source.CRDS, GapCause.PARTIAL, message, remedy))
        return evidence


async def _contact(connections: Connections, member: Member) -> Upstream:
    """Try each way to a cluster, until it answers. If none works, raise the first one's error."""
    errors = []
    for way in member.ways:
        try:
            upstream = await connections.open(way())
            async with asyncio.timeout(CONTACT_SECONDS):
                await catalog.read_release(upstream)
                # /version is open to anyone, so it does not show that the login works.
                if (await upstream.get("/api")).status in (401, 403):
                    raise UserError(
                        "it refuses the login; renew that, or grant it the right to read"
                    )
            return upstream
        except UserError as error:
            errors.append(error)
        except TimeoutError:
            errors.append(
                UserError(f"it did not answer in {CONTACT_SECONDS} s; try again once it does")
            )
    raise errors[0] if errors else UserError("no context has its server; add one to the kubeconfig")


def _not_judged(member: Member, hub: Hub | None, why: str) -> Planned:
    cause, _, remedy = why.rpartition("; ")
    message = f"It was not judged: {cause or why}."
    remedy = sentence(remedy) if cause else "Plan again once it answers."
    gap = Gap(Source.DISCOVERY, GapCause.FAILED, message, remedy)
    return Planned(
        Judged(member.name, member.server, Result(gaps=(gap,)), projects_on(member, hub))
    )


def projects_on(member: Member, hub: Hub | None) -> frozenset[str]:
    """Name the projects that have an Application on a cluster, by what its hub has."""
    if not (hub and hub.held):
        return frozenset()
    remote = hub.resolve(ClusterNames((member.server,), frozenset({member.name})))
    names = hub.names_of(hub.upstream) if member.is_hub else remote
    held = hub.held.by_destination.items()
    own = (destined for destination, destined in held if names.holds(destination) is not False)
    return frozenset(item.spec.project for destined in own for item in destined.items)
