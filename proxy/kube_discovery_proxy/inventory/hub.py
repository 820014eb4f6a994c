"""The cluster that holds Argo CD's Applications, and its names for the clusters that it manages."""

from dataclasses import dataclass

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.coverage import Coverage, Gap, Source
from kube_discovery_proxy.gitops import cluster_secret
from kube_discovery_proxy.gitops.cluster_secret import Secret
from kube_discovery_proxy.gitops.destination import ClusterNames, Destination
from kube_discovery_proxy.inventory import listed
from kube_discovery_proxy.inventory.listed import Listed
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint

_CLUSTER_SECRETS = Listed(
    Api("", "v1", "secrets"),
    Source.CLUSTER_SECRETS,
    "which give the hub's names for its clusters",
    {"labelSelector": cluster_secret.SELECTOR},
)


@dataclass(frozen=True)
class Hub:
    upstream: Upstream
    # What its cluster Secrets call each cluster, and why they could not all be read.
    destinations: tuple[Destination, ...]
    gaps: tuple[Gap, ...]

    def names_of(self, remote: Endpoint) -> ClusterNames:
        # `argocd cluster add` names a cluster after its context, and may use another address.
        aliases = (known.server for known in self.destinations if known.name == remote.context)
        return self.resolve(ClusterNames((remote.url, *aliases)))

    def resolve(self, names: ClusterNames) -> ClusterNames:
        return names if self.gaps else names.resolve(list(self.destinations))


async def read(upstream: Upstream) -> Hub:
    """Read the cluster Secrets of all namespaces, or else those of Argo CD's own."""
    for namespace in ("", upstream.endpoint.namespace or cluster_secret.DEFAULT_NAMESPACE):
        coverage = Coverage()
        secrets = listed.read(upstream, _CLUSTER_SECRETS, Secret, coverage, [namespace])
        destinations = [secret.destination async for secret in secrets]
        if not coverage.gaps:
            break
    return Hub(upstream, tuple(destinations), tuple(coverage.gaps))
