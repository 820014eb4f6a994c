"""Work that several threads want, done by the first of them."""

import threading
from collections.abc import Callable, Hashable, MutableMapping
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Once:
    """It remembers a failure too, so that a server that hangs is waited for once."""

    def __init__(self, memory: MutableMapping[Hashable, Future[Any]] | None = None) -> None:
        self._memory = {} if memory is None else memory
        self._lock = threading.Lock()

    def __call__(self, key: Hashable, work: Callable[[], T]) -> T:
        own = Future[T]()
        with self._lock:
            future: Future[T] = self._memory.setdefault(key, own)
        if future is own:
            try:
                own.set_result(work())
            except BaseException as error:
                own.set_exception(error)
        return future.result()
