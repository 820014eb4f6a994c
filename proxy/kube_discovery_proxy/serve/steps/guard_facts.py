"""What the reads of both rules have in common."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar
from urllib.parse import quote

from kube_discovery_proxy.errors import StatusError, UpstreamError
from kube_discovery_proxy.gitops.guard.deletes import Allow, CannotTell, Decision, Target
from kube_discovery_proxy.gitops.written import Written, WrittenObject
from kube_discovery_proxy.kube import discovery, lists
from kube_discovery_proxy.kube.client import Reader, body_of
from kube_discovery_proxy.kube.discovery import UnreadableError, group_path
from kube_discovery_proxy.kube.lists import ForbiddenError, GoneError

Facts = TypeVar("Facts")

READ_ERRORS = (UpstreamError, UnreadableError, ForbiddenError, GoneError)
# How long Argo CD gets to bring a status up to date, or to delete the next object of a CRD.
SETTLE_SECONDS = 3
LOOK_SECONDS = 0.5


async def gather(
    facts: Facts,
    reads: Sequence[Callable[[Facts], Awaitable[Facts]]],
    judge: Callable[[Facts], Decision],
) -> tuple[Facts, Decision]:
    """Make one read after another, until the facts allow the delete or no read is left.

    A read that fails leaves its fact unknown. A later one may still allow the delete.
    """
    failure = None
    for read in reads:
        if isinstance(judge(facts), Allow):
            break
        try:
            facts = await read(facts)
        except READ_ERRORS as error:
            failure = failure or error
    decision = judge(facts)
    if failure and isinstance(decision, CannotTell):
        decision = CannotTell(f"{decision.question} ({failure})")
    return facts, decision


async def next_look() -> float:
    """Wait for the next tick of a common clock, so that all who look again share one read."""
    tick = (math.floor(time.monotonic() / LOOK_SECONDS) + 1) * LOOK_SECONDS
    await asyncio.sleep(tick - time.monotonic())
    return min(tick, time.monotonic())


async def read_object(reader: Reader, target: Target, accept: str) -> bytes | None:
    """Read an object. Give None only if the apiserver shows that there is none."""
    api = target.api
    path = f"{lists.path_of(*api, target.namespace)}/{quote(target.name, safe='')}"
    answer = await reader.get(path, accept)
    if answer.status == 401:
        raise StatusError(401, "the apiserver does not accept these credentials")
    if answer.status == 404:
        # An absent object gets a Status. Anything else may come from something on the way.
        is_status = answer.headers.get("Content-Type").startswith("application/json")
        if is_status or api.resource not in await read_resources(reader, api.group, api.version):
            return None
    return body_of(answer)


async def read_metadata(reader: Reader, target: Target) -> Written | None:
    body = await read_object(reader, target, lists.ONE_METADATA_ONLY)
    if body is None:
        return None
    written: Written = discovery.parse(body, WrittenObject).metadata
    return written


async def read_resources(reader: Reader, group: str, version: str) -> dict[str, str]:
    """Read the kind of each resource of a version. One that is not served has none."""
    answer = await reader.get(f"{group_path(group)}/{quote(version, safe='')}")
    if answer.status == 404:
        return {}
    resources = discovery.read_resources(body_of(answer))
    return {name: resource.kind for name, resource in resources.items()}
