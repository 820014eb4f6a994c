"""What a rewrite takes from an object."""

from collections.abc import Iterator
from typing import Any

from kube_discovery_proxy.manifests.edits import Cursor


def lost(before: Cursor, after: Cursor) -> Iterator[Cursor]:
    """Find the fields that are gone or changed. One that a default or a webhook adds is no loss."""
    if not before or before.value == after.value:
        return
    if isinstance(before.value, dict) and isinstance(after.value, dict):
        for field in before:
            yield from lost(field, after.child(str(field.path[-1])))
    elif (
        isinstance(before.value, list)
        and isinstance(after.value, list)
        and len(before.value) == len(after.value)
    ):
        for pair in zip(before, after, strict=True):
            yield from lost(*pair)
    else:
        yield before


def holds(new: Any, old: Any) -> bool:
    """Tell whether one schema has all that another says, whatever they describe in words."""
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return bool(new == old)
    said = (
        key for key, value in old.items() if not (key == "description" and isinstance(value, str))
    )
    return all(holds(new.get(key), old[key]) for key in said)
