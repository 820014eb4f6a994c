"""Changes to a value, said in such a way that they can also be made to its text."""

from collections.abc import Iterator
from typing import Any, NamedTuple

Path = tuple[str | int, ...]


class RefusedError(Exception):
    """An object cannot keep its meaning. The text has the reason, and quotes no value."""


class Set(NamedTuple):
    """An edit that sets a value, and makes any mapping on the way that is absent."""

    path: Path
    value: Any


class Remove(NamedTuple):
    path: Path


class Move(NamedTuple):
    path: Path
    source: Path
    keep_source: bool = False


Edit = Set | Remove | Move


class Cursor:
    """A place in a value, from which edits are made. What is absent or null has the value None."""

    def __init__(self, value: Any, path: Path = ()) -> None:
        self.value = value
        self.path = path

    def __getitem__(self, keys: str) -> "Cursor":
        """Step down by a key, or by several that are joined by dots."""
        place = self
        for key in keys.split("."):
            place = place.child(key)
        return place

    def __bool__(self) -> bool:
        return self.value is not None

    def __iter__(self) -> Iterator["Cursor"]:
        """Give the items of a list, or the values of a mapping."""
        if isinstance(self.value, dict):
            return (self.child(key) for key in self.value)
        items = self.value if isinstance(self.value, list) else []
        return (Cursor(item, (*self.path, number)) for number, item in enumerate(items))

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        return "".join(steps).lstrip(".")

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    def child(self, key: str) -> "Cursor":
        return Cursor(
            self.value.get(key) if isinstance(self.value, dict) else None, (*self.path, key)
        )

    def default(self, value: Any) -> list[Edit]:
        """Go reads an empty string as absent too."""
        return [Set(self.path, value)] if self.value in (None, "") else []

    def move(self, to: "Cursor") -> list[Edit]:
        return [Move(to.path, self.path)] if self else []

    def copy(self, to: "Cursor") -> list[Edit]:
        return [Move(to.path, self.path, keep_source=True)] if self else []

    def remove(self) -> list[Edit]:
        return [Remove(self.path)] if self else []

    def refuse(self, why: str) -> RefusedError:
        return RefusedError(f"{self} {why}")


def under(path: Path, edits: list[Edit]) -> list[Edit]:
    """Shift edits to a value that lies at this path."""
    return [
        Move(path + edit.path, path + edit.source, edit.keep_source)
        if isinstance(edit, Move)
        else edit._replace(path=path + edit.path)
        for edit in edits
    ]
