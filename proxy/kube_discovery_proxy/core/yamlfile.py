"""YAML and JSON files as people save them, read so that every mistake is found, with its place.

Scalars stay text until a caller says what they are, so an unquoted 1.30 is not 1.3.
"""

import codecs
import io
import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from kube_discovery_proxy.core.errors import UserError
from kube_discovery_proxy.core.text import clip, suggest

T = TypeVar("T")

# A kubeconfig with a thousand clusters and inline certificates takes about 6 MiB.
MAX_BYTES = 16 << 20
MAX_DEPTH = 32
# Counted with aliases expanded, since a few lines of them can stand for billions.
MAX_VALUES = 200_000

_TOO_DEEP = f"nested deeper than {MAX_DEPTH} levels; flatten it"
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}


def load(data: bytes, source: str) -> Node | None:
    """The file's one document, or None if it is empty."""
    if len(data) > MAX_BYTES:
        raise UserError(f"{source}: larger than {MAX_BYTES >> 20} MiB; is it the right file?")
    text = _decode(data, source)
    if text.lstrip().startswith("{"):  # JSON may be indented with tabs, and YAML may not
        text = text.replace("\t", " ")
    try:
        _check_size(text, source)
        stream = io.StringIO(text)
        stream.name = source
        documents = [node for node in yaml.compose_all(stream, _Loader) if not _is_null(node)]
    except yaml.YAMLError as error:
        # Not str(error), which can quote the line, and with it a token.
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        where = f"{source}:{mark.line + 1}:{mark.column + 1}" if mark else source
        if "nesting depth" in str(problem):  # libyaml reads ahead, and may meet its own limit first
            raise UserError(f"{source}: {_TOO_DEEP}") from None
        raise UserError(
            f"{where}: not valid YAML: {problem or 'it has control characters'}; "
            "indent with spaces, and quote values that start with * or hold a colon"
        ) from None
    if len(documents) > 1:
        raise UserError(f"{place(documents[1])}: a second document; remove the --- and merge them")
    return documents[0] if documents else None


def place(node: Node) -> str:
    mark = node.start_mark
    return f"{mark.name}:{mark.line + 1}:{mark.column + 1}"


def plain(node: Node | None) -> Any:
    """A node as ordinary Python values, for what is passed on unread."""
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

    def __init__(self) -> None:
        self.bad_values: list[str] = []
        self.bad_keys: list[str] = []

    def complain(self, node: Node, message: str) -> None:
        self.bad_values.append(f"{place(node)}: {message}")

    def fields(self, node: Node | None, names: Collection[str]) -> dict[str, Node]:
        """A mapping's values by name, whatever the keys' case and dashes. Leaves out empty keys."""
        if node is None or _is_null(node):
            return {}
        if not isinstance(node, MappingNode):
            self.complain(node, f"expected keys and values, with keys from {', '.join(names)}")
            return {}
        spellings = {_fold(name): name for name in names}
        merged: dict[str, Node] = {}
        found: dict[str, Node] = {}
        for key, value in node.value:
            text = self.text(key)
            name = spellings.get(_fold(text))
            if text == "<<":
                for base in self.items(value):
                    merged = self.fields(base, names) | merged
            elif name is None:
                # Only its start: in `token:abc`, with the space missing, the rest is a secret.
                shown = clip(text.partition(":")[0], 40)
                self.bad_keys.append(f"{place(key)}: unknown key {shown!r}; {suggest(text, names)}")
            else:
                if name in found:
                    self.bad_keys.append(f"{place(key)}: {name} is repeated; keep one of them")
                found[name] = value
        return {name: value for name, value in (merged | found).items() if not _is_null(value)}

    def items(self, node: Node | None) -> list[Node]:
        """A list's items. A single value counts as a list of one."""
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
        """A value by `parse`, whose ValueError becomes a complaint. None if empty or bad."""
        text = self.text(node).strip()
        if node is None or not text:
            return None
        try:
            return parse(text)
        except ValueError as error:
            self.complain(node, str(error))
            return None


def _decode(data: bytes, source: str) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{source}:{line}: not UTF-8 or UTF-16 text; save it as UTF-8") from None


def _check_size(text: str, source: str) -> None:
    """Refuse a tree that is too deep or too large before it is built."""
    values = 0
    anchored: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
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
            raise UserError(f"{source}: {_TOO_DEEP}")
        if values > MAX_VALUES:
            raise UserError(f"{source}: over {MAX_VALUES} values, aliases included; shorten it")


def _is_null(node: Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def _fold(key: str) -> str:
    return re.sub(r"[-_\s]", "", key).lower()
