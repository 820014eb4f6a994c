"""A CRD's schema. v1 takes only a structural one, and prunes the fields that it does not name."""

import re
from collections.abc import Iterator

from kube_discovery_proxy.apis.keywords import PRESERVE
from kube_discovery_proxy.manifests.edits import Cursor, Edit, RefusedError, Set

_INT_OR_STRING = [{"type": "integer"}, {"type": "string"}]
# A branch of anyOf, allOf, oneOf or not may only restrict values.
_NOT_IN_BRANCHES = ("type", "description", "title", "default", "additionalProperties", "nullable")


def convert(root: Cursor, *, preserves: bool) -> list[Edit]:
    """Make a schema fit v1. `preserves` says that the CRD kept unknown fields."""
    metadata = root["properties.metadata"]
    if root["type"].value != "object" or root["additionalProperties"]:
        raise _not_structural(root, "must have type: object, and no additionalProperties")
    named = {field.path[-1] for field in metadata["properties"]}
    if {field.path[-1] for field in metadata} - {"type", "properties"} or named - {
        "name",
        "generateName",
    }:
        raise _not_structural(metadata, "may only restrict name and generateName")
    for key, wanted in {"apiVersion": "string", "kind": "string", "metadata": "object"}.items():
        field = root["properties"][key]
        if field and field["type"].value != wanted:
            raise _not_structural(field, f"must have type: {wanted}")
    edits: list[Edit] = []
    for node in _nodes(root):
        _check(node)
        is_map = node["additionalProperties"].value
        prunes = node["type"].value == "object" and not (is_map or node[PRESERVE].value)
        if preserves and prunes and node.path != metadata.path:
            edits.append(Set(node[PRESERVE].path, value=True))
    return edits


def _nodes(root: Cursor) -> Iterator[Cursor]:
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += node["properties"]
        stack += (
            node[key]
            for key in ("items", "additionalProperties")
            if isinstance(node.value.get(key), dict)
        )


def _check(node: Cursor) -> None:
    fields = node.value
    if not isinstance(fields, dict):
        raise _not_structural(node, "is no schema")
    if not (fields.get("type") or fields.get("x-kubernetes-int-or-string") or fields.get(PRESERVE)):
        raise _not_structural(node, "has no type")
    if fields.get("type") == "array" and not isinstance(fields.get("items"), dict):
        raise _not_structural(node, "is an array with no schema for its items")
    if re.search(r"\(\?<?[=!]", str(fields.get("pattern", ""))):
        raise _not_structural(node, "has a pattern that looks around, which Go cannot read")
    if not fields.keys().isdisjoint(("anyOf", "allOf", "oneOf", "not")):
        for branch in _branches(node):
            _check_branch(branch, node)


def _branches(node: Cursor) -> Iterator[Cursor]:
    for key in ("anyOf", "allOf", "oneOf"):
        if not (key == "anyOf" and node[key].value == _INT_OR_STRING):
            yield from node[key]
    if node["not"]:
        yield node["not"]


def _check_branch(branch: Cursor, outside: Cursor) -> None:
    for field in branch:
        key = str(field.path[-1])
        if field.value and (key in _NOT_IN_BRANCHES or key.startswith("x-kubernetes-")):
            raise _not_structural(field, "is not allowed inside anyOf, allOf, oneOf or not")
    inner = [
        (field, outside["properties"].child(str(field.path[-1]))) for field in branch["properties"]
    ]
    inner += [(branch["items"], outside["items"])] if branch["items"] else []
    for part, declared in inner:
        if not declared:
            raise _not_structural(part, "is not declared outside its branch too")
        _check_branch(part, declared)
    for each in _branches(branch):
        _check_branch(each, outside)


def _not_structural(place: Cursor, why: str) -> RefusedError:
    return place.refuse(f"{why}, and v1 demands a structural schema")
