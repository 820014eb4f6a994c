"""What is read of a cluster before anything is judged. `plan` and `migrate` both start from it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from urllib.parse import quote

from kube_discovery_proxy.apis.crds import CRDS, Crd, deprecated_kinds
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.release import target_for
from kube_discovery_proxy.coverage import Coverage, GapCause, Source
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.gitops import listing
from kube_discovery_proxy.gitops.applications import AnyApplication
from kube_discovery_proxy.gitops.destination import ClusterNames
from kube_discovery_proxy.inventory import helm_releases, listed
from kube_discovery_proxy.inventory import hub as hubs
from kube_discovery_proxy.inventory.applications import Applications, Gathering
from kube_discovery_proxy.inventory.helm_releases import HelmHistory, ReleaseName
from kube_discovery_proxy.inventory.hub import Held, Hub
from kube_discovery_proxy.inventory.progress import Progress
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.policy import Policy, catalog
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.rendering.renderer import Renderer
from kube_discovery_proxy.text import clip

_CRDS = listed.Listed(CRDS, Source.CRDS, "which mark deprecated and stored versions", {"limit": 20})


@dataclass(frozen=True)
class Scope:
    """How much of a cluster is read."""

    # Given the cluster's view and its CRDs, it makes the test for the kinds to read in detail.
    detailed: Callable[[PolicyView, Sequence[Crd]], Callable[[Kind], bool]]
    # With none, all are read.
    namespaces: Sequence[str] = ()
    # With one, the applications that may have charts are kept.
    renderer: Renderer | None = None
    # Whether those are rendered. None means that they are if an API goes.
    renders_charts: bool | None = None


@dataclass(frozen=True)
class Inventory:
    upstream: Upstream
    # The cluster that holds Argo CD's Applications. It is usually the same.
    hub: Upstream
    scope: Scope
    progress: Progress
    view: PolicyView
    crds: Sequence[Crd]
    applications: Applications
    releases: Mapping[ReleaseName, HelmHistory]
    # Every group that an application or a Helm release names.
    groups: frozenset[str]
    coverage: Coverage
    # Set if it is one cluster of a hub's fleet.
    held: Held | None = None

    @cached_property
    def deprecated(self) -> frozenset[Kind]:
        return deprecated_kinds(self.crds)

    @property
    def expects_removal(self) -> bool:
        """Whether a vendor's removal is asked about, so that what names its version matters."""
        return bool(self.view.policy.upgrade or self.view.policy.removals)


async def read(
    upstream: Upstream, hub: Hub | None, policy: Policy, scope: Scope, progress: Progress
) -> Inventory:
    """Read discovery, CRDs, applications and Helm releases. With no hub, it is its own."""
    held = hub.held if hub else None
    is_remote = bool(hub and hub.upstream is not upstream)
    # For a fleet, it is said once that the hub's Secrets were not read.
    coverage = Coverage(gaps=list(hub.gaps) if hub and is_remote and not held else [])
    names = hub.names_of(upstream) if hub else ClusterNames.local(upstream.endpoint.url)
    view = await _view(upstream, policy.for_cluster(names.in_rules))
    if not hub and listing.ARGO_CD.group in view.catalog:
        # Without the Secrets, only a destination by name becomes a gap.
        names = (await hubs.read(upstream)).resolve(names)

    crds = [crd async for crd in listed.read(upstream, _CRDS, Crd, coverage)]
    coverage.count(Source.CRDS, len(crds))
    is_detailed = cache(scope.detailed(view, crds))
    reading = _Reading(upstream, hub if is_remote else None, held, view, scope, coverage)
    await reading.check_namespaces()
    with progress("Reading applications") as advance:
        applications = await reading.applications(names, is_detailed, advance)

    groups = {kind.group for kind in applications.kinds}

    def note_and_test(kind: Kind) -> bool:
        groups.add(kind.group)
        return is_detailed(kind)

    namespaces = list(reading.own_namespaces)
    if namespaces:
        namespaces += (release.namespace for release in applications.stand_ins.values())
    releases = await helm_releases.read(upstream, namespaces, note_and_test, coverage)
    return Inventory(
        upstream=upstream,
        hub=reading.argo_cd,
        scope=scope,
        progress=progress,
        view=view,
        crds=crds,
        applications=applications,
        releases=releases,
        groups=frozenset(groups),
        coverage=coverage,
        held=held,
    )


