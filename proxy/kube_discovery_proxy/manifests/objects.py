"""A text that is decoded once, and the one finder of the objects in it."""

import re
from bisect import bisect, bisect_left
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import yaml

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.manifests import tree
from kube_discovery_proxy.manifests.edits import Cursor, Path
from kube_discovery_proxy.manifests.tree import Node

# Of one file.
MAX_BYTES = 32 << 20
# The keys that name an object, or lead to one.
_NAMING = frozenset({"apiversion", "kind", "metadata", "name", "namespace", "items", "objects"})
_IGNORE = re.compile(r"(?:^|\s)#+\s*kube-discovery-proxy:\s*ignore\b")


class Object(NamedTuple):
    # The number of its document.
    document: int
    place: Cursor
    kind: Kind
    line: int
    ignored: bool
    lines: range

    @property
    def name(self) -> str:
        return _text(_field(self.place.value, "metadata"), "name")

    @property
    def title(self) -> str:
        namespace = _text(_field(self.place.value, "metadata"), "namespace")
        return "/".join(filter(None, (namespace, self.name)))


@dataclass
class Text:
    """The text of a manifest. Whatever parses it raises `yaml.YAMLError` at a mistake."""

    text: str
    mark: str = ""
    encoding: str = "utf-8"
    # Whether an ignore comment counts in it.
    may_ignore: bool = True
    # The first byte that is no text, if there is one.
    bad_byte: int | None = None

    @classmethod
    def of(cls, data: bytes) -> "Text":
        encoding = {BOM_UTF16_LE: "utf-16-le", BOM_UTF16_BE: "utf-16-be"}.get(data[:2], "utf-8")
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            return cls(data.decode(encoding, errors="replace"), bad_byte=error.start)
        mark = "\ufeff" if text.startswith("\ufeff") else ""
        return cls(text.removeprefix(mark), mark, encoding)

    def encoded(self, text: str) -> bytes:
        """Give another text the form that this one had."""
        return (self.mark + text).encode(self.encoding)

    @cached_property
    def roots(self) -> list[Node]:
        return list(tree.documents(self._checked()))

    @cached_property
    def objects(self) -> list[Object]:
        return [item for numbered in enumerate(self.roots) for item in self._objects(*numbered)]

    def each_object(self, *, whole: bool = False) -> Iterator[Object]:
        """Find the objects a document at a time. Unless `whole`, they have only their names."""
        for numbered in enumerate(tree.documents(self._checked(), None if whole else _NAMING)):
            yield from self._objects(*numbered)

    def check_syntax(self) -> None:
        tree.check_syntax(self._checked())

    def line(self, document: int, path: Path) -> int:
        """Find the line of the value at this path, or else of the nearest one on the way to it."""
        return self.line_at(self.node(document, path).start)

    def node(self, document: int, path: Path) -> Node:
        return self.roots[document].at(path)

    def _checked(self) -> str:
        if self.bad_byte is not None:
            raise yaml.reader.ReaderError("", self.bad_byte, 0, self.encoding, "")
        return self.text

    def _objects(self, number: int, root: Node) -> Iterator[Object]:
        for place, kind in _find(Cursor(root.value)):
            node = root.at(place.path)
            first = self.line_at(node.start)
            last = self.line_at(node.end)
            line = self.line_at(node.at(("apiVersion",)).start)
            yield Object(
                number, place, kind, line, self.is_marked(first, last), range(first, last + 1)
            )

    def is_marked(self, first: int, last: int) -> bool:
        """Whether an ignore comment is about one of these lines."""
        return bisect_left(self._marked, first) < bisect_left(self._marked, last + 1)

    def line_at(self, index: int) -> int:
        return bisect(self._breaks, index - 1) + 1

    @cached_property
    def with_line_feeds(self) -> str:
        """The text, with a line feed for each line's end even if it has only carriage returns."""
        return self.text if "\n" in self.text else self.text.replace("\r", "\n")

    @cached_property
    def _breaks(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.with_line_feeds)]

    @cached_property
    def _marked(self) -> list[int]:
        """The lines that an ignore comment is about: its own, or else the next with a value."""
        if not (self.may_ignore and "kube-discovery-proxy" in self.text):
            return []
        marked = []
        waiting = False
        last = 0
        for number, line in enumerate([*self.with_line_feeds.split("\n"), "---"], 1):
            if line.startswith("---"):
                if waiting and last > 0:  # it stood at the end of its document
                    marked.append(last)
                waiting = waiting and not last
                last = 0
            waiting = waiting or bool(_IGNORE.search(line))
            if line.removeprefix("---").strip()[:1] not in ("", "#"):
                if waiting:
                    marked.append(number)
                waiting = False
                last = number
        return marked


def kind_of(place: Cursor) -> Kind | None:
    kind = Kind.of(_text(place.value, "apiVersion"), _text(place.value, "kind"))
    return kind if kind.version and kind.kind else None


def _find(root: Cursor) -> Iterator[tuple[Cursor, Kind]]:
    """Find the objects of a document, also in a List or in one of OpenShift's Templates."""
    stack: list[tuple[Cursor, Kind | None]] = [(root, None)]
    while stack:
        place, listed = stack.pop()
        kind = kind_of(place)
        name = _text(place.value, "kind")
        if isinstance(place.value, list):
            stack += ((item, listed) for item in reversed(list(place)))
        elif name.endswith("List") and "items" in place.value:
            # The items of a typed list, such as an IngressList, need not repeat their kind.
            of = kind and kind._replace(kind=name.removesuffix("List"))
            stack.append((place["items"], of if of and of.kind else None))
        elif name == "Template" and "objects" in place.value:
            stack.append((place["objects"], None))
        elif isinstance(place.value, dict) and kind:
            yield place, kind
        elif isinstance(place.value, dict) and listed:
            yield place, listed


def _field(mapping: Any, key: str) -> Any:
    """Read a field as Go does, in any letter case."""
    if not isinstance(mapping, dict):
        return None
    return mapping.get(key) or {k.lower(): v for k, v in mapping.items()}.get(key.lower())


def _text(mapping: Any, key: str) -> str:
    value = _field(mapping, key)
    return str(value).strip() if isinstance(value, str | int) else ""
