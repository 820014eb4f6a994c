"""A value while it is edited. Each part remembers the text that it came from."""

from typing import Any

from kube_discovery_proxy.manifests.edits import Cursor, Edit, Move, Path, RefusedError, Remove, Set
from kube_discovery_proxy.manifests.tree import Node, pairs


class Draft:
    """A value under edit. `node` has its text and `key` its key's, unless it is new."""

    __slots__ = ("_value", "children", "is_copy", "is_set", "key", "node")

    def __init__(self, value: Any, node: Node | None = None, key: Node | None = None) -> None:
        self._value = value
        self.node = node
        self.key = key
        # By key or by index. None until an edit leads through it.
        self.children: dict[str | int, Draft] | None = None
        self.is_set = self.is_copy = False

    @property
    def is_list(self) -> bool:
        return isinstance(self._value, list)

    @property
    def is_collection(self) -> bool:
        return isinstance(self._value, list | dict)

    def value(self) -> Any:
        if self.children is None:
            return self._value
        values = {key: child.value() for key, child in self.children.items()}
        return list(values.values()) if self.is_list else values

    def open(self) -> dict[str | int, "Draft"]:
        if self.children is not None:
            return self.children
        if self._value is None:
            self._value = {}
            self.is_set = True
        has_text = self.node and self.node.children and not self.is_set
        nodes = self.node.children or [] if self.node and has_text else []
        if isinstance(self._value, list):
            self.children = {
                n: Draft(item, nodes[n] if nodes else None) for n, item in enumerate(self._value)
            }
        elif isinstance(self._value, dict):
            own = {str(k.value): (v, k) for k, v in pairs(nodes)}
            self.children = {key: Draft(v, *own.get(key, ())) for key, v in self._value.items()}
        else:
            raise RefusedError("it has a single value where a mapping belongs")
        return self.children

    def apply(self, edits: list[Edit]) -> None:
        for edit in edits:
            last = edit.path[-1]
            if isinstance(edit, Remove):
                del self._holder(edit.path)[last]
            elif isinstance(edit, Set):
                place = self._holder(edit.path).setdefault(last, Draft(None))
                place._value = edit.value
                place.children = None
                place.is_set = True
            else:
                self._move(edit)

    def _move(self, edit: Move) -> None:
        holder = self._holder(edit.source)
        key = edit.source[-1]
        moved = holder[key]._copy() if edit.keep_source else holder.pop(key)
        siblings = self._holder(edit.path)
        there = siblings.pop(edit.path[-1], None)
        if there and there.value() not in (None, {}):
            raise Cursor(None, edit.path).refuse("is there already, beside its old form")
        siblings[edit.path[-1]] = moved

    def _holder(self, path: Path) -> dict[str | int, "Draft"]:
        children = self.open()
        for step in path[:-1]:
            children = children.setdefault(step, Draft(None)).open()
        return children

    def _copy(self) -> "Draft":
        copy = Draft(self._value, self.node, self.key)
        copy.is_set = self.is_set
        copy.is_copy = True
        if self.children is not None:
            copy.children = {key: child._copy() for key, child in self.children.items()}
        return copy


def applied(value: Any, edits: list[Edit]) -> Any:
    draft = Draft(value)
    draft.apply(edits)
    return draft.value()