async def _view(upstream: Upstream, policy: Policy) -> PolicyView:
    server = await catalog.read_release(upstream)
    # A question about a vendor's release is not also one about the next release of Kubernetes.
    target = target_for(server, policy.target_version or (server if policy.upgrade else None))
    view = PolicyView(policy, server=server, target=target)
    return replace(view, catalog=await catalog.read_catalog(upstream, view, everything=True))


@dataclass(frozen=True)
class _Reading:
    upstream: Upstream
    # It is set only if it is another cluster.
    hub: Hub | None
    held: Held | None
    view: PolicyView
    scope: Scope
    coverage: Coverage

    @property
    def argo_cd(self) -> Upstream:
        return self.hub.upstream if self.hub else self.upstream

    @property
    def own_namespaces(self) -> Sequence[str]:
        """The namespaces to read on the cluster itself. With a hub, those given are the hub's."""
        return () if self.hub else self.scope.namespaces

    async def check_namespaces(self) -> None:
        """Report a namespace that is not there, whose empty lists would pass for an all-clear."""
        source = Source.APPLICATIONS if self.hub else Source.HELM_RELEASES
        for name in self.scope.namespaces:
            with suppress(UpstreamError):  # the lists then fail too, and are gaps of their own
                answer = await self.argo_cd.get(f"/api/v1/namespaces/{quote(name, safe='')}")
                if answer.status == 404:
                    message = f"There is no namespace {clip(name)}."
                    self.coverage.miss(source, GapCause.EMPTY, message, "Check --namespace.")

    async def applications(
        self,
        names: ClusterNames,
        is_detailed: Callable[[Kind], bool],
        advance: Callable[[int, int], None],
    ) -> Applications:
        gathering = Gathering(names, is_detailed, keeps_charted=bool(self.scope.renderer))

        def take(items: list[AnyApplication], remaining: int) -> None:
            for item in items:
                gathering.add(item)
            advance(len(items), remaining)

        if self.held:
            is_complete = self._take_held(self.held, names, gathering)
        else:
            namespaces = self.scope.namespaces
            is_complete = await self._list(self.argo_cd, listing.ARGO_CD, namespaces, take)
        if self.hub and not (names.names or gathering.read):
            url = self.upstream.endpoint.url
            message = f"Nothing that was read on the hub names this cluster, {url}."
            remedy = "Check --hub-context, or name this context as the hub names the cluster."
            self.coverage.miss(Source.CLUSTER_SECRETS, GapCause.EMPTY, message, remedy)
        for kind in listing.FLUX:
            is_complete &= await self._list(self.upstream, kind, self.own_namespaces, take)
        self.coverage.count(Source.APPLICATIONS, gathering.read)
        return gathering.result(is_complete=is_complete)

    def _take_held(self, held: Held, names: ClusterNames, gathering: Gathering) -> bool:
        for destination, own in held.by_destination.items():
            if names.holds(destination) is False:
                gathering.add_elsewhere(len(own.items), own.parents)
            else:
                for item in own.items:
                    gathering.add(item)
        self.coverage.gaps += held.gaps
        return held.is_complete

    async def _list(
        self,
        holder: Upstream,
        kind: listing.ApplicationType,
        namespaces: Sequence[str],
        take: listing.Take,
    ) -> bool:
        """List one type of application, and say whether that has given all of them."""
        expected = kind.group in self.view.catalog or holder is not self.upstream
        is_complete = True
        for namespace in dict.fromkeys(namespaces or [""]):
            result = await listing.list_type(holder, kind, take, namespace, expected=expected)
            self.coverage.gaps.extend(result.gaps)
            is_complete &= result.complete
        return is_complete
