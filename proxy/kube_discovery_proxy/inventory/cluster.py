"""What is read of a cluster before anything is judged. `plan` and `migrate` both start from it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from urllib.parse import quote

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.release import target_for
from kube_discovery_proxy.check import reading
from kube_discovery_proxy.check.invocation import Invocation
from kube_discovery_proxy.check.reading import Listed
from kube_discovery_proxy.coverage import Coverage, GapCause, Source
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.gitops import cluster_secret, listing
from kube_discovery_proxy.gitops.applications import AnyApplication
from kube_discovery_proxy.gitops.cluster_secret import Secret
from kube_discovery_proxy.gitops.destination import ClusterNames, Destination
from kube_discovery_proxy.inventory import helm_releases
from kube_discovery_proxy.inventory.applications import Applications
from kube_discovery_proxy.inventory.helm_releases import HelmHistory
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.policy import Policy, catalog
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.text import clip

# It names a piece of work, and gives a function that takes how many more are done and remain.
Progress = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]

_CRDS = Listed(
    "apiextensions.k8s.io",
    "v1",
    "customresourcedefinitions",
    Source.CRDS,
    "which mark deprecated and stored versions",
    {"limit": 20},
)
_CLUSTER_SECRETS = Listed(
    "",
    "v1",
    "secrets",
    Source.CLUSTER_SECRETS,
    "which give the hub's names for its clusters",
    {"labelSelector": cluster_secret.SELECTOR},
)


@dataclass
class Inventory:
    upstream: Upstream
    # The cluster that holds Argo CD's Applications. It is usually the same.
    hub: Upstream
    view: PolicyView
    applications: Applications
    invocation: Invocation = field(default_factory=Invocation)
    progress: Progress = lambda what: nullcontext(lambda done, remaining: None)
    coverage: Coverage = field(default_factory=Coverage)
    crds: list[Crd] = field(default_factory=list)
    releases: dict[tuple[str, str], HelmHistory] = field(default_factory=dict)
    # Every group that a Helm release names.
    release_groups: set[str] = field(default_factory=set)

    @cached_property
    def deprecated(self) -> set[Kind]:
        """The kinds that their CRDs mark as deprecated."""
        return {c.kind(v.name) for c in self.crds for v in c.spec.versions if v.deprecated}

    @property
    def expects_removal(self) -> bool:
        """Whether a vendor's removal is asked about, so that what names its version matters."""
        return bool(self.view.policy.upgrade or self.view.policy.removals)

    @property
    def groups(self) -> set[str]:
        """Every group that an application or a Helm release names."""
        return self.release_groups | {kind.group for kind in self.applications.kinds}


async def read(
    upstream: Upstream,
    hub: Upstream,
    policy: Policy,
    invocation: Invocation,
    progress: Progress,
) -> Inventory:
    """Read discovery, CRDs, applications and Helm releases."""
    coverage, names = Coverage(), ClusterNames.local(upstream.endpoint.url)
    if hub is not upstream:
        found = await _destinations(hub, coverage)
        # `argocd cluster add` names a cluster after its context, and may use another address.
        named = (each.server for each in found if each.name == upstream.endpoint.context)
        names = ClusterNames((upstream.endpoint.url, *named))
        names = names if coverage.gaps else names.resolve(found)

    server = await catalog.read_release(upstream)
    policy = policy.for_cluster(names.in_rules)
    # A question about a vendor's release is not also one about the next release of Kubernetes.
    target = target_for(server, policy.target_version or (server if policy.upgrade else None))
    view = PolicyView(policy, server=server, target=target)
    view = replace(view, catalog=await catalog.read_catalog(upstream, view, everything=True))
    if hub is upstream and listing.ARGO_CD.group in view.catalog:
        # Without the Secrets, only a destination by name becomes a gap.
        found = await _destinations(hub, tried := Coverage())
        names = names if tried.gaps else names.resolve(found)

    applications = Applications(names, charted=[] if invocation.reads_charts else None)
    inventory = Inventory(upstream, hub, view, applications, invocation, progress, coverage)
    inventory.crds = [crd async for crd in reading.read(upstream, _CRDS, Crd, coverage)]
    coverage.count(Source.CRDS, len(inventory.crds))
    strictest = view.at_its_strictest()

    @cache
    def is_wanted(kind: Kind) -> bool:
        inventory.release_groups.add(kind.group)
        return bool(uses.finding(strictest, kind, inventory.deprecated)) or uses.is_orphan(
            view, kind
        )

    applications.detailed = is_wanted
    here = invocation.namespaces if hub is upstream else ()
    await _check_namespaces(inventory, Source.HELM_RELEASES if here else Source.APPLICATIONS)
    await _read_applications(inventory, here)
    stored_in = [namespace for namespace, _ in applications.stand_ins.values()]
    inventory.releases = await helm_releases.read(
        upstream, here and [*here, *stored_in], is_wanted, coverage
    )
    return inventory


async def _read_applications(inventory: Inventory, here: Sequence[str]) -> None:
    applications, coverage, hub = inventory.applications, inventory.coverage, inventory.hub
    has_hub = hub is not inventory.upstream
    with inventory.progress("Reading applications") as advance:

        def take(items: list[AnyApplication], remaining: int) -> None:
            applications.add(items)
            advance(len(items), remaining)

        for kind in listing.TYPES:
            is_argo_cd = kind is listing.ARGO_CD
            holder = hub if is_argo_cd else inventory.upstream
            expected = kind.group in inventory.view.catalog or (has_hub and is_argo_cd)
            namespaces = inventory.invocation.namespaces if is_argo_cd else here
            for namespace in dict.fromkeys(namespaces or [""]):
                listed = await listing.list_type(holder, kind, take, namespace, expected=expected)
                coverage.gaps += listed.gaps
                applications.complete &= listed.complete
            if has_hub and is_argo_cd and not (applications.cluster.names or applications.read):
                url = inventory.upstream.endpoint.url
                message = f"Nothing that was read on the hub names this cluster, {url}."
                remedy = "Check --hub-context, or name this context as the hub names the cluster."
                coverage.miss(Source.CLUSTER_SECRETS, GapCause.EMPTY, message, remedy)
    coverage.count(Source.APPLICATIONS, applications.read)


async def _check_namespaces(inventory: Inventory, source: Source) -> None:
    """Report each namespace that does not exist, whose empty lists would pass for an all-clear."""
    for name in inventory.invocation.namespaces:
        with suppress(UpstreamError):  # the lists then fail too, and are gaps of their own
            answer = await inventory.hub.get(f"/api/v1/namespaces/{quote(name, safe='')}")
            if answer.status == 404:
                message = f"There is no namespace {clip(name)}."
                inventory.coverage.miss(source, GapCause.EMPTY, message, "Check --namespace.")


async def _destinations(hub: Upstream, coverage: Coverage) -> list[Destination]:
    """Read what the cluster Secrets call each cluster."""
    for namespace in ("", hub.endpoint.namespace or cluster_secret.DEFAULT_NAMESPACE):
        secrets = reading.read(hub, _CLUSTER_SECRETS, Secret, tried := Coverage(), [namespace])
        found = [secret.destination async for secret in secrets]
        if not tried.gaps:
            break
    coverage.gaps += tried.gaps
    return found
