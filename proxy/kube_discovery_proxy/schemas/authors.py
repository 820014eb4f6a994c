"""Who has set each field of a live object, as far as the object itself tells."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from functools import cached_property
from typing import Any

from kube_discovery_proxy.kube import managed_fields
from kube_discovery_proxy.kube.managed_fields import LAST_APPLIED, ManagedEntry
from kube_discovery_proxy.manifests.edits import Path
from kube_discovery_proxy.schemas.node import Node, steps
from kube_discovery_proxy.schemas.validation import Schema

_NOT_SPEC = {"f:metadata", "f:status"}
ABSENT = object()


class Source(IntEnum):
    """Where a field's value comes from."""

    DEFAULT = 0
    # It equals its default, and its writer left no record of what it sent.
    EITHER = 1
    SET = 2


class Writer:
    """One entry of `managedFields`."""

    def __init__(self, entry: ManagedEntry) -> None:
        self.manager: str = entry.get("manager", "")
        self.version = managed_fields.version_of(entry)
        self.subresource: str = entry.get("subresource", "")
        # Whether it uses server-side apply, so that its fields are just those of its manifest.
        self.applies = entry.get("operation") == "Apply"
        self.time: str = entry.get("time") or ""
        self.fields: dict[str, Any] = entry.get("fieldsV1") or {}

    def missing_in(self, item: dict[str, Any]) -> Iterator[Path]:
        """Find its fields that a form of the object lacks."""
        named = {name: inner for name, inner in self.fields.items() if name not in _NOT_SPEC}
        return _missing(named, item, ())

    @property
    def has_spec(self) -> bool:
        return bool(self.fields.keys() - _NOT_SPEC)

    @property
    def has_created(self) -> bool:
        """Whether it has made the object with a create, and so owns `spec` itself."""
        return not self.applies and "." in self.fields.get("f:spec", {})

    @property
    def keeps_a_copy(self) -> bool:
        """Whether it uses client-side apply, which puts the manifest in an annotation."""
        return f"f:{LAST_APPLIED}" in self.fields.get("f:metadata", {}).get("f:annotations", {})


def writers(item: dict[str, Any]) -> list[Writer]:
    return list(map(Writer, item["metadata"].get("managedFields") or ()))


class Authors:
    """The authors of an object as one version shows it. Any of `schemas` may have defaulted it.

    `elsewhere` has the object in other versions, in which a webhook may give a field another name.
    """

    def __init__(
        self,
        item: dict[str, Any],
        schemas: Collection[Schema],
        elsewhere: Collection[dict[str, Any]] = (),
    ) -> None:
        self._item = item
        self._schemas = schemas
        self._elsewhere = elsewhere

    def source(self, path: Path) -> Source:
        """Tell where a field comes from. One that the object does not have yet is a default."""
        if at(self._item, path) is ABSENT:
            return Source.DEFAULT
        holders = (self._defaults.get(path[:end], Source.SET) for end in range(len(path) + 1))
        return min(holders)

    def shared(self, writer: Writer) -> set[Path]:
        """Find the values in which a writer has some fields, and others have further ones."""
        own = next(owned for other, owned in self._owned if other.fields == writer.fields)
        others = {path for _, owned in self._owned for path in owned} - own.keys()
        return {path[:end] for path in others for end in range(len(path))} & own.keys()

    def manifests(self, item: dict[str, Any]) -> Iterator[list[dict[str, Any]]]:
        """Give each manifest from which the object would be made again, if it differs from that.

        Those are what all writers have set, and what its maker has set alone. Each comes in every
        form that it may have.
        """
        unset = {path for path, source in self._defaults.items() if source is Source.DEFAULT}
        either = {path for path, source in self._defaults.items() if source is Source.EITHER}
        for left_out in [unset, *(unset | foreign for foreign in self._foreign())]:
            forms = [left_out, left_out | either] if either else [left_out]
            if any(forms):
                yield [without(item, paths) for paths in forms]

    @cached_property
    def _defaults(self) -> dict[Path, Source]:
        paths = {path for schema in self._schemas for path in schema.at_defaults(self._item)}
        return {path: self._source_of_default(path) for path in paths}

    def _source_of_default(self, path: Path) -> Source:
        if at(self._last_applied, path) is not ABSENT:
            return Source.SET
        if not self._owned:
            return Source.DEFAULT if self._last_applied else self._unrecorded
        sources = [self._unrecorded] if self._may_be_renamed(path) else []
        for writer, owned in self._owned:
            is_inside = any(owned.get(path[:end]) for end in range(len(path)))
            if writer.applies and path in owned:
                sources.append(Source.SET)
            elif writer.applies and at(self._item, path) == [] and f"f:{path[0]}" in writer.fields:
                sources.append(Source.EITHER)  # an apply does not come to own an empty keyed list
            elif (is_inside or path in owned) and not writer.keeps_a_copy:
                sources.append(self._unrecorded)
        return max(sources, default=Source.DEFAULT)

    @property
    def _unrecorded(self) -> Source:
        """The source of a default that may have been sent. A controller uses no manifest."""
        owners = self._item["metadata"].get("ownerReferences") or ()
        is_controllers = any(owner.get("controller") for owner in owners)
        return Source.DEFAULT if is_controllers else Source.EITHER

    def _may_be_renamed(self, path: Path) -> bool:
        value = at(self._item, path)
        return any(
            leaf == value and at(self._item, place) is ABSENT
            for other in self._elsewhere
            if at(other, path) is ABSENT
            for place, leaf in leaves(other)
        )

    def _foreign(self) -> Iterator[set[Path]]:
        """Give the fields that only others have set, for each writer that may have made it."""
        owners = [
            (writer, owned) for writer, owned in self._owned if owned and not writer.subresource
        ]
        if len(owners) < 2:
            return
        everyones = {path for _, owned in owners for path in owned}
        for own in _makers(owners):
            yield {
                path
                for path in everyones - own.keys()
                if not any(own.get(path[:end]) for end in range(len(path)))
            }

    @cached_property
    def _owned(self) -> list[tuple[Writer, dict[Path, bool]]]:
        """Each writer's fields outside of metadata, and whether it has all that is inside each."""
        body = {key: value for key, value in self._item.items() if key != "metadata"}
        roots = [schema.root for schema in self._schemas]
        return [
            (writer, dict(_named(writer.fields, body, roots, ()))) for writer in writers(self._item)
        ]

    @cached_property
    def _last_applied(self) -> dict[str, Any]:
        return last_applied(self._item)


