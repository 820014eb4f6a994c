"""YAML and JSON files as people save them, read so that every mistake is found, with its place.

Scalars stay text until a caller says what they are, so an unquoted 1.30 is not 1.3.
"""

import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.system import yamltext
from kube_discovery_proxy.text import clip, suggest

T = TypeVar("T")

# A kubeconfig with a thousand clusters and inline certificates takes about 6 MiB.
MAX_BYTES = 16 << 20
MAX_DEPTH = 32
# Counted with aliases expanded, since a few lines of them can stand for billions.
MAX_VALUES = 200_000

# Bytes that are not UTF-8 survive the way to text and back.
_KEEP = "surrogateescape"
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}


def load(data: bytes, source: str) -> Node | None:
    """Give the file's one document, or None if it is empty."""
    if len(data) > MAX_BYTES:
        raise UserError(f"{source}: larger than {MAX_BYTES >> 20} MiB; is it the right file?")
    data = yamltext.parsable(data.decode(errors=_KEEP)).encode(errors=_KEEP)
    try:
        _check_size(data, source)
        documents = [node for node in yamltext.nodes(data, source) if not _is_null(node)]
    except yaml.YAMLError as error:
        text = data.decode(errors="replace")
        raise UserError(yamltext.explain(error, source, MAX_DEPTH, text)) from None
    # Such a text can be YAML all the same, but not the YAML that was meant.
    if re.search(rb"^[ -]*(\w+:)?\xc2\xa0", data, re.MULTILINE):
        raise UserError(yamltext.pasted(data.decode(errors="replace"), source))
    if len(documents) > 1:
        raise UserError(f"{place(documents[1])}: a second document; remove the --- and merge them")
    return documents[0] if documents else None


def child(node: Node | None, key: str) -> Node | None:
    """Give the value of exactly this key, if the node is a mapping that has one."""
    pairs = node.value if isinstance(node, MappingNode) else ()
    return next((v for k, v in pairs if k.value == key and not _is_null(v)), None)


def has_empty_item(node: Node) -> bool:
    return isinstance(node, SequenceNode) and any(map(_is_null, node.value))


def place(node: Node) -> str:
    mark = node.start_mark
    return f"{mark.name}:{mark.line + 1}:{mark.column + 1}"


def plain(node: Node | None) -> Any:
    """Give a node as ordinary Python values, for what is passed on unread."""
    try:
        return node and yaml.constructor.SafeConstructor().construct_document(node)
    except (yaml.YAMLError, ValueError):
        raise UserError(f"{node and place(node)}: not plain YAML; remove its tags") from None


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError(f"{clip(text)!r} is neither true nor false")
    return _BOOLEANS[text.lower()]


class Reader:
    """Takes values from nodes, and collects the mistakes instead of stopping at the first."""

    def __init__(self, forgiven: Collection[str] | None = None) -> None:
        """`forgiven` has the keys that may be in any case and with any dashes. None means all."""
        self._forgiven = forgiven
        self.bad_values: list[str] = []
        self.bad_keys: list[str] = []

    def complain(self, node: Node, message: str) -> None:
        self.bad_values.append(f"{place(node)}: {message}")

    def fields(
        self, node: Node | None, names: Collection[str], also: Collection[str] = ()
    ) -> dict[str, Node]:
        """Give a mapping's values by name, less the empty ones. `also` is never suggested."""
        if node is None or _is_null(node):
            return {}
        if not isinstance(node, MappingNode):
            self.complain(node, f"expected keys and values, with keys from {', '.join(names)}")
            return {}
        known = {*names, *also}
        forgiven = known if self._forgiven is None else known.intersection(self._forgiven)
        spellings = {_fold(name): name for name in forgiven}
        merged: dict[str, Node] = {}
        found: dict[str, Node] = {}
        for key, value in node.value:
            text = self.text(key)
            name = text if text in known else spellings.get(_fold(text))
            if text == "<<":
                for base in self.items(value):
                    merged = self.fields(base, names, also) | merged
            elif name is None:
                # Only its start: in `token:abc`, with the space missing, the rest is a secret.
                shown = clip(text.partition(":")[0], 40)
                self.bad_keys.append(f"{place(key)}: unknown key {shown!r}; {suggest(text, names)}")
            else:
                if name in found:
                    self.bad_keys.append(f"{place(key)}: {name} is repeated; keep one of them")
                if text == name or name not in found:
                    found[name] = value
        return {name: value for name, value in (merged | found).items() if not _is_null(value)}

    def items(self, node: Node | None) -> list[Node]:
        """Give a list's items. A single value counts as a list of one."""
        nodes = node.value if isinstance(node, SequenceNode) else [node]
        return [item for item in nodes if item is not None and not _is_null(item)]

    def text(self, node: Node | None) -> str:
        if isinstance(node, ScalarNode):
            return str(node.value)
        if node is not None:
            self.complain(node, "expected a single value, not a list or a mapping")
        return ""

    def texts(self, node: Node | None) -> list[str]:
        return [self.text(item) for item in self.items(node)]

    def parsed(self, node: Node | None, parse: Callable[[str], T]) -> T | None:
        """Give a value by `parse`, whose ValueError becomes a complaint. None if empty or bad."""
        text = self.text(node).strip()
        if node is None or not text:
            return None
        try:
            return parse(text)
        except ValueError as error:
            self.complain(node, str(error))
            return None


def _check_size(data: bytes, source: str) -> None:
    """Refuse a tree that is too deep or too large before it is built."""
    values = 0
    anchored: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    for event in iter(yamltext.events(data), None):
        if isinstance(event, yaml.AliasEvent):
            inside_itself = any(anchor == event.anchor for anchor, _ in unclosed)
            values += MAX_VALUES if inside_itself else anchored.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            anchored[anchor] = values - before
        if len(unclosed) > MAX_DEPTH:
            raise UserError(f"{source}: {yamltext.TOO_DEEP.format(MAX_DEPTH)}")
        if values > MAX_VALUES:
            raise UserError(f"{source}: over {MAX_VALUES} values, aliases included; shorten it")


def _is_null(node: Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def _fold(key: str) -> str:
    return re.sub(r"[-_\s]", "", key).lower()
