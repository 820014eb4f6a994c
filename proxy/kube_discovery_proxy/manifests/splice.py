"""Writing an edited value back into its text. All that did not change stays as it was typed."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import yaml

from kube_discovery_proxy.manifests import tree
from kube_discovery_proxy.manifests.draft import Draft
from kube_discovery_proxy.manifests.edits import Edit, RefusedError
from kube_discovery_proxy.manifests.tree import MERGE, Node

_PLAIN = re.compile(r"[A-Za-z/][\w./-]*", re.ASCII)
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")
_COMMENT = re.compile(r"(?<=\s)#[^\r\n]*")
# What an anchor stands for once its entry is removed. No value equals it.
_GONE = object()

# Each as its key and its draft.
Entries = list[tuple[str, Draft]]


def rewrite(
    text: str, roots: list[Node], edits: Mapping[int, list[Edit]], layout: str | None = None
) -> tuple[str, list[Any]]:
    """Give the text after the edits to each numbered document, and the values that it should hold.

    `layout` is what was parsed, if that was not the text itself. The two have the same length.
    """
    pieces = []
    values = [root.value for root in roots]
    at = 0
    for number in sorted(edits):
        root = roots[number]
        draft = Draft(root.value, root)
        draft.apply(edits[number])
        pieces += [text[at : root.start], _Writer(text, layout or text, draft).write()]
        values[number] = draft.value()
        at = root.end
    return "".join([*pieces, text[at:]]), values


def checked(text: str, roots: list[Node], edits: Mapping[int, list[Edit]]) -> str:
    """Rewrite a text, and refuse a result that does not parse to just what was meant."""
    new, meant = rewrite(text, roots, edits)
    try:
        if [root.value for root in tree.documents(new)] == meant:
            return new
    except yaml.YAMLError:
        pass
    raise RefusedError("the edited text would not read back as it was meant")


class _Writer:
    def __init__(self, text: str, layout: str, root: Draft) -> None:
        assert root.node
        self._text = text
        self._layout = layout
        self._root = root
        own = layout[root.node.start : root.node.end]
        self._newline = "\r\n" if "\r\n" in own else "\n"
        self._is_json = bool(re.match(r'[\[{\s]+"', own))
        self._step, self._dash = _indents(own, is_json=self._is_json)
        # What each anchor that an edit has reached now stands for.
        self._anchors = {id(d.node): d.value() for d in _opened(root) if d.node and d.node.anchored}
        # The keys whose entries are still somewhere, if only in another place.
        self._written = {id(c.key) for d in _opened(root) for c in (d.children or {}).values()}
        self._anchors |= dict.fromkeys(map(id, self._removed_anchors()), _GONE)
        if self._anchors:
            _open_all(root)  # any alias may now stand for something else

    def write(self) -> str:
        before = len(self._written)
        text = self.text_of(self._root)
        return text if len(self._written) == before else self.text_of(self._root)

    def text_of(self, draft: Draft) -> str:
        """Write the text that takes the place of a draft's node."""
        node = draft.node
        assert node
        old = self._text[node.start : node.end]
        if node.target:
            is_right = self._now(node) == draft.value()
            return old if is_right else self._flow(Draft(draft.value()))
        if draft.is_set:
            return self._replaced(node, draft)
        if draft.children is None or node.children is None:
            return old
        if draft.is_list:
            items = zip(node.children, draft.children.values(), strict=True)
            return self._with(node, [(n.start, n.end, self.text_of(item)) for n, item in items])
        return self._block_mapping(draft) if node.is_block else self._flow_mapping(draft)

    def _removed_anchors(self) -> Iterator[Node]:
        edited = (d.node for d in _opened(self._root) if d.node and type(d.node.value) is dict)
        stack = [
            value
            for node in edited
            for key, value in node.entries()
            if id(key) not in self._written and key.value != MERGE
        ]
        while stack:
            node = stack.pop()
            stack += node.children or ()
            if node.anchored:
                yield node

    def _now(self, node: Node) -> Any:
        if node.target:
            return self._anchors.get(id(node.target), node.value)
        return (
            [self._now(item) for item in node.children or ()]
            if type(node.value) is list
            else node.value
        )

    def _with(self, node: Node, changes: list[tuple[int, int, str]]) -> str:
        pieces = []
        at = node.start
        for start, end, new in sorted(changes, key=lambda change: change[:2]):
            pieces += [self._text[at:start], new]
            at = max(at, end)
        return "".join([*pieces, self._text[at : node.end]])

    def _replaced(self, node: Node, draft: Draft) -> str:
        old = self._text[node.start : node.end]
        value = draft.value()
        if isinstance(value, str) and isinstance(node.value, str):
            if node.is_block and "\n" in value.rstrip("\n"):
                header, margin = re.match(r"(.*\n)(?:\s*\n)?( *)", old).groups()  # type: ignore[union-attr]
                lines = (line and margin + line for line in value.rstrip().split("\n"))
                return str(header + self._newline.join(lines))
            if _PLAIN.fullmatch(value) and node.value and old.count(node.value) == 1:
                return old.replace(node.value, value)
        properties = _PROPERTIES.match(old)
        return (properties[0] if properties else "") + self._flow(draft)

    def _plan(self, draft: Draft) -> tuple[list[Entries], Entries]:
        """Find what takes the place of each old entry, and the new entries that take none."""
        assert draft.node
        assert draft.children is not None
        old = list(draft.node.entries())
        slots: list[Entries] = [[] for _ in old]
        numbers = {id(key): number for number, (key, _) in enumerate(old)}
        inherited: dict[str, Any] = {}
        for (key, value), slot in zip(old, slots, strict=True):
            bases = tree.merged(self._now(value)) if key.value == MERGE else None
            if bases is not None and bases.keys() <= draft.children.keys():
                inherited = bases
                slot.append((MERGE, Draft(self._now(value), value, key)))
        loose = []
        for name, child in draft.children.items():
            origins = [numbers[id(d.key)] for d in _moved_in(child) if id(d.key) in numbers]
            if origins:
                slots[min(origins)].append((str(name), child))
            elif name not in inherited or inherited[str(name)] != child.value():
                loose.append((str(name), child))
        return slots, loose

    def _block_mapping(self, draft: Draft) -> str:
        node = draft.node
        assert node
        old = list(node.entries())
        (slots, loose) = self._plan(draft)
        column = self._column(old[0][0].start)
        gap = self._newline + " " * column
        # A default goes first, or after a first entry that is short. There no block follows it.
        first = old[0][1]
        is_short = first.children is None and not first.is_block
        slots[0] = slots[0] + loose if is_short else loose + slots[0]
        changes = []
        for (key, value), slot in zip(old, slots, strict=True):
            start = key.start
            end = self._end_of(key, value)
            texts = [self._block_entry(name, child, column) for name, child in slot]
            if id(key) not in self._written and key.value != MERGE:
                texts += _COMMENT.findall(self._layout[start:end])
            if not texts and self._layout.endswith(gap, 0, start) and start > node.start:
                start -= len(gap)
            changes.append((start, end, gap.join(texts)))
        return self._with(node, changes).removeprefix(gap)

    def _block_entry(self, name: str, draft: Draft, column: int) -> str:
        node = draft.node
        key = draft.key
        if node and key and self._keeps_text(draft) and key.in_block:
            colon = self._layout.index(":", key.end) + 1
            body = self.text_of(draft)
            start = max(node.start, colon)
            space = " " if node.start == node.end and body else ""
            head = self._renamed(key, name) + self._text[key.end : start] + space
            entry = head + body + self._text[max(node.end, colon) : self._end_of(key, node)]
            return self._shifted(entry, column - self._column(key.start))
        comments = self._comments_of(draft)
        head = f"{self._scalar(name)}:"
        if not (draft.is_collection and draft.value()):
            return f"{head} {self._flow(Draft(draft.value()))}{comments}"
        inner = column + (self._dash if draft.is_list else self._step)
        return head + comments + self._newline + " " * inner + self._block(draft, inner)

    def _block(self, draft: Draft, column: int) -> str:
        if not (draft.is_collection and draft.value()):
            return self._flow(Draft(draft.value()))
        children = self._fresh(draft)
        if draft.is_list:
            lines = [f"- {self._block(item, column + 2)}" for item in children.values()]
        else:
            lines = [self._block_entry(str(name), item, column) for name, item in children.items()]
        return (self._newline + " " * column).join(lines)

    def _flow_mapping(self, draft: Draft) -> str:
        node = draft.node
        assert node
        old = list(node.entries())
        (slots, loose) = self._plan(draft)
        if not old:
            return self._replaced(node, draft)
        slots[-1] += loose
        start = old[0][0].start
        end = old[-1][1].end
        between = [self._text[a[1].end : b[0].start] for a, b in pairwise(old)]
        margin = None
        if "\n" in self._layout[node.start : start]:
            margin = self._margin(start)
        comma = f",{self._newline}{margin}" if margin is not None else (between or [", "])[0]
        comma = ", " if "#" in comma else comma
        pieces: list[str] = []
        for number, slot in enumerate(slots):
            before = between[number - 1] if number else ""
            if not (slot and any(slots[:number])):  # there is no entry on one side of this comma
                before = before.replace(",", "", 1) if "#" in before else ""
            pieces += [before, comma.join(self._flow_entry(*entry, margin) for entry in slot)]
        return self._with(node, [(start, end, "".join(pieces))])

    def _flow_entry(self, name: str, draft: Draft, margin: str | None) -> str:
        node = draft.node
        key = draft.key
        if node and key and self._keeps_text(draft) and not key.in_block:
            entry = (
                self._renamed(key, name) + self._text[key.end : node.start] + self.text_of(draft)
            )
            if margin is None:
                return entry
            old = self._margin(key.start)
            return entry.replace(f"\n{old}", f"\n{margin}")
        if self._comments_of(draft):
            self._written.discard(id(key))  # so its comments stay behind
        return f"{self._scalar(name)}: {self._flow(draft, margin)}"

    def _flow(self, draft: Draft, margin: str | None = None) -> str:
        """Write a value in flow style. With a `margin`, it takes several lines."""
        if not draft.is_collection:
            return self._scalar(draft.value())
        children = self._fresh(draft)
        unit = "\t" if margin and "\t" in margin else " " * self._step
        inner = None if margin is None or not children else margin + unit
        if draft.is_list:
            parts = [self._flow(item, inner) for item in children.values()]
            (left, right) = "[]"
        else:
            parts = [self._flow_entry(str(name), item, inner) for name, item in children.items()]
            left, right = "{}"
        if inner is None:
            return left + ", ".join(parts) + right
        gap = self._newline + inner
        return f"{left}{gap}{f',{gap}'.join(parts)}{self._newline}{margin}{right}"

    def _fresh(self, draft: Draft) -> dict[str | int, Draft]:
        """Give a draft's children, with no text of their own if they are written anew."""
        return Draft(draft.value()).open() if draft.node and not draft.is_set else draft.open()

    def _keeps_text(self, draft: Draft) -> bool:
        node = draft.node
        assert node
        if draft.is_copy and re.search(r"[\s\[{][&*]", self._layout[node.start - 1 : node.end]):
            return False  # an anchor must not be there twice, nor an alias before it
        if node.anchored or not draft.is_collection:
            return True
        was_empty = not (node.children or node.target)
        return not draft.is_set and (draft.children is None or was_empty != bool(draft.children))

    def _comments_of(self, draft: Draft) -> str:
        if not (draft.node and draft.key) or draft.is_copy:
            return ""
        old = self._layout[draft.key.start : self._end_of(draft.key, draft.node)]
        return "".join(f" {comment}" for comment in _COMMENT.findall(old))

    def _end_of(self, key: Node, value: Node) -> int:
        end = max(value.end, self._layout.index(":", key.end) + 1)
        return end if value.is_block else tree.line_end(self._layout, end)

    def _renamed(self, key: Node, name: str) -> str:
        return self._text[key.start : key.end].replace(str(key.value), name)

    def _scalar(self, value: Any) -> str:
        is_plain = isinstance(value, str) and _PLAIN.fullmatch(value) and len(value) > 1
        if is_plain and not self._is_json and tree.plain_value(value) == value:
            return str(value)
        return json.dumps(value, ensure_ascii=False)

    def _column(self, at: int) -> int:
        return at - self._layout.rfind("\n", 0, at) - 1

    def _margin(self, at: int) -> str:
        line = self._layout[at - self._column(at) : at]
        return line[: len(line) - len(line.lstrip())]

    def _shifted(self, text: str, columns: int) -> str:
        if columns < 0:
            return re.sub(rf"\n {{0,{-columns}}}", "\n", text)
        return re.sub(r"\n(?![\r\n])", "\n" + " " * columns, text) if columns else text


def _indents(text: str, *, is_json: bool) -> tuple[int, int]:
    """How far this document indents a mapping, and a list's dash."""
    opening = r"[{\[]" if is_json else ":"
    nested = re.search(rf"(?m)^( *)[^\s#-].*{opening}\r?\n\1( +)[^\s#-]|^{opening}\r?\n( +)", text)
    listed = re.search(r"(?m)^( *)[^\s#-].*:\r?\n\1( *)- ", text)
    return len(nested[2] or nested[3]) if nested else 2, len(listed[2]) if listed else 0


def _opened(draft: Draft) -> Iterator[Draft]:
    stack = [draft]
    while stack:
        draft = stack.pop()
        if (draft.children is not None or draft.is_set) and not draft.is_copy:
            yield draft
            stack += (draft.children or {}).values()


def _open_all(draft: Draft) -> None:
    if draft.is_collection and (draft.children or (draft.node and draft.node.children)):
        for child in draft.open().values():
            _open_all(child)


def _moved_in(draft: Draft) -> Iterator[Draft]:
    """Itself if it has a key in the text, or else those that were moved into it."""
    if draft.key and not draft.is_copy:
        yield draft
    elif not draft.node:
        for child in (draft.children or {}).values():
            yield from _moved_in(child)
