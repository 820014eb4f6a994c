"""What is to be done to one text: which of its objects are converted, and which are refused."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kube_discovery_proxy import convert
from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind, api_version
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.convert import Converter
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.manifests import pointers
from kube_discovery_proxy.manifests.draft import Draft
from kube_discovery_proxy.manifests.edits import Cursor, Edit, RefusedError, Set, under
from kube_discovery_proxy.manifests.objects import Object, Text
from kube_discovery_proxy.manifests.pointers import Selector


@dataclass(frozen=True)
class Goal:
    # Whether a kind is to be left behind.
    picks: Callable[[Kind], bool]
    target: Release
    # Whether the steps were taken that keep Helm and Flux from deleting what changes its group.
    allows_group_change: bool = False
    known: KnownCrds = field(default_factory=KnownCrds)
    # What still selects objects by their old name, each with the reason to give.
    holds: Mapping[Kind, Sequence[tuple[Selector, str]]] = field(default_factory=dict)
    # It is given an object, its new kind and the edits, and says what stands in their way.
    objection: Callable[[Object, Kind, list[Edit]], str] | None = None
    _found: dict[Kind, tuple[Kind, Converter] | str] = field(default_factory=dict)

    def converter(self, old: Kind) -> tuple[Kind, Converter]:
        """Give what `convert.find` does, which is asked once for each kind."""
        if old not in self._found:
            try:
                self._found[old] = convert.find(old, self.target, self.picks, self.known)
            except RefusedError as error:
                self._found[old] = str(error)
        found = self._found[old]
        if isinstance(found, str):
            raise RefusedError(found)
        return found

    def replacement(self, old: Kind) -> Kind:
        return self.converter(old)[0]

    def edits(self, value: Any, old: Kind) -> list[Edit]:
        new, converter = self.converter(old)
        if "apiVersion" not in value:
            raise RefusedError("it has no key apiVersion, spelled just so; give it that and a kind")
        version = Set(("apiVersion",), api_version(new.group, new.version))
        return [version, *converter.convert(Cursor(value), old)]


class Change(NamedTuple):
    """A change to one object, or to one place that names an object."""

    line: int
    title: str
    old: Kind
    # None if it is refused.
    new: Kind | None
    reason: str = ""
    document: int = 0
    edits: tuple[Edit, ...] = ()
    is_reference: bool = False

    def refused(self, reason: object) -> "Change":
        return self._replace(new=None, reason=str(reason), edits=())


def of_object(item: Object, goal: Goal) -> Change:
    change = Change(item.line, item.title, item.kind, None, document=item.document)
    try:
        new = goal.replacement(item.kind)
        for selector, why in goal.holds.get(item.kind, ()):
            if selector.may_name(item.name):
                raise RefusedError(why)
        edits = goal.edits(item.place.value, item.kind)
        Draft(item.place.value).apply(edits)  # so that a clash refuses this object alone
        why = goal.objection(item, new, edits) if goal.objection else ""
        if why:
            raise RefusedError(why)
    except RefusedError as error:
        return change.refused(error)
    return change._replace(new=new, edits=tuple(under(item.place.path, edits)))


def of_text(
    text: Text, goal: Goal, of: Callable[[Object], Change | None] | None = None
) -> list[Change]:
    """Decide each change to a text. `of` stands in for `of_object`, and may give None."""
    changes = []
    for item in (item for item in text.objects if not item.ignored):
        if goal.picks(item.kind):
            change = of(item) if of else of_object(item, goal)
            if change:
                changes.append(change)
        for selector in pointers.references(item):
            if old := next(filter(goal.picks, selector.old_kinds()), None):
                line = text.line(item.document, selector.place.path)
                change = Change(
                    line, selector.name, old, None, "", item.document, is_reference=True
                )
                try:
                    new = goal.replacement(old)
                    changes.append(change._replace(new=new, edits=tuple(selector.moved_to(new))))
                except RefusedError as error:
                    changes.append(change.refused(error))
    return changes


def by_document(changes: list[Change]) -> dict[int, list[Edit]]:
    edits: defaultdict[int, list[Edit]] = defaultdict(list)
    for change in changes:
        if change.edits:
            edits[change.document] += change.edits
    return edits


def moves_group(change: Change) -> bool:
    """Helm and Flux then take it for another object, and delete it under its old name."""
    is_object = change.new is not None and not change.is_reference
    return is_object and lifecycle.BY_KIND.get(change.old) in lifecycle.TWINS


def unless_deleted(change: Change, goal: Goal, by: str) -> Change:
    """Refuse a change of group, with the steps that keep Helm or Flux from deleting the object.

    `by` is empty if it is not known who applies the object.
    """
    if goal.allows_group_change or not moves_group(change):
        return change
    release = lifecycle.removed_in(lifecycle.BY_KIND[change.old])
    steps = {
        "Helm": f"first run `migrate releases -t {release} --write` on each cluster where Helm or "
        "Flux has installed the chart (Argo CD needs no step)",
        "Flux": "first annotate it with kustomize.toolkit.fluxcd.io/prune=disabled in Git, and let "
        "that sync (the annotation can go again after the next sync)",
    }
    if not by:
        return change.refused(
            "it moves to another group, and nothing here shows who applies it; Argo CD and kubectl "
            f"need no step, but if Flux does, {steps['Flux']}; then give --allow-group-change"
        )
    return change.refused(
        f"it moves to another group, and {by} would delete it under its old name; {steps[by]}, "
        "and then give --allow-group-change"
    )
