"""Which versions of a CRD are to be left, and the reading of its objects."""

from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any
from urllib.parse import quote

import msgspec

from kube_discovery_proxy.apis.crds import Crd, Definition
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Finding, Problem
from kube_discovery_proxy.gitops.written import Written
from kube_discovery_proxy.kube import discovery, lists
from kube_discovery_proxy.kube.client import Upstream, body_of
from kube_discovery_proxy.kube.discovery import UnreadableError
from kube_discovery_proxy.kube.lists import ForbiddenError, GoneError
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.system.workers import for_each

# What a list of a CRD's objects can raise.
LIST_ERRORS = (ForbiddenError, GoneError, UpstreamError, msgspec.ValidationError)
CRDS_AT_ONCE = 8
# Of metadata alone.
PAGE_SIZE = 250
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class _OwnedMetadata(Written):
    resource_version: str = ""
    owner_references: list[dict[str, Any]] | None = None


class Owned(msgspec.Struct):
    """The metadata of an object, with its owners."""

    metadata: _OwnedMetadata

    @property
    def title(self) -> str:
        return object_name(self.metadata.namespace, self.metadata.name)


def ending(view: PolicyView, crd: Crd, version: str) -> Finding | None:
    """Judge a version of a CRD, if it is known to go."""
    marked = [crd.kind(each.name) for each in crd.spec.versions if each.deprecated]
    found = uses.finding(view.unfiltered, crd.kind(version), marked)
    if not (found and found.status in (Problem.REMOVED, Problem.DEPRECATED)):
        return None
    # A version that the CRD still lists, though unserved, does no harm until the next CRD.
    is_listed = version in [each.name for each in crd.spec.versions]
    if is_listed and not view.is_removed(crd.api(version), crd.spec.names.kind):
        found.status, found.blocks = Problem.DEPRECATED, False
    elif view.policy.upgrade:  # that the release drops it goes without saying
        found.message = ""
    return found


def lasting(view: PolicyView, crd: Crd) -> list[str]:
    """List the versions that an object's metadata may go on naming."""
    return [v for v in crd.served if v == crd.storage or not ending(view, crd, v)]


def may_have_lost_a_version(view: PolicyView, crd: Crd) -> bool:
    """Whether a version is gone or is to go. A CRD that was never changed has dropped none."""
    return crd.metadata.generation > 1 or len(lasting(view, crd)) < len(crd.spec.versions)


async def definition(upstream: Upstream, crd: Crd) -> Definition:
    """Read a CRD again, with its schemas."""
    path = f"{CRDS}/{quote(crd.name, safe='')}"
    try:
        return Definition.of(discovery.parse(body_of(await upstream.get(path))))
    except (UnreadableError, msgspec.ValidationError) as error:
        raise upstream.unreadable(path, error) from None


async def whole_items(upstream: Upstream, crd: Crd, version: str) -> AsyncIterator[dict[str, Any]]:
    async for page in lists.pages(upstream, lists.path_of(*crd.api(version))):
        for item in page.items:
            yield msgspec.json.decode(item)


async def items(upstream: Upstream, api: Api, namespace: str = "") -> AsyncIterator[Owned]:
    path = lists.path_of(*api, namespace)
    async for page in lists.pages(upstream, path, {"limit": PAGE_SIZE}, lists.METADATA_ONLY):
        for item in page.items:
            yield msgspec.json.decode(item, type=Owned)


async def of_each(
    crds: Iterable[Crd], find: Callable[[Crd], AsyncIterator[Evidence]], why: str
) -> list[Evidence]:
    """Gather the evidence on some CRDs, a few at once. One that cannot be read is a gap."""
    found: dict[str, list[Evidence]] = {}

    async def each_crd() -> AsyncIterator[Crd]:
        for crd in crds:
            yield crd

    async def read(crd: Crd) -> None:
        try:
            found[crd.name] = [each async for each in find(crd)]
        except LIST_ERRORS as error:
            cause = GapCause.FORBIDDEN if isinstance(error, ForbiddenError) else GapCause.FAILED
            remedy = "Grant list on them and get on CRDs, or mend what fails."
            found[crd.name] = [
                Gap(Source.CRDS, cause, f"Could not list {crd.name}, {why}.", remedy)
            ]

    await for_each(each_crd(), read, CRDS_AT_ONCE)
    return [each for name in sorted(found) for each in found[name]]
