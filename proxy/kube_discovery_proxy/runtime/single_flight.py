"""Work that is done once for all who wait for it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class SingleFlight(Generic[T]):
    """Callers join the run under way, and one who leaves does not end it for the others."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self._run: asyncio.Task[T] | None = None

    async def __call__(self) -> T:
        if self._run is None or self._run.done():
            self._run = asyncio.create_task(self._work())
            # All callers may have left by the time it fails.
            self._run.add_done_callback(lambda run: run.cancelled() or run.exception())
        run = self._run
        await asyncio.wait([run])
        return run.result()

    async def cancel(self) -> None:
        if self._run:
            self._run.cancel()
            await asyncio.wait([self._run])
