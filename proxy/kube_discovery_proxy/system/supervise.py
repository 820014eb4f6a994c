"""Background loops, which a bug must not end unseen."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

import structlog

from kube_discovery_proxy.errors import describe

log = structlog.get_logger()

RESTART_SECONDS = 1
MAX_RESTART_SECONDS = 30


async def supervise(
    name: str, loop: Callable[[], Awaitable[None]], on_failure: Callable[[], None]
) -> None:
    """Run a loop until it returns. If it raises, say so, and start it again."""
    delay = RESTART_SECONDS
    while True:
        try:
            return await loop()
        except Exception as error:
            log.error("background_failure", loop=name, retry=delay, **describe(error))
            on_failure()
        await asyncio.sleep(delay)
        delay = min(delay * 2, MAX_RESTART_SECONDS)


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def wait_at_most(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
