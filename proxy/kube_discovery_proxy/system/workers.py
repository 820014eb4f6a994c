"""Work on many items, a few at a time."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def for_each(
    items: AsyncIterable[T] | Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int
) -> None:
    """Work on a few items at once, taking none early. The first error ends all, and is raised."""
    room = asyncio.Semaphore(at_once)

    async def one(item: T) -> None:
        try:
            await work(item)
        finally:
            room.release()

    try:
        async with asyncio.TaskGroup() as tasks:
            async for item in items if isinstance(items, AsyncIterable) else _in_turn(items):
                await room.acquire()
                tasks.create_task(one(item))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def _in_turn(items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item
