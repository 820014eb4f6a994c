"""What a cluster tells of a pull request: which bumps reach it, and what they would delete."""

from collections.abc import Sequence
from contextlib import suppress

from kube_discovery_proxy.apis.crds import CRDS
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.gitops import listing
from kube_discovery_proxy.gitops.destination import ClusterNames, Destination
from kube_discovery_proxy.inventory import hub as hubs
from kube_discovery_proxy.inventory.bumps import Bump
from kube_discovery_proxy.inventory.hub import Hub
from kube_discovery_proxy.kube import lists, objects
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.lists import ApiError
from kube_discovery_proxy.kube.objects import Ref
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.rendering.documents import Manifest
from kube_discovery_proxy.rendering.repository.deployments import Cluster

_APIS = {
    "CustomResourceDefinition": CRDS,
    "Namespace": Api("", "v1", "namespaces"),
    "PersistentVolumeClaim": Api("", "v1", "persistentvolumeclaims"),
}


async def reaching(upstream: Upstream, hub: Hub | None, bumps: Sequence[Bump]) -> list[Bump]:
    """Leave out each bump that is known to be for another cluster."""
    clusters = {bump.deployment.cluster for bump in bumps}
    folder = await _bootstrapped_from(upstream) if any(c.folder for c in clusters) else ""
    names = await _names(upstream, hub) if any(c.server or c.name for c in clusters) else None

    def reaches(cluster: Cluster) -> bool:
        is_by_argo_cd = cluster.name or "://" in cluster.server
        if names and is_by_argo_cd and cluster.name != (upstream.endpoint.context or None):
            destination = Destination(cluster.server, "" if cluster.server else cluster.name)
            if names.holds(destination) is False:
                return False
        return cluster.may_be(Cluster(folder))

    return [bump for bump in bumps if reaches(bump.deployment.cluster)]


async def _names(upstream: Upstream, hub: Hub | None) -> ClusterNames | None:
    """Ask an Argo CD what it calls this cluster. With none, it may go by any name."""
    if not hub and await _version_of(upstream, listing.ARGO_CD):
        hub = await hubs.read(upstream)
    return hub.names_of(upstream) if hub else None


async def _bootstrapped_from(upstream: Upstream) -> str:
    kind = listing.FLUX[0]
    with suppress(ApiError):
        if version := await _version_of(upstream, kind):
            ref = Ref(Api(kind.group, version, kind.resource), "flux-system", "flux-system")
            return Cursor(await objects.get(upstream, ref))["spec.path"].text.strip("./")
    return ""


async def _version_of(upstream: Upstream, kind: listing.ApplicationType) -> str:
    with suppress(ApiError, UpstreamError):
        return await lists.version_with(upstream, kind.group, kind.resource) or ""
    return ""


async def live_metadata(upstream: Upstream, item: Manifest) -> Cursor | None:
    """Read the metadata of a CRD, a Namespace or a claim, or give None if it is not there."""
    is_claim = item.kind.kind == "PersistentVolumeClaim"
    if is_claim and not item.namespace:
        return Cursor(None)
    ref = Ref(_APIS[item.kind.kind], item.namespace if is_claim else "", item.name)
    try:
        live = await objects.get_if_there(upstream, ref)
    except ApiError:
        return Cursor(None)
    return Cursor(live)["metadata"] if live else None
