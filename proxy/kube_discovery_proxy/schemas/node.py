"""One node of a schema, made ready once for any number of values."""

import math
from collections.abc import Callable, Container, Iterator
from functools import cached_property
from typing import Any

from kube_discovery_proxy.apis import keywords
from kube_discovery_proxy.apis.keywords import (
    INT_OR_STRING,
    LIST_KEYS,
    LIST_TYPE,
    MAP_TYPE,
    RULES,
    SchemaNode,
)
from kube_discovery_proxy.manifests.edits import Path
from kube_discovery_proxy.schemas import formats, patterns
from kube_discovery_proxy.schemas.flaw import UNSURE, Flaw

# In a schema that has only what differs from another, this marks a field that it lacks.
GONE = "gone"

_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
}
_NUMBERS = _TYPES["number"]


def _is_multiple(value: float, factor: float) -> bool:
    if factor <= 0:
        return False
    if isinstance(value, int) and isinstance(factor, int):
        return not value % factor
    ratio = value / factor
    return math.isfinite(ratio) and math.isclose(ratio, round(ratio), rel_tol=1e-9)


# For each keyword: the types of value that it bears on, and the test of a value and its setting.
_LIMITS: dict[str, tuple[tuple[type, ...], Callable[[Any, Any], bool]]] = {
    "pattern": ((str,), lambda value, pattern: patterns.matches(pattern, value)),
    "format": ((str,), lambda value, name: formats.fits(name, value)),
    "minLength": ((str,), lambda value, least: len(value) >= least),
    "maxLength": ((str,), lambda value, most: len(value) <= most),
    "minItems": ((list,), lambda value, least: len(value) >= least),
    "maxItems": ((list,), lambda value, most: len(value) <= most),
    "minProperties": ((dict,), lambda value, least: len(value) >= least),
    "maxProperties": ((dict,), lambda value, most: len(value) <= most),
    "minimum": (_NUMBERS, lambda value, least: value >= least),
    "maximum": (_NUMBERS, lambda value, most: value <= most),
    "exclusiveMinimum": (_NUMBERS, lambda value, bound: value > bound),
    "exclusiveMaximum": (_NUMBERS, lambda value, bound: value < bound),
    "multipleOf": (_NUMBERS, _is_multiple),
}


