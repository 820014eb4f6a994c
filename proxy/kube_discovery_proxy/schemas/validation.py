"""Judging an object by the schema of one version, as the apiserver does when it is written."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

from kube_discovery_proxy.apis.keywords import EMBEDDED, PRESERVE, SchemaNode
from kube_discovery_proxy.manifests.edits import Path
from kube_discovery_proxy.schemas import rules
from kube_discovery_proxy.schemas.flaw import ERROR, LOST, RESOURCE, RULE, UNSURE, Flaw
from kube_discovery_proxy.schemas.node import GONE, Node, steps

_OWN_FIELDS = ("apiVersion", "kind", "metadata")
# What is the controller's to write, and what SOPS adds to a file.
_NOT_JUDGED_IN_FILES = ("status", "sops")
# What another tool fills in.
_PLACEHOLDER = re.compile(r"\$\{|\{\{|^ENC\[")
_NOT_IN_SCHEMA = "is not in the schema"


@dataclass
class Judged:
    # The object as it would be stored.
    value: Any = None
    flaws: list[Flaw] = field(default_factory=list)
    # The defaults that it was given.
    defaults: dict[Path, Any] = field(default_factory=dict)

    def beyond(self, *others: "Judged") -> list[Flaw]:
        """Give the flaws that not all of these other judgements have too."""
        known = [{flaw.key for flaw in other.flaws} for other in others] or [set()]
        return [flaw for flaw in self.flaws if not all(flaw.key in keys for keys in known)]


class Schema:
    """The schema of one version.

    If it `keeps_unknown` fields, only one that is marked as gone is pruned. If it is `for_files`,
    it allows what a tool changes before an object is applied: placeholders, and a patch's keys.
    """

    def __init__(
        self,
        root: SchemaNode,
        *,
        settled: Container[int] = (),
        keeps_unknown: bool = False,
        for_files: bool = False,
    ) -> None:
        self.root = Node(root, settled)
        self._keeps_unknown = keeps_unknown
        self._for_files = for_files

    def judge(self, item: dict[str, Any]) -> Judged:
        skipped = _NOT_JUDGED_IN_FILES if self._for_files else ()
        own = {key: value for key, value in item.items() if key not in skipped}
        judged = Judged()
        judged.value = self._stored(own, self.root, (), judged, keeps=False)
        flaws = [flaw for flaw in judged.flaws if not (flaw.path and flaw.path[0] in skipped)]
        if self.root.has_rules:
            # The rules of a value with the wrong type would only say the same again.
            wrong = [flaw.path for flaw in flaws if flaw.keyword in ("type", "required")]
            flaws += rules.broken(judged.value, self.root, wrong)
        if self._for_files:
            flaws = [flaw for flaw in flaws if not _is_filled_in_later(flaw, judged.value)]
        judged.flaws = list(dict.fromkeys(flaws))
        return judged

    def at_defaults(self, item: dict[str, Any]) -> Iterator[Path]:
        """Find the fields that hold just what they would get if they were left out."""
        return self._at_defaults(item, self.root, ())

    def _at_defaults(self, value: Any, node: Node, path: Path) -> Iterator[Path]:
        for step, item in steps(value) if node.has_defaults else ():
            inner = node.child(step)
            if inner and inner.has_defaults:
                if step in node.defaulted and item == self.of_default(inner).value:
                    yield (*path, step)
                yield from self._at_defaults(item, inner, (*path, step))

    def of_default(self, node: Node, path: Path = ("default",)) -> Judged:
        """Judge a node's default, which gets the defaults of its own fields too."""
        judged = Judged()
        judged.value = self._stored(node.raw["default"], node, path, judged, keeps=False)
        return judged

    def _stored(self, value: Any, node: Node, path: Path, judged: Judged, *, keeps: bool) -> Any:
        """Prune and default a value, and then judge it. A list passes on that it `keeps` all."""
        if node.is_settled and not node.has_defaults:
            return value
        keeps = keeps or PRESERVE in node.raw
        if value is None and "default" in node.raw and not node.is_nullable:
            value = node.raw["default"]
        if isinstance(value, dict):
            value = self._stored_mapping(value, node, path, judged, keeps=keeps)
        elif isinstance(value, list):
            value = [
                self._stored(item, node.items, (*path, number), judged, keeps=keeps)
                for number, item in enumerate(value)
            ]
        judged.flaws += node.flaws(value, path)
        return value

    def _stored_mapping(
        self, value: dict[str, Any], node: Node, path: Path, judged: Judged, *, keeps: bool
    ) -> dict[str, Any]:
        is_resource = not path or EMBEDDED in node.raw
        keeps = keeps or self._keeps_unknown or node.raw.get("type", "object") != "object"
        result = {}
        for key, item in value.items():
            inner = node.child(key)
            place = (*path, key)
            is_free = (is_resource and key in _OWN_FIELDS) or (self._for_files and key[:1] == "$")
            if is_free or (inner is None and keeps):
                result[key] = item
            elif inner is None or GONE in inner.raw:
                self._lose(item, Flaw(place, LOST, _NOT_IN_SCHEMA), judged)
            elif item is None and not inner.is_nullable:
                self._lose(item, Flaw(place, LOST, "may not be null"), judged)
            else:
                result[key] = self._stored(item, inner, place, judged, keeps=False)
        for key, inner in node.defaulted.items():
            if key not in result and not (is_resource and key in _OWN_FIELDS):
                place = (*path, key)
                default = self.of_default(inner, place)
                result[key] = judged.defaults[place] = default.value
                # The apiserver takes a CRD whose default has an item twice, but no such object.
                judged.flaws += (flaw for flaw in default.flaws if flaw.keyword == "unique")
        if is_resource:
            judged.flaws += _of_resource(value, node, path)
        return result

    def _lose(self, item: Any, flaw: Flaw, judged: Judged) -> None:
        if item is not None or not self._for_files:  # in a patch, a null deletes
            judged.flaws.append(flaw)


def _of_resource(value: dict[str, Any], node: Node, path: Path) -> Iterator[Flaw]:
    """Judge the fields that every object has, at the root or where one is embedded."""
    for key in _OWN_FIELDS if path else ("metadata",):
        if key in value and key in node.properties:
            yield from node.properties[key].all_flaws(value[key], (*path, key))
        elif key != "metadata" and not value.get(key):
            yield Flaw((*path, key), RESOURCE, "is required")


def _is_filled_in_later(flaw: Flaw, value: Any) -> bool:
    if flaw.keyword in (LOST, RESOURCE, "required"):
        return False
    for step in flaw.path:
        value = value[step]
    return _has_placeholder(value, is_deep=flaw.keyword in (ERROR, RULE, UNSURE))


def _has_placeholder(value: Any, *, is_deep: bool) -> bool:
    if isinstance(value, str):
        return bool(_PLACEHOLDER.search(value))
    return is_deep and any(_has_placeholder(item, is_deep=True) for _, item in steps(value))
