"""The headers of a request or a response, kept as the bytes that came.

The proxy reads a handful of them and passes on the rest, so a value is decoded only when asked for.
"""

from collections.abc import Collection, Iterable, Iterator, Set
from functools import lru_cache
from itertools import chain
from typing import Self

from multidict import CIMultiDict, istr

# A name in lower case, and a value, as HTTP/2 carries them.
Field = tuple[bytes, bytes]


class Headers:
    """Names match in any case. The values of one name keep their order."""

    __slots__ = ("_first", "_repeats")

    def __init__(self, fields: Collection[Field] = ()) -> None:
        # The first value of each name, and then the further values, which few messages have.
        self._first = dict(fields)
        self._repeats: dict[bytes, list[bytes]] = {}
        if len(self._first) < len(fields):
            self._first.clear()
            for field in fields:
                self._add(*field)

    @classmethod
    def of(cls, items: Iterable[tuple[str, str]]) -> Self:
        return cls([(_key(name), value.encode("utf-8", _KEEP)) for name, value in items])

    @classmethod
    def from_http1(cls, fields: Iterable[Field]) -> Self:
        return cls([(name.lower(), value) for name, value in fields])

    def fields(self) -> list[Field]:
        if not (repeats := self._repeats):
            return list(self._first.items())
        return [(k, v) for k, first in self._first.items() for v in (first, *repeats.get(k, ()))]

    def items(self) -> Iterator[tuple[str, str]]:
        """Decode every header. Names are spelled as Go spells them in HTTP/1.1."""
        return ((_spelled(name), value.decode("utf-8", _KEEP)) for name, value in self.fields())

    def for_aiohttp(self) -> CIMultiDict[str]:
        return CIMultiDict([(_spelled(n), v.decode("utf-8", _KEEP)) for n, v in self.fields()])

    def copy(self) -> "Headers":
        return Headers(self.fields() if self._repeats else self._first.items())

    def is_ascii(self) -> bool:
        return b"".join(chain(self._first.values(), *self._repeats.values())).isascii()

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._first

    def get(self, name: str) -> str:
        """Give the first value of a name, or an empty text."""
        return self._first.get(_key(name), b"").decode("utf-8", _KEEP)

    def get_all(self, name: str) -> list[str]:
        if (key := _key(name)) not in self._first:
            return []
        return [v.decode("utf-8", _KEEP) for v in (self._first[key], *self._repeats.get(key, ()))]

    def pop(self, name: str) -> str:
        """Remove every value of a name, and give the first, or an empty text."""
        self._repeats.pop(key := _key(name), None)
        return self._first.pop(key, b"").decode("utf-8", _KEEP)

    def remove(self, keys: Set[bytes]) -> None:
        for key in self._first.keys() & keys:
            del self._first[key]
            self._repeats.pop(key, None)

    def __setitem__(self, name: str, value: str) -> None:
        self._repeats.pop(key := _key(name), None)
        self._first[key] = value.encode("utf-8", _KEEP)

    def add(self, name: str, value: str) -> None:
        self._add(_key(name), value.encode("utf-8", _KEEP))

    def update(self, other: "Headers") -> None:
        self.remove(other._first.keys())
        for field in other.fields():
            self._add(*field)

    def _add(self, key: bytes, value: bytes) -> None:
        if key in self._first:
            self._repeats.setdefault(key, []).append(value)
        else:
            self._first[key] = value


# Bytes that are not UTF-8 survive the way to text and back.
_KEEP = "surrogateescape"


@lru_cache(256)
def _key(name: str) -> bytes:
    return name.lower().encode()


@lru_cache(256)
def _spelled(key: bytes) -> istr:
    return istr("-".join(map(str.capitalize, key.decode("latin-1").split("-"))))
