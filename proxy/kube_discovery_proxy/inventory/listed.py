"""Reading all objects of one resource, and going on without what cannot be read."""

from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.coverage import Coverage, GapCause
from kube_discovery_proxy.kube import lists, objects
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.lists import ApiError, ForbiddenError
from kube_discovery_proxy.kube.objects import Ref
from kube_discovery_proxy.text import clip

T = TypeVar("T")


class Listed(NamedTuple):
    api: Api
    source: str
    # Why it is read, as the end of a sentence.
    purpose: str
    query: Mapping[str, object] = {}


async def read(
    upstream: Upstream,
    listed: Listed,
    shape: type[T],
    coverage: Coverage,
    namespaces: Sequence[str] = (),
) -> AsyncIterator[T]:
    """List objects in these namespaces, or in all. What fails is added to `coverage`."""
    resource = listed.api.resource
    miss = partial(coverage.miss, listed.source)
    for namespace in dict.fromkeys(namespaces or [""]):
        what = f"{resource} in namespace {namespace}" if namespace else resource
        collection = Ref(listed.api, namespace)
        try:
            async for item in objects.items(upstream, collection, msgspec.Raw, listed.query):
                try:
                    yield msgspec.json.decode(item, type=shape)
                except msgspec.ValidationError:
                    remedy = f"Look at {clip(lists.metadata_of(item).name) or 'them'} with kubectl."
                    miss(GapCause.DAMAGED, f"One of the {what} has an unknown shape.", remedy)
        except ForbiddenError:
            message = f"Not allowed to list {what}, {listed.purpose}."
            miss(GapCause.FORBIDDEN, message, f"Grant list on {resource}.")
        except ApiError as error:
            message = f"Could not list {what}, {listed.purpose}: {error}."
            miss(GapCause.FAILED, message, "Plan again once the apiserver answers.")
