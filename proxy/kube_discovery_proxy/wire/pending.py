"""A result that is still to come, with the steps that are to be applied to it.

A relayed request waits for one thing only, the head of the apiserver's answer. A task for that
costs about as much as all that the proxy decides. So the same steps can run in two ways: in the
task that awaits them, or by `start`, which makes a task only once a step gives a coroutine.
"""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from types import CoroutineType
from typing import Any, Generic, TypeVar, overload

from kube_discovery_proxy.wire.headers import Headers
from kube_discovery_proxy.wire.http2 import Stream

T = TypeVar("T")
U = TypeVar("U")
OnError = Callable[[BaseException], object] | None
Spawn = Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]


class Pending(Generic[T]):
    """Its steps run once, and only after it is awaited or started."""

    __slots__ = ("_outcome", "_spawn", "_steps", "_task")

    @overload
    def __init__(self: "Pending[Headers]", first: Stream) -> None: ...
    @overload
    def __init__(self, first: "Later[T]") -> None: ...
    @overload
    def __init__(self, first: "T | Later[T] | Exception") -> None: ...
    def __init__(self, first: object) -> None:
        """Begin with a value, an error, a coroutine, or a stream for its response's head."""
        self._outcome: Any = first
        self._steps: list[tuple[Callable[[Any], object] | None, OnError]] = []
        self._task: asyncio.Task[T] | None = None

    @overload
    def then(
        self, on_result: Callable[[T], "Later[U]"], on_error: OnError = None
    ) -> "Pending[U]": ...
    @overload
    def then(
        self, on_result: Callable[[T], "U | Later[U]"], on_error: OnError = None
    ) -> "Pending[U]": ...
    def then(self, on_result: Callable[[T], object], on_error: OnError = None) -> "Pending[Any]":
        """Add a step. It may give a value, a coroutine or another `Pending`, or raise.

        If an earlier step has failed or was cancelled, `on_error` runs in its place. It gives the
        error back to pass it on.
        """
        self._steps.append((on_result, on_error))
        return self

    def __await__(self) -> Generator[Any, None, T]:
        self._advance(self._outcome)
        return self._finish().__await__()

    def start(self, spawn: Spawn) -> None:
        """Run the steps by callbacks. `spawn` makes the task, if one is needed."""
        self._spawn = spawn
        stream = self._outcome
        if type(stream) is Stream:
            stream.on_response = self._resume
        else:
            self._resume(self._outcome)

    def cancel(self) -> None:
        """Give up after `start`. The steps that are left see a `CancelledError`."""
        if self._task:
            # A task that is cancelled before it has begun would skip those steps.
            self._task.get_loop().call_soon(self._task.cancel)
        elif type(self._outcome) is Stream:
            self._outcome.on_response = None
            self._resume(asyncio.CancelledError())

    def _advance(self, outcome: Any) -> None:
        """Apply steps until none is left, or there is something to wait for."""
        steps = self._steps
        self._outcome = None
        while True:
            if type(outcome) in _UNFINISHED:
                if type(outcome) is not Pending:
                    break
                steps[:0] = outcome._steps
                outcome = outcome._outcome
            elif not steps:
                break
            elif step := steps.pop(0)[isinstance(outcome, BaseException)]:
                try:
                    outcome = step(outcome)
                except Exception as error:
                    outcome = error
        self._outcome = outcome

    def _resume(self, outcome: object) -> None:
        self._advance(outcome)
        outcome = self._outcome
        if type(outcome) is Stream:
            outcome.on_response = self._resume
        elif outcome is not None and not isinstance(outcome, asyncio.CancelledError):
            self._task = self._spawn(self._finish())  # to wait, or to report an error

    async def _finish(self) -> T:
        outcome = self._outcome
        while type(outcome) in _UNFINISHED:
            try:
                outcome = await (outcome.response() if type(outcome) is Stream else outcome)
            except (Exception, asyncio.CancelledError) as error:
                outcome = error
            self._advance(outcome)
            outcome = self._outcome
        # An error's traceback holds this frame. Whatever led back to the error from here would
        # keep the request and its connection until the next collection.
        self._outcome = self._task = None
        try:
            if isinstance(outcome, BaseException):
                raise outcome
            result: T = outcome
            return result
        finally:
            del outcome


# What a step may give in place of a value. No other awaitable is waited for.
Later = Coroutine[Any, Any, T] | Pending[T]
_UNFINISHED = frozenset({Stream, CoroutineType, Pending})