def last_applied(item: dict[str, Any]) -> dict[str, Any]:
    """Give the manifest of the last client-side apply, or else an empty one."""
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        return dict(json.loads(item["metadata"]["annotations"][LAST_APPLIED]))
    return {}


def _missing(fields: dict[str, Any], value: Any, path: Path) -> Iterator[Path]:
    by_key = _Keyed(value)
    for name, inner in fields.items():
        step = by_key.step(name)
        if step is not None:
            yield from _missing(inner, value[step], (*path, step))
        elif name != ".":
            yield (*path, name[2:]) if name.startswith("f:") else path


def _makers(owners: list[tuple[Writer, dict[Path, bool]]]) -> list[dict[Path, bool]]:
    """Guess who has made an object. With no trace of a create, it is its first or main writer."""
    if creators := [owned for writer, owned in owners if writer.has_created]:
        return creators
    sizes = [sum(len(path) <= 2 and path[0] != "status" for path in owned) for _, owned in owners]
    times = sorted(writer.time for writer, _ in owners)
    return [
        owned
        for (writer, owned), size in zip(owners, sizes, strict=True)
        if size == max(sizes) or (size and writer.time < times[1])
    ]


def _named(
    fields: dict[str, Any], value: Any, nodes: list[Node], path: Path
) -> Iterator[tuple[Path, bool]]:
    by_key = _Keyed(value)
    for name, inner in fields.items():
        step = by_key.step(name)
        if step is not None:
            item = value[step]
            children = [child for node in nodes if (child := node.child(step))]
            is_atomic = isinstance(item, list) or any(node.is_atomic(item) for node in children)
            yield (*path, step), is_atomic and not inner
            yield from _named(inner, item, children, (*path, step))


class _Keyed:
    """It finds the key or the index that a name in `fieldsV1` means."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._indexes: dict[tuple[str, ...] | None, dict[str, int]] = {}

    def step(self, name: str) -> str | int | None:
        kind, _, text = name.partition(":")
        if kind == "f":
            return text if isinstance(self._value, dict) and text in self._value else None
        if kind not in ("k", "v") or not isinstance(self._value, list):
            return None
        wanted = json.loads(text)
        keys = tuple(wanted) if kind == "k" else None
        if keys not in self._indexes:
            self._indexes[keys] = {repr(_identity(item, keys)): n for n, item in steps(self._value)}
        return self._indexes[keys].get(repr(wanted))


def _identity(item: Any, keys: Iterable[str] | None) -> Any:
    return item if keys is None else {key: at(item, (key,)) for key in keys}


def at(value: Any, path: Path) -> Any:
    """Give what a value has at a path, or else `ABSENT`."""
    for step in path:
        is_index = isinstance(step, int) and isinstance(value, list) and step < len(value)
        if not (is_index or (isinstance(value, dict) and step in value)):
            return ABSENT
        value = value[step]
    return value


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Give each scalar of an object with its path, but for its type and its metadata."""
    if not isinstance(value, dict | list):
        yield path, value
    for step, item in steps(value):
        if path or step not in ("apiVersion", "kind", "metadata"):
            yield from leaves(item, (*path, step))


def without(value: Any, paths: Collection[Path], path: Path = ()) -> Any:
    kept = {
        step: without(item, paths, (*path, step))
        for step, item in steps(value)
        if (*path, step) not in paths
    }
    if isinstance(value, list):
        return list(kept.values())
    return kept if isinstance(value, dict) else value
