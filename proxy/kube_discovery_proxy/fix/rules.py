"""The settings that would miss an object after its conversion, though they name no version.

One kind points to a field that moves, as Argo CD's `ignoreDifferences` and Flux's drift detection
do. The other names the group that the object leaves, as an AppProject's lists do.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

import yaml

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.fix.work_trees import WorkTrees
from kube_discovery_proxy.manifests.edits import Cursor, Edit, Move, Path
from kube_discovery_proxy.manifests.objects import Object, Text
from kube_discovery_proxy.manifests.pointers import Selector, field_of

_MAY_HAVE_ONE = re.compile(
    r"jsonPointers|jqPathExpressions|driftDetection|(?<![\w./-])extensions\b"
)
_POINTERS = ("jsonPointers", "jqPathExpressions", "paths")
# A key of argocd-cm that is for one kind, or for all.
_FOR_A_KIND = re.compile(r"resource\.customizations\.(\w+)\.(?:([a-z0-9.-]+)_(\w+)|all)")


class _Rule(NamedTuple):
    where: str
    # Each part is a glob.
    group: str
    kind: str
    name: str = ""
    fields: tuple[str, ...] = ()
    # What it is for. Another rule for the same, that takes the new form, makes it harmless.
    purpose: tuple[str, Path] = ("", ())

    def takes(self, kind: Kind, name: str) -> bool:
        plural = re.sub(r"(?<=s)$", "e", re.sub(r"y$", "ie", kind.kind.lower())) + "s"
        is_kind = fnmatchcase(kind.kind, self.kind) or self.kind == plural
        is_named = Selector("", "", "", self.name, Cursor(None)).may_name(name)
        return fnmatchcase(kind.group, self.group) and is_kind and is_named


class Rules:
    def __init__(self, trees: WorkTrees) -> None:
        self._trees = trees

    def objection(self, item: Object, new: Kind, edits: list[Edit]) -> str:
        """Say why an object must stay as it is, if it must."""
        moves = {
            _field(e.source): _field(e.path) for e in edits if type(e) is Move and not e.keep_source
        }
        if not moves and new.group == item.kind.group:
            return ""
        for rule in (rule for rule in self._rules if rule.takes(item.kind, item.name)):
            like = [o for o in self._by_purpose[rule.purpose] if o.takes(new, item.name)]
            if not like:
                return (
                    f"{rule.where} names the group {item.kind.group}, which it leaves; add the "
                    f"same for {new.group} beside that, let it sync, and run this again"
                )
            for field in rule.fields:
                moved = _moved(field, moves)
                if moved != field and not any(_covers(f, moved) for o in like for f in o.fields):
                    return (
                        f"{rule.where} points to {field}, which becomes {moved}; add a pointer to "
                        "that beside it, let it sync, and run this again"
                    )
        return ""

    @cached_property
    def _rules(self) -> list[_Rule]:
        found: list[_Rule] = []
        for top in self._trees.tops:
            index = self._trees.survey(top).index
            for path in index.holding(_MAY_HAVE_ONE, index.manifests):
                with suppress(yaml.YAMLError):
                    found += _in_text(Text(index.tree.text(path)), os.path.relpath(top / path))
        return found

    @cached_property
    def _by_purpose(self) -> dict[tuple[str, Path], list[_Rule]]:
        found: dict[tuple[str, Path], list[_Rule]] = {}
        for rule in self._rules:
            found.setdefault(rule.purpose, []).append(rule)
        return found


def _in_text(text: Text, file: str) -> Iterator[_Rule]:
    for number, root in enumerate(text.roots):
        for path, rule in _found(Cursor(root.value)):
            line = text.line(number, path)
            if not text.is_marked(line, line):
                key, holder = rule.purpose
                yield rule._replace(where=f"{file}:{line}", purpose=(key, (file, number, *holder)))


def _found(place: Cursor) -> Iterator[tuple[Path, _Rule]]:
    """Find the rules in a value, each with its place. They may be in YAML that is a text."""
    if place["kind"].text == "CustomResourceDefinition" and place["apiVersion"]:
        return
    for entry in place:
        setting = _FOR_A_KIND.fullmatch(str(entry.path[-1]))
        if setting:
            fields = _fields(_parsed(entry.text))
            purpose = setting[1], place.path
            yield entry.path, _Rule("", setting[2] or "*", setting[3] or "*", "", fields, purpose)
        elif "\n" in entry.text and _MAY_HAVE_ONE.search(entry.text):
            for _, rule in _found(_parsed(entry.text)):
                yield entry.path, rule._replace(purpose=("", (*entry.path, *rule.purpose[1])))
        elif isinstance(entry.value, dict | list):
            if isinstance(place.value, list):
                yield from ((entry.path, rule) for rule in _of_entry(entry, place.path))
            yield from _found(entry)


def _of_entry(entry: Cursor, holder: Path) -> Iterator[_Rule]:
    # A role is not about the objects of this tree, and a target with a version is a patch's.
    if entry["verbs"] or entry["version"]:
        return
    selector = entry["target"] or entry
    is_drift_rule = holder[-2:] == ("driftDetection", "ignore")
    groups = _words(selector["group"], selector["apiGroups"]) or (["*"] if is_drift_rule else [])
    kinds = _words(selector["kind"], selector["kinds"], selector["resources"]) or ["*"]
    if entry["target"] and not is_drift_rule:
        return
    for group in groups:
        for kind in kinds:
            yield _Rule("", group, kind, selector["name"].text, _fields(entry), ("", holder))


def _words(*places: Cursor) -> list[str]:
    return [word.text for place in places for word in (place, *place) if word.text]


def _fields(entry: Cursor) -> tuple[str, ...]:
    # Of a jq expression, the steps that are not inside a filter.
    plain = (
        re.sub(r"select\(.*?\)|[\s|?]", "", text)
        for text in _words(*(entry[key] for key in _POINTERS))
    )
    return tuple(map(field_of, plain))


def _parsed(text: str) -> Cursor:
    with suppress(yaml.YAMLError, IndexError):
        return Cursor(Text(text).roots[0].value)
    return Cursor(None)


def _field(path: Path) -> str:
    return ".".join(step for step in path if isinstance(step, str))


def _covers(pointer: str, field: str) -> bool:
    """Whether a pointer leads to a field, to something above it, or to a part of it."""
    return f"{field}.".startswith(f"{pointer}.") or pointer.startswith(f"{field}.")


def _moved(field: str, moves: dict[str, str]) -> str:
    for source, destination in moves.items():
        if f"{field}.".startswith(f"{source}."):
            field = destination + field.removeprefix(source)
    return field
