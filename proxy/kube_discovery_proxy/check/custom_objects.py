"""Which versions of a CRD are to be left, and the reading of its objects."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.check import uses
from kube_discovery_proxy.check.findings import Finding, Problem
from kube_discovery_proxy.kube import lists
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.policy.verdicts import PolicyView

CRDS_AT_ONCE = 8
# Of metadata alone.
PAGE_SIZE = 250
# How many objects of one finding are named. The rest are counted.
MAX_NAMED = 100


class _OwnedMetadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    managed_fields: list[dict[str, Any]] | None = None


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
    return found if found and found.status in (Problem.REMOVED, Problem.DEPRECATED) else None


def lasting(view: PolicyView, crd: Crd) -> list[str]:
    """List the versions that an object's metadata may go on naming."""
    return [v for v in crd.served if v == crd.storage or not ending(view, crd, v)]


async def items(upstream: Upstream, crd: Crd, version: str) -> AsyncIterator[Owned]:
    path = lists.path_of(*crd.api(version))
    async for page in lists.pages(upstream, path, {"limit": PAGE_SIZE}, lists.METADATA_ONLY):
        for item in page.items:
            yield msgspec.json.decode(item, type=Owned)
