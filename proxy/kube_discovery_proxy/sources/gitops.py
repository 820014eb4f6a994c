"""A cluster's Argo CD Applications, and its Flux Kustomizations and HelmReleases."""

from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

import msgspec

from kube_discovery_proxy.core import discovery
from kube_discovery_proxy.core.coverage import Gap, Lack, Source
from kube_discovery_proxy.core.discovery import UnreadableError
from kube_discovery_proxy.core.errors import UpstreamError
from kube_discovery_proxy.core.gitops import applications
from kube_discovery_proxy.core.gitops.applications import (
    AnyApplication,
    Application,
    HelmRelease,
    Kustomization,
)
from kube_discovery_proxy.sources import lists
from kube_discovery_proxy.sources.lists import ForbiddenError, GoneError
from kube_discovery_proxy.upstream.client import Upstream, body_of

if TYPE_CHECKING:  # a sidecar has no use for the memory that all of core.plan takes
    from kube_discovery_proxy.core.plan.usage import Usage

# How many more have been read, and how many are known to remain.
Progress = Callable[[int, int], None]
Take = Callable[[list[AnyApplication], int], None]


class ApplicationType(NamedTuple):
    group: str
    resource: str
    shape: type[AnyApplication]


ARGO_CD = ApplicationType("argoproj.io", "applications", Application)
FLUX = (
    ApplicationType("kustomize.toolkit.fluxcd.io", "kustomizations", Kustomization),
    ApplicationType("helm.toolkit.fluxcd.io", "helmreleases", HelmRelease),
)
TYPES = (ARGO_CD, *FLUX)


@dataclass
class Listing:
    """How a list went. `path` is empty if the cluster does not serve the type."""

    path: str = ""
    resource_version: str = ""
    gaps: list[Gap] = field(default_factory=list)
    complete: bool = True


async def list_type(
    upstream: Upstream,
    kind: ApplicationType,
    take: Take,
    namespace: str = "",
    *,
    expected: bool = False,
) -> Listing:
    """One namespace. With none, all of them, or else the one that the proxy is in.

    `expected` says that the group is known to be served, so that a 404 for it is a failure.
    """
    name = f"{kind.resource}.{kind.group}"
    try:
        if not (version := await lists.version_with(upstream, kind.group, kind.resource)):
            return Listing()
        listing, expected = (
            Listing(lists.path_of(kind.group, version, kind.resource, namespace)),
            True,
        )
        async for page in lists.pages(upstream, listing.path):
            listing.resource_version = listing.resource_version or page.metadata.version
            take(
                [applications.decode(item, kind.shape) for item in page.items],
                page.metadata.remaining,
            )
        return listing
    except (GoneError, UpstreamError) as error:
        if isinstance(error, GoneError) and not expected:
            return Listing()
        message, remedy = (
            f"Could not list {name}: {error}.",
            "Try again once the apiserver answers.",
        )
        return Listing(
            gaps=[Gap(Source.APPLICATIONS, Lack.FAILED, message, remedy)], complete=False
        )
    except ForbiddenError:
        where = f"in namespace {namespace}" if namespace else "across the cluster"
        message, listing = f"Not allowed to list {name} {where}", Listing(complete=False)
        if not namespace and (home := upstream.endpoint.namespace):
            listing = await list_type(upstream, kind, take, home, expected=expected)
            message += f", so only namespace {home} was tried"
        remedy = (
            "Grant list and watch on them, or give plan the namespaces that you may read with -n."
        )
        listing.gaps.insert(0, Gap(Source.APPLICATIONS, Lack.FORBIDDEN, f"{message}.", remedy))
        return listing


@dataclass(frozen=True)
class ApplicationReader:
    """Reads every application once, into `usage`."""

    upstream: Upstream
    usage: "Usage"
    progress: Progress = lambda done, remaining: None
    types: Sequence[ApplicationType] = TYPES
    # The groups that the cluster is known to serve.
    served: Container[str] = ()

    async def run(self, namespaces: Sequence[str] = ()) -> None:
        for kind in self.types:
            for namespace in dict.fromkeys(namespaces or [""]):
                listing = await list_type(
                    self.upstream, kind, self._take, namespace, expected=kind.group in self.served
                )
                self.usage.coverage.gaps += listing.gaps
                self.usage.gaps += [gap.message for gap in listing.gaps]
                self.usage.complete &= listing.complete

    def _take(self, items: list[AnyApplication], remaining: int) -> None:
        self.usage.add(items)
        self.progress(len(items), remaining)


class _ConfigMap(msgspec.Struct):
    data: dict[str, str] | None = None


async def without_helm(upstream: Upstream, namespaces: Iterable[str]) -> frozenset[str]:
    """Find the namespaces whose argocd-cm shows that Kustomize renders no chart."""
    found = set()
    for namespace in namespaces:
        with suppress(UpstreamError, UnreadableError):
            path = f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps/argocd-cm"
            data = discovery.parse(body_of(await upstream.get(path)), _ConfigMap).data or {}
            options = (v for key, v in data.items() if key.startswith("kustomize.buildOptions"))
            if not any("--enable-helm" in each for each in options):
                found.add(namespace)
    return frozenset(found)
