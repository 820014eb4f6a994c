"""The headers of a request or a response, kept as the bytes that came.

The proxy reads a handful of them and passes on the rest, so a value is decoded only when asked for.
"""

from collections.abc import Collection, Iterable, Set
from functools import lru_cache
from typing import Self

from multidict import CIMultiDict, istr

# A name in lower case, and a value, as HTTP/2 carries them.
Field = tuple[bytes, bytes]
# Bytes that are not UTF-8 survive the way to text and back.
_KEEP = "surrogateescape"


class Headers:
    """A name that is given as text matches in any case. The values of a name keep their order."""

    __slots__ = ("_repeats", "first")

    def __init__(self, fields: Collection[Field] = ()) -> None:
        # The first value of each name. Code that runs for every request looks here directly.
        self.first = dict(fields)
        # The further values, which few messages have.
        self._repeats: dict[bytes, list[bytes]] = {}
        if len(self.first) < len(fields):
            self.first.clear()
            for field in fields:
                self._add(*field)

    @classmethod
    def of(cls, items: Iterable[tuple[str, str]]) -> Self:
        return cls([(_key(name), value.encode("utf-8", _KEEP)) for name, value in items])

    @classmethod
    def from_http1(cls, fields: Iterable[Field]) -> Self:
        return cls([(name.lower(), value) for name, value in fields])

    def fields(self) -> Collection[Field]:
        repeats = self._repeats
        if not repeats:
            return self.first.items()
        return [(k, v) for k, first in self.first.items() for v in (first, *repeats.get(k, ()))]

    def items(self) -> list[tuple[str, str]]:
        """Decode every header. Names are spelled as Go spells them in HTTP/1.1."""
        return [(_spelled(name), value.decode("utf-8", _KEEP)) for name, value in self.fields()]

    def for_aiohttp(self) -> CIMultiDict[str]:
        return CIMultiDict(self.items())

    def copy(self) -> "Headers":
        if self._repeats:
            return Headers(self.fields())
        copy = Headers()
        copy.first = self.first.copy()
        return copy

    def is_ascii(self) -> bool:
        if self._repeats:
            return all(value.isascii() for _, value in self.fields())
        return b"".join(self.first.values()).isascii()

    def size(self) -> int:
        """Count the bytes as HTTP/2 does for its limit: 32 more for each field."""
        if self._repeats:
            return sum(len(name) + len(value) + 32 for name, value in self.fields())
        first = self.first
        return len(b"".join(first)) + len(b"".join(first.values())) + 32 * len(first)

    def __contains__(self, name: str) -> bool:
        return _key(name) in self.first

    def get(self, name: str) -> str:
        """Give the first value of a name, or an empty text."""
        return self.first.get(_key(name), b"").decode("utf-8", _KEEP)

    def get_all(self, name: str) -> list[str]:
        key = _key(name)
        if key not in self.first:
            return []
        return [v.decode("utf-8", _KEEP) for v in (self.first[key], *self._repeats.get(key, ()))]

    def pop(self, key: bytes) -> bytes:
        """Remove every value of a name, and give the first, or no bytes."""
        if self._repeats:
            self._repeats.pop(key, None)
        return self.first.pop(key, b"")

    def remove(self, keys: Set[bytes]) -> None:
        for key in self.first.keys() & keys:
            self.pop(key)

    def __setitem__(self, name: str, value: str) -> None:
        key = _key(name)
        self.pop(key)
        self.first[key] = value.encode("utf-8", _KEEP)

    def add(self, name: str, value: str) -> None:
        self._add(_key(name), value.encode("utf-8", _KEEP))

    def update(self, other: "Headers") -> None:
        self.remove(other.first.keys())
        for field in other.fields():
            self._add(*field)

    def _add(self, key: bytes, value: bytes) -> None:
        if key in self.first:
            self._repeats.setdefault(key, []).append(value)
        else:
            self.first[key] = value


@lru_cache(256)
def _key(name: str) -> bytes:
    return name.lower().encode()


@lru_cache(256)
def _spelled(key: bytes) -> istr:
    return istr("-".join(map(str.capitalize, key.decode("latin-1").split("-"))))
