"""A cluster's Argo CD Applications, and its Flux Kustomizations and HelmReleases."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.gitops import applications
from kube_discovery_proxy.gitops.applications import (
    AnyApplication,
    Application,
    HelmRelease,
    Kustomization,
)
from kube_discovery_proxy.gitops.settings import Settings
from kube_discovery_proxy.kube import discovery, lists
from kube_discovery_proxy.kube.client import Upstream, body_of
from kube_discovery_proxy.kube.discovery import UnreadableError
from kube_discovery_proxy.kube.lists import ForbiddenError, GoneError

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
        version = await lists.version_with(upstream, kind.group, kind.resource)
        if not version:
            return Listing()
        listing = Listing(lists.path_of(kind.group, version, kind.resource, namespace))
        expected = True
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
        message = f"Could not list {name}: {error}."
        remedy = "Try again once the apiserver answers."
        return Listing(
            gaps=[Gap(Source.APPLICATIONS, GapCause.FAILED, message, remedy)], complete=False
        )
    except ForbiddenError:
        where = f"in namespace {namespace}" if namespace else "across the cluster"
        message = f"Not allowed to list {name} {where}"
        listing = Listing(complete=False)
        home = upstream.endpoint.namespace
        if home and not namespace:
            listing = await list_type(upstream, kind, take, home, expected=expected)
            message += f", so only namespace {home} was tried"
        remedy = (
            "Grant list and watch on them, or give plan the namespaces that you may read with -n."
        )
        listing.gaps.insert(0, Gap(Source.APPLICATIONS, GapCause.FORBIDDEN, f"{message}.", remedy))
        return listing


class _ConfigMap(msgspec.Struct):
    data: dict[str, str] | None = None


async def read_settings(upstream: Upstream, namespace: str) -> Settings | None:
    """Read the settings of the Argo CD in a namespace. Give None if it has none that we may see."""
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps/argocd-cm"
    answer = await upstream.get(path)
    if answer.status in (403, 404):
        return None
    return Settings.of(discovery.parse(body_of(answer), _ConfigMap).data or {})


async def without_helm(upstream: Upstream, namespaces: Iterable[str]) -> frozenset[str]:
    """Find the namespaces whose argocd-cm shows that Kustomize renders no chart."""
    found = set()
    for namespace in namespaces:
        with suppress(UpstreamError, UnreadableError):
            settings = await read_settings(upstream, namespace)
            if settings and not settings.kustomize_renders_charts:
                found.add(namespace)
    return frozenset(found)
