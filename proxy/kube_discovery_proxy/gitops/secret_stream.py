"""Changing the objects in a stream of JSON, with only one of them in memory at a time."""

import re
from collections.abc import Callable

_OUTSIDE = re.compile(rb'["{}]')
_QUOTE, _OPEN, _BACKSLASH = b'"{\\'


class ObjectFilter:
    """The items of a list and the objects of a watch are at depth 2. A lone object is at 1."""

    def __init__(self, depth: int, change: Callable[[bytes], bytes]) -> None:
        self._wanted = depth
        self._change = change
        self._held = bytearray()
        self._read = self._depth = 0
        self._in_string = False

    def feed(self, piece: bytes) -> bytes:
        held = self._held
        passed = []
        held += piece
        while (at := self._next_brace()) is not None:
            if held[at] == _OPEN:
                self._depth += 1
                if self._depth == self._wanted:
                    passed.append(self._take(at))
            else:
                if self._depth == self._wanted:
                    passed.append(self._change(self._take(at + 1)))
                self._depth -= 1
        if self._depth == 0:
            passed.append(self._take(len(held)))
        return b"".join(passed)

    def rest(self) -> bytes:
        return self._take(len(self._held))

    def _take(self, end: int) -> bytes:
        taken = bytes(self._held[:end])
        del self._held[:end]
        self._read -= end
        return taken

    def _next_brace(self) -> int | None:
        held = self._held
        while True:
            if self._in_string:
                at = held.find(b'"', self._read)
            else:
                found = _OUTSIDE.search(held, self._read)
                at = found.start() if found else -1
            self._read = len(held) if at < 0 else at + 1
            if at < 0:
                return None
            if held[at] != _QUOTE:
                return at
            start = at
            while start and held[start - 1] == _BACKSLASH:
                start -= 1
            if (at - start) % 2 == 0:
                self._in_string = not self._in_string
