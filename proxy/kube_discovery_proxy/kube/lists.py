"""Listing objects a page at a time, and watching them from there."""

from collections.abc import AsyncIterator, Mapping
from typing import Generic, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from kube_discovery_proxy.kube import discovery
from kube_discovery_proxy.kube.client import Reader, Upstream, body_of
from kube_discovery_proxy.kube.discovery import UnreadableError, group_path
from kube_discovery_proxy.kube.metadata import Metadata

T = TypeVar("T")

# etcd holds an object to 1.5 MiB, so a page can never pass the limit below.
PAGE_SIZE = 50
MAX_PAGE_BYTES = 96 << 20
MAX_RESTARTS = 3
ONE_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


class ApiError(Exception):
    """The apiserver did not do what was asked. The text can end a sentence."""

    def __init__(self, message: str, status: int = 0, said: str = "") -> None:
        super().__init__(message)
        self.status = status
        # The apiserver's own words, which can quote the object.
        self.said = said

    @property
    def is_refusal(self) -> bool:
        """Whether validation or admission has refused what was sent."""
        return self.status in (400, 413, 422) or (not self.status and bool(self.said))

    @property
    def is_object_gone(self) -> bool:
        """Whether it is a 404 for the object, and not for a version that is no longer served."""
        return self.status == 404 and self.said.endswith('" not found')


class ForbiddenError(ApiError):
    def __init__(self, message: str = "the apiserver forbids it") -> None:
        super().__init__(message, 403)


class GoneError(ApiError):
    """The resource is not served, or the apiserver no longer remembers where a watch stood."""

    def __init__(self) -> None:
        super().__init__("the apiserver does not have it", 404)


class _ListMetadata(
    msgspec.Struct,
    rename={"next": "continue", "remaining": "remainingItemCount", "version": "resourceVersion"},
):
    next: str = ""
    remaining: int = 0
    version: str = ""


class Page(msgspec.Struct, Generic[T]):
    metadata: _ListMetadata
    items: list[T]


class _Listed(msgspec.Struct):
    metadata: _ListMetadata
    # An empty list of metadata has null here.
    items: list[msgspec.Raw] | None


class _Expired(msgspec.Struct):
    metadata: _ListMetadata = msgspec.field(default_factory=_ListMetadata)


class _Object(msgspec.Struct):
    metadata: Metadata = msgspec.field(default_factory=Metadata)


def metadata_of(item: msgspec.Raw) -> Metadata:
    metadata: Metadata = discovery.parse(item, _Object).metadata
    return metadata


def path_of(group: str, version: str, resource: str, namespace: str = "") -> str:
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{group_path(group)}/{quote(version, safe='')}{scope}/{resource}"


async def version_with(upstream: Upstream, group: str, resource: str) -> str | None:
    """Find the most preferred version with a resource. Without the group, raise `GoneError`."""

    async def read(path: str) -> bytes:
        answer = await upstream.get(path)
        if answer.status in (403, 404):
            raise ForbiddenError if answer.status == 403 else GoneError
        return body_of(answer)

    try:
        for version in discovery.read_groups(await read(group_path(group)), group)[group]:
            path = f"{group_path(group)}/{quote(version, safe='')}"
            if resource in discovery.read_resources(await read(path)):
                return version
    except UnreadableError as error:
        raise upstream.unreadable(group_path(group), error) from None
    return None


async def pages(
    upstream: Reader,
    path: str,
    query: Mapping[str, object] = {},
    accept: str = "application/json",
) -> AsyncIterator[Page[msgspec.Raw]]:
    """List each object once, even if the list outlives its snapshot and must begin again."""
    token = ""
    restarts = 0
    seen = set()
    while True:
        options = {"limit": PAGE_SIZE, **query} | ({"continue": token} if token else {})
        answer = await upstream.get(f"{path}?{urlencode(options)}", accept, MAX_PAGE_BYTES)
        if answer.status == 403:
            raise ForbiddenError
        if answer.status == 404 and not token:
            raise GoneError
        try:
            if answer.status == 410 and token and restarts < MAX_RESTARTS:
                restarts += 1
                # The apiserver may offer a token with which to go on in a newer snapshot.
                token = discovery.parse(answer.body or b"{}", _Expired).metadata.next
                continue
            listed = discovery.parse(body_of(answer), _Listed)
            page = Page(listed.metadata, listed.items or [])
            names = [metadata_of(item) for item in page.items]
        except UnreadableError as error:
            raise upstream.unreadable(path, f"{error}; try again") from None
        keys = [hash((name.namespace, name.name)) for name in names]
        if restarts:
            page.items = [i for i, key in zip(page.items, keys, strict=True) if key not in seen]
        seen.update(keys)
        token = page.metadata.next
        yield page
        if not token:
            return
