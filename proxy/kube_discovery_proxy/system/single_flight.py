"""Work that is done once for all who wait for it."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from cachetools import TTLCache

T = TypeVar("T")


class SingleFlight(Generic[T]):
    """Callers join the run under way, and one who leaves does not end it for the others."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self._run: asyncio.Task[T] | None = None

    async def __call__(self) -> T:
        if self._run is None or self._run.done():
            self._run = start(self._work())
        run = self._run
        await asyncio.wait([run])
        return run.result()

    async def cancel(self) -> None:
        if self._run:
            self._run.cancel()
            await asyncio.wait([self._run])


@dataclass
class _Flight(Generic[T]):
    task: asyncio.Task[T] = field(init=False)
    # Infinite while it waits for its turn, so that every caller can join it.
    began: float = math.inf
    waiters: int = 0


class FreshFlights(Generic[T]):
    """Runs by key, a few at a time, shared only with callers who asked before the run began."""

    def __init__(self, at_once: int) -> None:
        self._slots = asyncio.Semaphore(at_once)
        # A run that has ended still serves a slower caller who asked before it began.
        self._flights: TTLCache[str, _Flight[T]] = TTLCache(4096, ttl=30)

    async def share(self, key: str, asked_at: float, work: Callable[[], Awaitable[T]]) -> T:
        result, _is_own = await self.join(key, asked_at, work)
        return result

    async def join(
        self, key: str, asked_at: float, work: Callable[[], Awaitable[T]]
    ) -> tuple[T, bool]:
        """Give the result, and whether it was this caller's own `work` that gave it."""
        flight = self._flights.get(key)
        if own := flight is None or flight.began < asked_at or flight.task.cancelling() > 0:
            flight = self._flights[key] = _Flight()
            flight.task = start(self._run(flight, work))
        assert flight
        flight.waiters += 1
        try:
            await asyncio.wait([flight.task])
        finally:
            flight.waiters -= 1
            if not flight.waiters:
                flight.task.cancel()
        return flight.task.result(), own

    async def alone(self, work: Callable[[], Awaitable[T]]) -> T:
        return await self._run(_Flight(), work)

    async def _run(self, flight: _Flight[T], work: Callable[[], Awaitable[T]]) -> T:
        async with self._slots:
            flight.began = time.monotonic()
            return await work()


def start(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task whose failure may go unseen, since all who waited may have left by then."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda run: run.cancelled() or run.exception())
    return task