class Node:
    """`settled` has the `id` of each part of the schema in which no flaw could be a new one."""

    def __init__(self, raw: SchemaNode, settled: Container[int] = ()) -> None:
        self.raw = raw
        self._settled = settled
        self.is_settled = id(raw) in settled
        self.is_nullable = bool(raw.get("nullable"))

    @cached_property
    def properties(self) -> dict[str, "Node"]:
        fields = self.raw.get("properties", {})
        return {name: Node(field, self._settled) for name, field in fields.items()}

    @cached_property
    def others(self) -> "Node | None":
        """The node of the values in a map. `true` and `false` keep a key, but nothing below it."""
        others = self.raw.get("additionalProperties")
        if others is None:
            return None
        return Node(others if isinstance(others, dict) else {"nullable": True}, self._settled)

    @cached_property
    def items(self) -> "Node":
        return Node(self.raw.get("items", {"nullable": True}), self._settled)

    @cached_property
    def defaulted(self) -> dict[str, "Node"]:
        return {name: field for name, field in self.properties.items() if "default" in field.raw}

    @cached_property
    def has_defaults(self) -> bool:
        """Whether it or anything below it has a default."""
        return "default" in self.raw or any(node.has_defaults for node in self._children)

    @cached_property
    def has_rules(self) -> bool:
        """Whether it or anything below it has CEL rules that are not settled."""
        if self.is_settled:
            return False
        return RULES in self.raw or any(node.has_rules for node in self._children)

    def child(self, step: str | int) -> "Node | None":
        return self.items if isinstance(step, int) else self.properties.get(step, self.others)

    def at(self, path: Path) -> "Node | None":
        inner = self.child(path[0]) if path else self
        return inner.at(path[1:]) if inner and path else inner

    def covers(self, value: Any) -> bool:
        """Whether it has a schema for each field of a value, outside of lists that have no keys."""
        if isinstance(value, list) and self.raw.get(LIST_TYPE) != "map":
            return True
        if self.raw.get("additionalProperties") is True and value:
            return False
        inner = ((self.child(step), item) for step, item in steps(value))
        return all(node is not None and node.covers(item) for node, item in inner)

    def is_atomic(self, value: Any) -> bool:
        """Whether a server-side apply replaces this value as a whole."""
        if isinstance(value, list):
            return self.raw.get(LIST_TYPE) not in ("map", "set")
        return self.raw.get(MAP_TYPE) == "atomic"

    def flaws(self, value: Any, path: Path) -> Iterator[Flaw]:
        """Judge a value that is pruned and defaulted, but not the values inside it."""
        yield from (Flaw(path, UNSURE, words, mark) for words, mark in self._doubts)
        if self._types and not self._has_type(value):
            yield Flaw(path, "type", f"must be {' or '.join(self._type_names)}")
            return
        if "enum" in self.raw and not any(_is_same(value, known) for known in self.raw["enum"]):
            yield Flaw(path, "enum", f"must be {' or '.join(map(str, self.raw['enum']))}")
        for keyword, types, test, setting in self._limits:
            # For a whole number, the apiserver cuts off the fraction of a bound or a factor.
            is_cut = type(value) is int and type(setting) is float and math.isfinite(setting)
            if type(value) in types and not test(value, int(setting) if is_cut else setting):
                yield _broken(path, keyword, setting)
        if isinstance(value, dict):
            yield from self._of_mapping(value, path)
        elif isinstance(value, list) and self._has_duplicates(value):
            yield Flaw(path, "unique", "has the same item twice")
        elif type(value) is int and self.raw.get("format") == "int32" and abs(value) >= 1 << 31:
            yield _broken(path, "format", "int32")
        if self._junctors and value is not None:
            yield from self._of_junctors(value, path)

    def _of_mapping(self, value: dict[str, Any], path: Path) -> Iterator[Flaw]:
        for name in self.raw.get("required", ()):
            if name not in value:
                yield Flaw((*path, name), "required", "is required")
        if self.raw.get("additionalProperties") is False and value.keys() - self.properties.keys():
            yield Flaw(path, "additionalProperties", "may have no further field")

    def _of_junctors(self, value: Any, path: Path) -> Iterator[Flaw]:
        for keyword, nodes in self._junctors.items():
            verdicts = [list(node.all_flaws(value, path)) for node in nodes]
            passing = verdicts.count([])
            found = [flaw for flaws in verdicts for flaw in flaws]
            if doubts := [flaw for flaw in found if flaw.keyword == UNSURE]:
                yield from doubts
            elif keyword == "allOf":
                yield from found
            elif not {"anyOf": passing > 0, "oneOf": passing == 1, "not": passing == 0}[keyword]:
                yield Flaw(path, keyword, f"breaks the schema's {keyword}")

    def all_flaws(self, value: Any, path: Path) -> Iterator[Flaw]:
        """Judge a value and all that is inside it, with nothing pruned or defaulted."""
        yield from self.flaws(value, path)
        for step, item in steps(value):
            if node := self.child(step):
                yield from node.all_flaws(item, (*path, step))

    def _has_type(self, value: Any) -> bool:
        if value is None:
            return self.is_nullable
        if type(value) in _NUMBERS and float not in self._types:
            is_whole = isinstance(value, int) or value.is_integer()
            return int in self._types and is_whole and -(1 << 63) <= value < 1 << 63
        return type(value) in self._types

    def _has_duplicates(self, items: list[Any]) -> bool:
        kind = self.raw.get(LIST_TYPE)
        if kind == "map":
            keys = self.raw.get(LIST_KEYS, ())
            items = [[item.get(key) for key in keys] for item in items if isinstance(item, dict)]
        return kind in ("map", "set") and len(set(map(_spelled, items))) < len(items)

    @cached_property
    def _children(self) -> list["Node"]:
        inner = [self.others, self.items if "items" in self.raw else None]
        return [*self.properties.values(), *filter(None, inner)]

    @cached_property
    def _type_names(self) -> list[str]:
        names = ["integer", "string"] if self.raw.get(INT_OR_STRING) else [self.raw.get("type", "")]
        return [name for name in names if name in _TYPES]

    @cached_property
    def _types(self) -> set[type]:
        return {python for name in self._type_names for python in _TYPES[name]}

    @cached_property
    def _limits(self) -> list[tuple[str, tuple[type, ...], Callable[[Any, Any], bool], Any]]:
        settings = {key: value for key, value in self.raw.items() if key in _LIMITS}
        for bound in ("Minimum", "Maximum"):
            if settings.pop(f"exclusive{bound}", False) and bound.lower() in settings:
                settings[f"exclusive{bound}"] = settings.pop(bound.lower())
        if self.has_bad_pattern:
            del settings["pattern"]
        return [(keyword, *_LIMITS[keyword], setting) for keyword, setting in settings.items()]

    @cached_property
    def has_bad_pattern(self) -> bool:
        return "pattern" in self.raw and patterns.compiled(self.raw["pattern"]) is None

    @cached_property
    def _junctors(self) -> dict[str, list["Node"]]:
        found = {key: self.raw[key] for key in keywords.JUNCTORS if key in self.raw}
        found |= {"not": [self.raw["not"]]} if "not" in self.raw else {}
        return {keyword: list(map(Node, nodes)) for keyword, nodes in found.items()}

    @cached_property
    def _doubts(self) -> list[tuple[str, str]]:
        """Say what in this node is not understood, each with a mark of its setting."""
        unknown = keywords.SCHEMA.unknown(self.raw)
        for rule in self.raw.get(RULES, ()):
            unknown |= keywords.RULE.unknown(rule)
        choices = {
            "type": _TYPES,
            LIST_TYPE: ("atomic", "set", "map"),
            MAP_TYPE: ("atomic", "granular"),
        }
        for keyword, known in choices.items():
            if keyword in self.raw and self.raw[keyword] not in known:
                unknown[keyword] = self.raw[keyword]
        if self.has_bad_pattern:
            unknown["pattern"] = self.raw["pattern"]
        return [
            (f"has a setting of {keyword} that is not understood", f"{keyword} {setting}")
            for keyword, setting in unknown.items()
        ]


def _broken(path: Path, keyword: str, setting: Any) -> Flaw:
    words = f"breaks the schema's {keyword} {setting}"
    if keyword == "format" and setting in formats.NOT_ALWAYS_CHECKED:
        return Flaw(path, UNSURE, f"{words}, which not every apiserver checks")
    return Flaw(path, keyword, words)


def steps(value: Any) -> Iterator[tuple[Any, Any]]:
    """Give the keys or the indexes of a value, each with what it holds."""
    if isinstance(value, dict):
        return iter(value.items())
    return enumerate(value if isinstance(value, list) else ())


def _is_same(value: Any, known: Any) -> bool:
    """Compare as the apiserver does, for which no enum has null, and `true` is not 1."""
    return (
        value is not None and value == known and isinstance(value, bool) == isinstance(known, bool)
    )


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return repr(sorted((key, _spelled(item)) for key, item in value.items()))
    return repr(value)
