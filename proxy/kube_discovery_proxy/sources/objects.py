"""Reading all objects of one resource for `plan`, which goes on without what it cannot read."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

from kube_discovery_proxy.core.coverage import Coverage, Gap, Lack, Source
from kube_discovery_proxy.core.errors import UpstreamError
from kube_discovery_proxy.core.gitops import cluster_secret
from kube_discovery_proxy.core.gitops.cluster_secret import Secret
from kube_discovery_proxy.core.gitops.destination import ClusterNames, Destination
from kube_discovery_proxy.core.plan import callers
from kube_discovery_proxy.core.plan.crds import Crd
from kube_discovery_proxy.core.plan.usage import Usage
from kube_discovery_proxy.core.policy.verdicts import Judge
from kube_discovery_proxy.core.text import clip
from kube_discovery_proxy.sources import lists
from kube_discovery_proxy.sources.lists import ForbiddenError, GoneError
from kube_discovery_proxy.upstream.client import Upstream

T = TypeVar("T")


class Listed(NamedTuple):
    group: str
    version: str
    resource: str
    source: Source
    # Why it is read, as the end of a sentence.
    purpose: str
    query: Mapping[str, object] = {}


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
_REQUEST_COUNTS = Listed(
    "apiserver.openshift.io",
    "v1",
    "apirequestcounts",
    Source.REQUEST_COUNTS,
    "which name other callers",
)


async def read(
    upstream: Upstream,
    listed: Listed,
    shape: type[T],
    coverage: Coverage,
    namespaces: Sequence[str] = (),
) -> AsyncIterator[T]:
    """In these namespaces, or else in all. What could not be read is added to `coverage`."""
    for namespace in dict.fromkeys(namespaces or [""]):
        what = listed.resource + (f" in namespace {namespace}" if namespace else "")
        miss = partial(coverage.miss, listed.source)
        try:
            path = lists.path_of(listed.group, listed.version, listed.resource, namespace)
            async for page in lists.pages(upstream, path, listed.query):
                for item in page.items:
                    try:
                        yield msgspec.json.decode(item, type=shape)
                    except msgspec.ValidationError:
                        name = lists.metadata_of(item).name
                        message = f"One of the {what} has an unknown shape."
                        miss(Lack.DAMAGED, message, f"Look at {clip(name) or 'them'} with kubectl.")
        except ForbiddenError:
            message = f"Not allowed to list {what}, {listed.purpose}."
            miss(Lack.FORBIDDEN, message, f"Grant list on {listed.resource}.")
        except (GoneError, UpstreamError) as error:
            message = f"Could not list {what}, {listed.purpose}: {error}."
            miss(Lack.FAILED, message, "Plan again once the apiserver answers.")


async def check_namespaces(
    upstream: Upstream, namespaces: Sequence[str], source: Source, coverage: Coverage
) -> None:
    """A list in a namespace that does not exist is empty, and would pass for an all-clear."""
    for name in namespaces:
        with suppress(UpstreamError):  # the lists then fail too, and are gaps of their own
            if (await upstream.get(f"/api/v1/namespaces/{quote(name, safe='')}")).status == 404:
                message = f"There is no namespace {clip(name)}."
                coverage.miss(source, Lack.EMPTY, message, "Check --namespace.")


async def read_crds(upstream: Upstream, usage: Usage) -> None:
    usage.crds = [crd async for crd in read(upstream, _CRDS, Crd, usage.coverage)]
    usage.coverage.count(Source.CRDS, len(usage.crds))


async def read_request_counts(upstream: Upstream, usage: Usage, judge: Judge) -> None:
    if _REQUEST_COUNTS.group in judge.catalog:
        async for item in read(upstream, _REQUEST_COUNTS, callers.ApiRequestCount, usage.coverage):
            usage.request_counts += callers.request_counts(judge, item)


async def read_names(hub: Upstream, usage: Usage, context: str) -> None:
    """Learn from the hub's cluster Secrets what it calls the cluster at `usage.url`."""
    found, gaps = await _destinations(hub)
    # `argocd cluster add` names a cluster after its context, and may reach it at another address.
    servers = (usage.url, *(each.server for each in found if each.name == context))
    usage.names = ClusterNames(servers) if gaps else ClusterNames(servers).resolve(found)
    usage.coverage.gaps += gaps


async def read_own_names(upstream: Upstream, usage: Usage) -> None:
    """The same for the hub itself. Without them, only a destination by name becomes a gap."""
    found, gaps = await _destinations(upstream)
    if not gaps:
        usage.names = usage.cluster.resolve(found)


async def _destinations(hub: Upstream) -> tuple[list[Destination], list[Gap]]:
    for namespace in ("", hub.endpoint.namespace or cluster_secret.DEFAULT_NAMESPACE):
        tried = Coverage()
        found = [
            s.destination async for s in read(hub, _CLUSTER_SECRETS, Secret, tried, [namespace])
        ]
        if not tried.gaps:
            break
    return found, tried.gaps
