"""Reading all objects of one resource for `plan`, which goes on without what it cannot read."""

from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec

from kube_discovery_proxy.coverage import Coverage, GapCause
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube import lists
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.lists import ForbiddenError, GoneError
from kube_discovery_proxy.text import clip

T = TypeVar("T")


class Listed(NamedTuple):
    group: str
    version: str
    resource: str
    source: str
    # Why it is read, as the end of a sentence.
    purpose: str
    query: Mapping[str, object] = {}
    accept: str = "application/json"


async def read(
    upstream: Upstream,
    listed: Listed,
    shape: type[T],
    coverage: Coverage,
    namespaces: Sequence[str] = (),
) -> AsyncIterator[T]:
    """List objects in these namespaces, or in all. What fails is added to `coverage`."""
    for namespace in dict.fromkeys(namespaces or [""]):
        what = listed.resource + (f" in namespace {namespace}" if namespace else "")
        miss = partial(coverage.miss, listed.source)
        try:
            path = lists.path_of(listed.group, listed.version, listed.resource, namespace)
            async for page in lists.pages(upstream, path, listed.query, listed.accept):
                for item in page.items:
                    try:
                        yield msgspec.json.decode(item, type=shape)
                    except msgspec.ValidationError:
                        name = lists.metadata_of(item).name
                        message = f"One of the {what} has an unknown shape."
                        miss(
                            GapCause.DAMAGED,
                            message,
                            f"Look at {clip(name) or 'them'} with kubectl.",
                        )
        except ForbiddenError:
            message = f"Not allowed to list {what}, {listed.purpose}."
            miss(GapCause.FORBIDDEN, message, f"Grant list on {listed.resource}.")
        except (GoneError, UpstreamError) as error:
            message = f"Could not list {what}, {listed.purpose}: {error}."
            miss(GapCause.FAILED, message, "Plan again once the apiserver answers.")
