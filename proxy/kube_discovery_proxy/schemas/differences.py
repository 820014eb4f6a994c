"""How two schemas of one kind differ, in a form that is small enough for the vendors' table."""

from collections.abc import Iterator

from kube_discovery_proxy.apis.keywords import EMBEDDED, PRESERVE, RULES, SchemaNode
from kube_discovery_proxy.schemas.node import GONE
from kube_discovery_proxy.schemas.validation import Schema

# For each field that differs: its own keywords before and after, or None where it is absent.
# A field is spelled with dots, with `*` for the items of a list and `%` for the values of a map.
Differences = dict[str, tuple[SchemaNode | None, SchemaNode | None]]

_INNER = {"*": "items", "%": "additionalProperties"}
_SAYS_NOTHING = ("properties", *_INNER.values(), RULES, PRESERVE, "x-kubernetes-map-type")


def between(old: SchemaNode, new: SchemaNode) -> Differences:
    found = dict(_walk(old, new, ""))
    return {f: pair for f, pair in found.items() if f.split(".")[0] not in ("status", "metadata")}


def schemas(differences: Differences) -> tuple[Schema, Schema]:
    """Make the two partial schemas that differ in just this way."""
    roots: tuple[SchemaNode, SchemaNode] = {}, {}
    for field, pair in differences.items():
        for node, own in zip(roots, pair, strict=True):
            for step in filter(None, field.split(".")):
                holder = node if step in _INNER else node.setdefault("properties", {})
                node = holder.setdefault(_INNER.get(step, step), {})
            node.update({GONE: True} if own is None else own)
    before, after = (Schema(root, keeps_unknown=True, for_files=True) for root in roots)
    return before, after


def shared(nodes: list[SchemaNode]) -> Iterator[int]:
    """Give the `id` of each part that is the same in all of these schemas."""
    if any(node.get(PRESERVE) != nodes[0].get(PRESERVE) for node in nodes):
        return  # a list passes that on to its items
    children = list(map(_children, nodes))
    for step, first in children[0].items():
        if all(step in own for own in children):
            parts = [own[step] for own in children]
            yield from map(id, parts) if all(part == first for part in parts) else shared(parts)


def only_adds(old: SchemaNode, new: SchemaNode) -> bool:
    """Tell whether a schema is another with more optional fields, which no object can have yet."""
    if old == new:
        return True
    before = _children(old)
    after = _children(new)
    inner = {key for key in ("properties", *_INNER.values()) if isinstance(new.get(key), dict)}
    own = (old.keys() | new.keys()) - inner
    return (
        not old.keys() & {PRESERVE, EMBEDDED}
        and all(old.get(key) == new.get(key) for key in own)
        and before.get("metadata") == after.get("metadata")  # which every object has
        and all(step in after and only_adds(node, after[step]) for step, node in before.items())
        and not any(step in _INNER or "default" in after[step] for step in after.keys() - before)
    )


def fragile(differences: Differences) -> tuple[str, ...]:
    """Name the fields that a patch cannot set in the same way before and after."""
    fields = []
    for field, (old, new) in differences.items():
        steps = [step for step in field.split(".") if step not in _INNER]
        if old is None:
            continue
        if "default" in old and new is not None and old["default"] != new.get("default"):
            # A patch that makes the mapping around it would get the new default.
            fields.append(".".join(steps[: max(len(steps) - 1, 2)]))
        elif new is None or any(old.get(k) != new[k] for k in new.keys() - {"required", "default"}):
            fields.append(".".join(steps))
    return tuple(fields)


def _walk(
    old: SchemaNode, new: SchemaNode, field: str
) -> Iterator[tuple[str, tuple[SchemaNode | None, SchemaNode | None]]]:
    before = _own(old)
    after = _own(new)
    if old.get(PRESERVE) and not new.get(PRESERVE) and "%" not in _children(new):
        yield field, ({}, None)  # it now prunes, and only the whole schema could tell what
        return
    if differing := {key for key in before | after if before.get(key) != after.get(key)}:
        yield field, (_only(before, differing), _only(after, differing))
    old_children = _children(old)
    new_children = _children(new)
    for step in old_children | new_children:
        inner = f"{field}.{step}".lstrip(".")
        if step not in old_children:
            if "default" in new_children[step]:
                yield inner, (None, _only(new_children[step], {"default"}))
        elif step in new_children:
            yield from _walk(old_children[step], new_children[step], inner)
        elif not (new.get(PRESERVE) or "%" in new_children):
            yield inner, ({}, None)


def _own(node: SchemaNode) -> SchemaNode:
    own = {key: value for key, value in node.items() if key not in _SAYS_NOTHING}
    return own | {key: sorted(own[key], key=str) for key in own.keys() & {"required", "enum"}}


def _only(node: SchemaNode, keys: set[str]) -> SchemaNode:
    return {key: value for key, value in node.items() if key in keys}


def _children(node: SchemaNode) -> dict[str, SchemaNode]:
    inner = {step: node[key] for step, key in _INNER.items() if isinstance(node.get(key), dict)}
    return {**node.get("properties", {}), **inner}
