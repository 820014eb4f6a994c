"""Reading a CRD and its objects. Whatever fails raises `ApiError`."""

from collections.abc import AsyncIterator
from typing import Any, TypeVar

import msgspec

from kube_discovery_proxy.apis.crds import CRDS, Crd
from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.keywords import MalformedError
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.gitops.written import Written
from kube_discovery_proxy.kube import lists, objects
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.lists import ApiError
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.kube.objects import Json, Ref

T = TypeVar("T")

CRDS_AT_ONCE = 8
# Of metadata alone.
PAGE_SIZE = 250


class _OwnedMetadata(Written):
    resource_version: str = ""
    owner_references: list[dict[str, Any]] | None = None


class Owned(msgspec.Struct):
    """The metadata of an object, with its owners."""

    metadata: _OwnedMetadata

    @classmethod
    def of(cls, item: Json) -> "Owned":
        return msgspec.convert(item, cls)

    @property
    def title(self) -> str:
        return object_name(self.metadata.namespace, self.metadata.name)

    @property
    def owner_kinds(self) -> list[Kind]:
        owners = self.metadata.owner_references or ()
        return [Kind.of(owner.get("apiVersion", ""), owner.get("kind", "")) for owner in owners]


def crd_ref(name: str, subresource: str = "") -> Ref:
    return Ref(CRDS, name=name, subresource=subresource)


async def definition(upstream: Upstream, crd: Crd) -> Definition:
    """Read a CRD again, with its schemas."""
    try:
        return Definition.of(await objects.get(upstream, crd_ref(crd.name)))
    except MalformedError as error:
        raise ApiError(f"the CRD {crd.name} has an unknown shape: {error}") from None


def whole_items(upstream: Upstream, crd: Crd, version: str) -> AsyncIterator[Json]:
    return objects.items(upstream, Ref(crd.api(version)), Json)


def metadata_items(upstream: Upstream, collection: Ref, shape: type[T]) -> AsyncIterator[T]:
    return objects.items(upstream, collection, shape, {"limit": PAGE_SIZE}, lists.METADATA_ONLY)
