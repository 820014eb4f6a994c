"""The edits that make one value into another."""

from collections.abc import Iterator
from typing import Any

from kube_discovery_proxy.manifests.edits import Edit, Move, Path, Remove, Set

_NOTHING = object()


def edits_between(old: Any, new: Any) -> list[Edit]:
    """Move a value that only has another name, so that it takes its comments along."""
    found = list(_differences(old, new, ()))
    gone = {edit.path: value for edit, value in found if isinstance(edit, Remove)}
    edits: list[Edit] = []
    for edit, before in found:
        if isinstance(edit, Set):
            edits += _placed(edit, gone) if before is _NOTHING else [edit]
    return [*edits, *map(Remove, gone)]


def differing(old: Any, new: Any) -> list[Path]:
    return [edit.path for edit, _ in _differences(old, new, ())]


def _placed(edit: Set, gone: dict[Path, Any]) -> Iterator[Edit]:
    """Fill a place from what is gone, in the same list item, with the same value in any case."""
    same = (
        path
        for path, value in gone.items()
        if repr(value).lower() == repr(edit.value).lower() and _indexes(path) == _indexes(edit.path)
    )
    if source := next(same, None):
        yield Move(edit.path, source)
        if gone.pop(source) != edit.value:
            yield edit
    elif isinstance(edit.value, dict) and edit.value:
        for key, value in edit.value.items():
            yield from _placed(Set((*edit.path, key), value), gone)
    else:
        yield edit


def _indexes(path: Path) -> list[int]:
    return [step for step in path if isinstance(step, int)]


def _differences(old: Any, new: Any, path: Path) -> Iterator[tuple[Edit, Any]]:
    """Give each edit with the value that it takes away."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key not in new:
                yield Remove((*path, key)), old[key]
            elif key not in old:
                yield Set((*path, key), new[key]), _NOTHING
            else:
                yield from _differences(old[key], new[key], (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, (*path, number))
    elif old != new:
        yield Set(path, new), old
