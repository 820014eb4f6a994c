"""Taking one step for each object of a CRD."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from typing import TypeVar

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.findings.remedies import Kubectl
from kube_discovery_proxy.kube import objects
from kube_discovery_proxy.kube.lists import ApiError, ForbiddenError
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.kube.objects import Json, Ref
from kube_discovery_proxy.migrate.migration import Item, Job
from kube_discovery_proxy.system.workers import for_each

T = TypeVar("T")

AT_ONCE = 16


def ref_of(api: Api, current: Json) -> Ref:
    metadata = current["metadata"]
    return Ref(api, metadata.get("namespace", ""), metadata["name"])


async def listing(items: AsyncIterable[T], what: str = "objects") -> AsyncIterator[T]:
    """Pass on the items of a list, and say of a failure that it was the list's."""
    try:
        async for item in items:
            yield item
    except ForbiddenError:
        raise
    except ApiError as error:
        raise ApiError(f"its {what} could not be listed: {error}") from None


async def run(
    job: Job,
    item: Item,
    api: Api,
    listed: AsyncIterable[Json],
    step: Callable[[Json], Awaitable[None]],
) -> None:
    """Take a step for each object. Note one that fails, and read again one that has changed."""

    async def one(current: Json) -> None:
        ref = ref_of(api, current)
        try:
            await objects.update(job.inventory.upstream, ref, current, step)
        except ForbiddenError:
            raise
        except ApiError as error:
            if error.status == 404:
                await _check_gone(job, item, ref)
            else:
                said = f" It said: {error.said}" if error.said else ""
                item.refuse(f"{object_name(ref.namespace, ref.name)}: {error}.{said}")
        if item.has_enough_problems:
            raise ApiError("more objects may fail, and were not tried")

    await for_each(listing(listed), one, AT_ONCE)


async def _check_gone(job: Job, item: Item, ref: Ref) -> None:
    """Check that an object is gone. A write also gets a 404 if only its namespace is."""
    try:
        await objects.get(job.inventory.upstream, ref)
    except ApiError as error:
        if error.is_object_gone:
            return
        raise
    create = job.spell(Kubectl(("create", "namespace", ref.namespace)))
    item.refuse(
        f"{object_name(ref.namespace, ref.name)} cannot be written, since its namespace is gone. "
        f"Bring that back with `{create}`, and run this again."
    )
