"""YAML or JSON as values, each with the place that its text takes."""

import json
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import yaml

from kube_discovery_proxy.system import yamltext

T = TypeVar("T")

# A CRD's schema nests far deeper than a policy does.
MAX_DEPTH = 200
# Of one document, with its aliases expanded.
MAX_VALUES = 2_000_000
# How many values aliases may add for each character. kubectl has a limit of about that size.
MAX_ALIASED = 20
MERGE = "<<"

_REST_OF_LINE = re.compile(r"(?:[ \t]++#[^\r\n]*+)?")
_TOO_MANY = f"a document of over {MAX_VALUES} values, aliases included; split it"
_TOO_MANY_ALIASED = "its aliases make too many values, as they do for kubectl; split it"
_NOT_BLANK = re.compile(r"\S")
_STARTS = (yaml.MappingStartEvent, yaml.SequenceStartEvent)
_ENDS = (yaml.MappingEndEvent, yaml.SequenceEndEvent)
_MAY_BE_TYPED = frozenset("-+.0123456789~nNyYtTfFoO")
_TYPED = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_WORDS = {
    spelling: value
    for words, value in {"y yes on true": True, "n no off false": False, "~ null ": None}.items()
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_WHOLE = re.compile(r"[-+]?(0[xX][\da-fA-F]+|0[oO]?[0-7]+|0[bB][01]+|[1-9]\d*|0)", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d{1,2})?", re.ASCII)


class Node:
    """A value and its place. `children` has a list's items, or keys and values in turn."""

    __slots__ = (
        "anchored",
        "children",
        "end",
        "height",
        "in_block",
        "is_block",
        "size",
        "start",
        "target",
        "value",
    )

    def __init__(self, start: int, end: int, value: Any) -> None:
        self.start = start
        self.end = end
        self.value = value
        self.children: list[Node] | None = None
        self.is_block = self.in_block = self.anchored = False
        # For an alias: the node that it names.
        self.target: Node | None = None
        self.size = 1
        self.height = 0

    def entries(self) -> Iterator[tuple["Node", "Node"]]:
        return pairs(self.children or [])

    def at(self, path: tuple[str | int, ...]) -> "Node":
        """Find the node at a path, or else the nearest one on the way to it."""
        node = self
        for step in path:
            inner = node.target or node
            if isinstance(step, int):
                child = inner.children[step] if inner.children else None
            else:
                entries = inner.entries() if isinstance(inner.value, dict) else ()
                child = None
                for key, value in entries:
                    child = value if key.value == step else child
            if child is None:
                break
            node = child
        return node


def pairs(items: Iterable[T]) -> Iterator[tuple[T, T]]:
    """Take items two at a time."""
    shared = iter(items)
    return zip(shared, shared, strict=True)


def documents(text: str, keys: Container[str] | None = None) -> Iterator[Node]:
    """Parse each document, or raise `yaml.YAMLError`.

    With `keys`, which are in lower case, the value of any other key is left out.
    """
    _check_size(text)
    for offset, piece in _pieces(text):
        next_event = yamltext.events(_parsable(piece))
        while event := next_event():
            if type(event) is yaml.DocumentStartEvent:
                root = _Reader(
                    piece, next_event, keys, event.start_mark.index if event.start_mark else 0
                ).node(next_event(), 0)
                stack = [root] if offset else []
                while stack:
                    node = stack.pop()
                    node.start = node.start + offset
                    node.end = node.end + offset
                    stack += node.children or ()
                yield root


def check_syntax(text: str) -> None:
    for _, piece in _pieces(text):
        yamltext.check_syntax(_parsable(piece))


def _check_size(text: str) -> None:
    """Refuse at once a document that has more lines and commas than it may have values."""
    for document in text.split("\n---") if len(text) > MAX_VALUES else ():
        if document.count("\n") + document.count(",") > MAX_VALUES:
            raise yaml.MarkedYAMLError(None, None, _TOO_MANY)


def _pieces(text: str) -> list[tuple[int, str]]:
    """Split a stream of JSON objects, as jq prints it, which is no YAML. Each has its offset."""
    pieces = []
    at = 0
    if text.lstrip().startswith("{") and re.search(r"\}\s*\{", text):
        with suppress(ValueError, RecursionError):
            while start := _NOT_BLANK.search(text, at):
                _, at = json.JSONDecoder().raw_decode(text, start.start())
                pieces.append((start.start(), text[start.start() : at]))
            return pieces
    return [(0, text)]


def _parsable(text: str) -> str:
    return yamltext.parsable(text, padding="\ue000\ue000")


def line_end(text: str, at: int) -> int:
    """Find the end of the comment that may follow a value."""
    match = _REST_OF_LINE.match(text, at)
    assert match
    return match.end()


def merged(bases: Any) -> dict[str, Any]:
    """Give the entries that a merge key with this value brings in."""
    mappings = reversed(bases) if isinstance(bases, list) else [bases]
    return {key: v for base in mappings if isinstance(base, dict) for key, v in base.items()}


@lru_cache(4096)
def plain_value(text: str) -> Any:
    """Read a scalar that has no quotes, as kubectl does. To it a date is text, and so is 12:30."""
    if text in _WORDS:
        return _WORDS[text]
    digits = text if text[0] in "._" else text.replace("_", "")
    if len(digits) < 100 and _WHOLE.fullmatch(digits):
        return int(digits, 8 if re.fullmatch(r"[-+]?0\d+", digits) else 0)
    return float(digits) if len(digits) < 100 and _FLOAT.fullmatch(digits) else text


def _as_a_key(text: str) -> str:
    """Spell a key that has no quotes as JSON gets it: `on` is "true"."""
    value = plain_value(text)
    return json.dumps(value) if isinstance(value, int) else text


class _Reader:
    def __init__(self, text: str, next_event: Any, keys: Container[str] | None, start: int) -> None:
        self._text = text
        self._start = start
        self._aliased = 0
        self._next = next_event
        self._keys = keys
        self._anchors: dict[str, Node] = {}

    def node(self, event: Any, depth: int, *, is_key: bool = False) -> Node:
        kind = type(event)
        node = Node(event.start_mark.index, event.end_mark.index, None)
        if kind is yaml.ScalarEvent:
            value = node.value = event.value
            is_bare = event.tag in _TYPED if event.tag else not event.style
            if is_bare and (not value or value[0] in _MAY_BE_TYPED):
                node.value = _as_a_key(value) if is_key else plain_value(value)
            elif event.style in ("|", ">"):
                node.is_block = True
                node.end = node.start + len(self._text[node.start : node.end].rstrip())
        elif kind is yaml.AliasEvent:
            target = self._anchors.get(event.anchor)
            if not target:
                raise _mistake("an alias with no anchor before it", event)
            node.target = target
            node.value = target.value
            node.size = target.size
            node.height = target.height
            self._aliased += target.size
            if depth + node.height > MAX_DEPTH:
                raise _mistake("nesting depth", event)
            if self._aliased > MAX_ALIASED * (node.end - self._start):
                raise _mistake(_TOO_MANY_ALIASED, event)
            return node
        else:
            self._fill(node, event, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
            node.anchored = True
        return node

    def _fill(self, node: Node, start: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _mistake("nesting depth", start)
        is_mapping = type(start) is yaml.MappingStartEvent
        last: Any = yaml.MappingEndEvent if is_mapping else yaml.SequenceEndEvent
        children = node.children = []
        keys = self._keys
        event = self._next()
        while type(event) is not last:
            child = self.node(event, depth + 1, is_key=is_mapping)
            if is_mapping:
                key = child
                event = self._next()
                if keys is None or key.value == MERGE or str(key.value).lower() in keys:
                    child = self.node(event, depth + 1)
                else:
                    child = self._skipped(event, depth + 1)
                children.append(key)
            children.append(child)
            node.size += child.size + is_mapping
            node.height = max(node.height, child.height + 1)
            if node.size > MAX_VALUES:
                raise _mistake(_TOO_MANY, start)
            event = self._next()
        node.is_block = not start.flow_style and bool(children)
        node.end = line_end(self._text, children[-1].end) if node.is_block else event.end_mark.index
        if not is_mapping:
            node.value = [child.value for child in children]
            return
        value: dict[str, Any] = {}
        for key, item in node.entries():
            if key.children is None:
                # To kubectl a merge overrides the keys before it.
                value |= merged(item.value) if key.value == MERGE else {str(key.value): item.value}
                key.in_block = node.is_block
            elif self._keys is None:
                raise _mistake("a key that is no text, as in a template", start)
        node.value = value

    def _skipped(self, event: Any, depth: int) -> Node:
        """Pass over a value that nobody has asked for. Only what has an anchor is read."""
        node = Node(event.start_mark.index, 0, None)
        unclosed = 0
        last = event
        while True:
            kind = type(event)
            if kind in _ENDS:
                unclosed -= 1
            elif event.anchor and kind is not yaml.AliasEvent:
                node.end = self.node(event, depth + unclosed).end
            elif kind not in _STARTS:
                last = event
            elif depth + unclosed > MAX_DEPTH:
                raise _mistake("nesting depth", event)
            else:
                unclosed += 1
            if not unclosed:
                node.end = max(node.end, last.end_mark.index - 1)
                return node
            event = self._next()


def _mistake(problem: str, event: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(None, None, problem, event.start_mark)
