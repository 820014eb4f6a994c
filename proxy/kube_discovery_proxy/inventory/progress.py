"""How a reader tells of long work."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

# It names a piece of work, and gives a function that takes how many more are done and remain.
Progress = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]


@contextmanager
def unseen(what: str) -> Iterator[Callable[[int, int], None]]:
    yield lambda done, left: None
