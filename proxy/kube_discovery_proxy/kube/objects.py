"""The commands' one way to list, get and write objects. Whatever fails raises `ApiError`."""

import asyncio
import random
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube import lists
from kube_discovery_proxy.kube.client import (
    MAX_RETRIES,
    READ_SECONDS,
    Answer,
    Upstream,
    own_headers,
    retry_after,
)
from kube_discovery_proxy.kube.lists import ApiError, ForbiddenError
from kube_discovery_proxy.kube.status import error_in

T = TypeVar("T")
R = TypeVar("R")
Json = dict[str, Any]

DRY_RUN = "?dryRun=All"
# For an object that somebody else keeps writing.
MAX_CONFLICTS = 30

_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch"}
_ADMISSION = re.compile(r'webhook "[^"]*"|ValidatingAdmissionPolicy \S+')


class Ref(NamedTuple):
    """Where an object is. With no name, it is the collection."""

    api: Api
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    @property
    def path(self) -> str:
        steps = (quote(step, safe="") for step in (self.name, self.subresource) if step)
        return "/".join([lists.path_of(*self.api, self.namespace), *steps])


async def items(
    upstream: Upstream,
    collection: Ref,
    shape: type[T],
    query: Mapping[str, object] = {},
    accept: str = "application/json",
) -> AsyncIterator[T]:
    """List a collection, a page at a time."""
    try:
        async for page in lists.pages(upstream, collection.path, query, accept):
            for item in page.items:
                yield msgspec.json.decode(item, type=shape)
    except ForbiddenError:
        raise _forbidden("list", collection) from None
    except (UpstreamError, msgspec.ValidationError) as error:
        raise ApiError(str(error)) from None


async def get(upstream: Upstream, ref: Ref) -> Json:
    return await _call(upstream, "GET", ref)


async def get_if_there(upstream: Upstream, ref: Ref) -> Json | None:
    try:
        return await get(upstream, ref)
    except ApiError as error:
        if error.status != 404:
            raise
    return None


async def create(upstream: Upstream, collection: Ref, item: Json, *, dry_run: bool) -> Json:
    return await _call(upstream, "POST", collection, item, dry_run=dry_run)


async def replace(upstream: Upstream, ref: Ref, item: Json, *, dry_run: bool) -> Json:
    return await _call(upstream, "PUT", ref, item, dry_run=dry_run)


async def patch(upstream: Upstream, ref: Ref, change: Json, *, dry_run: bool) -> Json:
    """Send a merge patch. With a resourceVersion in it, it fails if the object has changed."""
    return await _call(upstream, "PATCH", ref, change, dry_run=dry_run)


async def update(
    upstream: Upstream, ref: Ref, current: Json, write: Callable[[Json], Awaitable[R]]
) -> R:
    """Write an object by `write`. After a conflict, read it again and write anew."""
    for conflicts in range(1, MAX_CONFLICTS):
        try:
            return await write(current)
        except ApiError as error:
            if error.status != 409:
                raise
        await asyncio.sleep(random.uniform(0, 0.02 * conflicts))
        current = await get(upstream, ref)
    return await write(current)


async def _call(
    upstream: Upstream, method: str, ref: Ref, body: Json | None = None, *, dry_run: bool = False
) -> Json:
    answer = await _send(upstream, method, ref.path + (DRY_RUN if dry_run else ""), body)
    if answer.status < 300:
        document: Json = msgspec.json.decode(answer.body)
        return document
    said = error_in(answer.body)
    if admission := _ADMISSION.search(said):
        raise ApiError(f"the {admission[0]} stops it; let it pass, and run this again", 0, said)
    if answer.status == 403:
        raise _forbidden(_VERBS[method], ref)
    if answer.status in (400, 413, 422):
        raise ApiError("the apiserver refuses it as invalid; repair it first", answer.status, said)
    raise ApiError(f"the apiserver answered {answer.status}; run this again", answer.status, said)


async def _send(upstream: Upstream, method: str, target: str, body: Json | None) -> Answer:
    """Send a request again only after a 429, with which the apiserver says that it did nothing."""
    headers = own_headers()
    content = b""
    if body is not None:
        content = msgspec.json.encode(body)
        is_patch = method == "PATCH"
        headers["Content-Type"] = "application/merge-patch+json" if is_patch else "application/json"
        headers["Content-Length"] = str(len(content))
    for _ in range(MAX_RETRIES):
        try:
            async with asyncio.timeout(READ_SECONDS):
                answer = await upstream.read(
                    target, headers, as_proxy=True, method=method, content=content
                )
        except (UpstreamError, TimeoutError) as error:
            cause = str(error) or "the apiserver did not answer"
            raise ApiError(f"{cause}; run this again") from None
        if answer.status != 429:
            break
        await asyncio.sleep(retry_after(answer) or 1)
    return answer


def _forbidden(verb: str, ref: Ref) -> ForbiddenError:
    resource = f"{ref.api.resource}/{ref.subresource}" if ref.subresource else ref.api.resource
    where = f" in the API group {ref.api.group}" if ref.api.group else ""
    return ForbiddenError(f"not allowed; grant {verb} on {resource}{where}")
