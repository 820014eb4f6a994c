"""The cluster that holds Argo CD's Applications, and its names for the clusters that it manages."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.coverage import Coverage, Gap, Source
from kube_discovery_proxy.gitops import cluster_secret, listing
from kube_discovery_proxy.gitops.applications import AnyApplication, Application
from kube_discovery_proxy.gitops.cluster_secret import Secret
from kube_discovery_proxy.gitops.destination import ClusterNames, Destination
from kube_discovery_proxy.inventory import holders, listed
from kube_discovery_proxy.inventory.listed import Listed
from kube_discovery_proxy.inventory.progress import Progress
from kube_discovery_proxy.kube.client import Upstream

_CLUSTER_SECRETS = Listed(
    Api("", "v1", "secrets"),
    Source.CLUSTER_SECRETS,
    "which give the hub's names for its clusters",
    {"labelSelector": cluster_secret.SELECTOR},
)


@dataclass
class Destined:
    """The Applications of one destination."""

    items: list[Application] = field(default_factory=list)
    # Those among them that have other applications as their objects.
    parents: list[Application] = field(default_factory=list)


@dataclass(frozen=True)
class Held:
    """All Applications of a hub, read once for a whole fleet."""

    by_destination: Mapping[Destination, Destined]
    gaps: tuple[Gap, ...]
    is_complete: bool
    # The namespaces whose argocd-cm shows that Kustomize renders no chart.
    without_helm: frozenset[str]


@dataclass(frozen=True)
class Hub:
    upstream: Upstream
    # Its cluster Secrets, and why they could not all be read.
    secrets: tuple[Secret, ...]
    gaps: tuple[Gap, ...]
    held: Held | None = None

    @cached_property
    def destinations(self) -> list[Destination]:
        return [secret.destination for secret in self.secrets]

    def names_of(self, upstream: Upstream) -> ClusterNames:
        remote = upstream.endpoint
        if upstream is self.upstream:
            return self.resolve(ClusterNames.local(remote.url))
        # `argocd cluster add` names a cluster after its context, and may use another address.
        aliases = (known.server for known in self.destinations if known.name == remote.context)
        return self.resolve(ClusterNames((remote.url, *aliases)))

    def resolve(self, names: ClusterNames) -> ClusterNames:
        return names if self.gaps else names.resolve(self.destinations)


async def read(upstream: Upstream) -> Hub:
    """Read the cluster Secrets of all namespaces, or else those of Argo CD's own."""
    for namespace in ("", upstream.endpoint.namespace or cluster_secret.DEFAULT_NAMESPACE):
        coverage = Coverage()
        found = listed.read(upstream, _CLUSTER_SECRETS, Secret, coverage, [namespace])
        secrets = [secret async for secret in found]
        if not coverage.gaps:
            break
    return Hub(upstream, tuple(secrets), tuple(coverage.gaps))


async def with_applications(hub: Hub, namespaces: Sequence[str], progress: Progress) -> Hub:
    found = defaultdict[Destination, Destined](Destined)
    settings = set()

    def take(items: list[AnyApplication], remaining: int) -> None:
        for item in (item for item in items if isinstance(item, Application)):
            own = found[item.destination]
            own.items.append(item)
            own.parents += [item] if holders.is_parent(item) else []
            settings.add(item.settings_namespace)
        advance(len(items), remaining)

    with progress("Reading applications") as advance:
        results = [
            await listing.list_type(hub.upstream, listing.ARGO_CD, take, namespace, expected=True)
            for namespace in dict.fromkeys(namespaces or [""])
        ]
    gaps = tuple(gap for result in results for gap in result.gaps)
    plain = await listing.without_helm(hub.upstream, settings)
    return replace(hub, held=Held(dict(found), gaps, all(r.complete for r in results), plain))
