"""Kustomize's and Flux's patches. An object and its patches move together, or not at all."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.convert import patches
from kube_discovery_proxy.convert.converting import Change, Goal
from kube_discovery_proxy.fix import holding
from kube_discovery_proxy.fix.holding import Holds, Written
from kube_discovery_proxy.fix.kustomizations import Kustomizations, or_empty
from kube_discovery_proxy.manifests import kustomization, pointers, quick_look, splice
from kube_discovery_proxy.manifests.edits import Cursor, Edit, RefusedError, Set
from kube_discovery_proxy.manifests.objects import Object, Text
from kube_discovery_proxy.manifests.pointers import Patch, Selector

_LABELS = (("spec", "selector"), ("metadata", "labels"))
_LABEL_FIELDS = ("spec.selector", "metadata.labels", "spec.template.metadata.labels")

# The documents of a patch, each with its number.
_Bodies = list[tuple[int, Cursor]]


class Key(NamedTuple):
    """An object."""

    file: Path
    document: int
    path: tuple[str | int, ...]


class _Old(NamedTuple):
    key: Key
    kind: Kind
    name: str
    # Whether its conversion writes or removes a selector or labels.
    uses_labels: bool


class _Site(NamedTuple):
    """The place where a patch is written."""

    # The file and the document that hold its entry.
    path: Path
    document: int
    patch: Patch
    # The file that the entry names, if it does.
    home: Path | None
    # The text of that file, or of a patch that is written as a string.
    inner: Text | None

    def parts(self) -> list[tuple[Selector, _Bodies]]:
        """Split a patch by its selectors. With no target, each document names its own object."""
        bodies: _Bodies = []
        if self.inner:
            bodies = [
                (n, Cursor(root.value)) for n, root in enumerate(self.inner.roots) if root.value
            ]
        elif self.patch.inline:
            bodies = [(self.document, self.patch.inline)]
        if self.patch.target:
            return [(self.patch.target, bodies)]
        return [(Selector.at(body), [(number, body)]) for number, body in bodies]


@dataclass
class _PatchUse:
    """One patch, the objects that it applies to, and what would move it with them."""

    where: str
    objects: list[_Old]
    changes: list[tuple[Path, Change]] = field(default_factory=list)
    problem: str = ""
    # To the patch itself, by document.
    edits: dict[int, list[Edit]] = field(default_factory=dict)
    # Its documents in a file of patches, which other kustomizations may name too.
    shared: set[tuple[Path, int]] = field(default_factory=set)


class Overlays:
    """The patches of a tree, each with the objects that it applies to. Paths are resolved."""

    def __init__(
        self,
        goal: Goal,
        read: Callable[[Path], bytes],
        may_write: Callable[[Path], bool],
        change_of: Callable[[Path, Object], Change],
        trees: list[Path],
    ) -> None:
        self._trees = trees
        # The patches of what a chart renders. They stay, and so must the objects of such a chart.
        self.chart_holds: Holds = {}
        # The objects that are refused for the sake of a patch, each with the reason.
        self.held: dict[Key, str] = {}
        self.kustomizations = Kustomizations(read)
        # The objects that get a selector from the kustomization that names their file.
        self.labelled: set[Key] = set()
        self._goal = goal
        self._read = read
        self._may_write = may_write
        self._change_of = change_of
        self._uses: list[_PatchUse] = []
        self._text = self.kustomizations.text
        self._old_in = cache(self._find_old)
        # The old objects of the last scope that was searched.
        self._indexed: list[Path] = []
        self._by_name = defaultdict[str, list[_Old]](list)

    def read(self, patching: Iterable[Path], found: Iterable[Path]) -> None:
        """Match the patches in the files `patching` with the old objects in the files `found`."""
        patching = list(dict.fromkeys(patching))
        self.kustomizations.read(patching)
        found = [path for path in found if path not in self.kustomizations.patch_files]
        components = defaultdict[Path, list[Path]](list)
        for path in (path for path in patching if path not in self.kustomizations):
            for item in (item for item in self._text(path).objects if not item.ignored):
                for settings, built in pointers.builds_of(item):
                    folder = None if built is None else self._folder(path, built)
                    scope = self.kustomizations.built_from(folder) if folder else found
                    for component in settings["components"]:
                        components[((folder or path.parent) / component.text).resolve()] += scope
                    for patch in pointers.patches_in(settings):
                        if built is None:
                            self._add_chart_patch(path, item.document, patch)
                        else:
                            self._add_use(path, item.document, patch, scope, is_whole=bool(folder))
        for path in (path for path in patching if path in self.kustomizations):
            self._overlay(path, components[path.parent], found)
        self._settle()

    def hold(self, file: Path, reason: str) -> None:
        """Refuse all that must move together with a file that cannot be rewritten."""
        for use in self._uses:
            if any(path == file for path, _ in use.changes) or any(
                o.key.file == file for o in use.objects
            ):
                use.problem = (
                    use.problem or f"{os.path.relpath(file)} cannot be rewritten: {reason}"
                )
        self._settle()

    def _settle(self) -> None:
        """Spread each problem, from a patch to its objects and on to their other patches."""
        staying: dict[tuple[Path, int], str] = {}
        movable = self._uses
        while True:
            for use in movable:
                use.problem = use.problem or self._held_back(use, staying)
            failed = [use for use in movable if use.problem]
            if not failed:
                return
            for use in failed:
                staying |= dict.fromkeys(use.shared, use.where)
                why = f"the patch at {use.where} cannot move: {use.problem}"
                for old in use.objects:
                    self.held.setdefault(old.key, why)
            movable = [use for use in movable if not use.problem]

    def _held_back(self, use: _PatchUse, staying: dict[tuple[Path, int], str]) -> str:
        if stays := next((old for old in use.objects if old.key in self.held), None):
            if len(use.objects) == 1:
                return "its object is not converted"
            return f"it also applies to {stays.name}, which is not converted"
        for file, document in use.shared & staying.keys():
            if use.edits.get(document):
                return f"it is also used at {staying[file, document]}, which cannot move"
        return ""

    @property
    def patched(self) -> set[Written]:
        return {Written(old.key.file, old.kind, old.name) for u in self._uses for old in u.objects}

    @property
    def files(self) -> set[Path]:
        """The files that hold a patch to be moved, or an object of one."""
        objects = {old.key.file for use in self._uses for old in use.objects}
        return objects | {path for use in self._uses for path, _ in use.changes}

    def changes(self) -> dict[Path, list[Change]]:
        """Give the changes to patches and their targets, by file and each once."""
        by_file: defaultdict[Path, dict[object, Change]] = defaultdict(dict)
        for use in self._uses:
            for path, change in use.changes:
                own = change.refused(use.problem) if use.problem else change
                places = tuple(edit.path for edit in change.edits)
                by_file[path].setdefault((change.document, change.line, change.title, places), own)
        return {path: list(changes.values()) for path, changes in by_file.items()}

    def _folder(self, file: Path, path: str) -> Path | None:
        """Find the folder that a path names from the root of a file's work tree, if it is there."""
        folders = ((t / path.lstrip("/")).resolve() for t in self._trees if file.is_relative_to(t))
        return next((folder for folder in folders if path and folder.is_dir()), None)

    def _add_chart_patch(self, path: Path, document: int, patch: Patch) -> None:
        self._add_use(path, document, patch, [], is_whole=True)
        for selector in pointers.selectors([patch]):
            where = (
                f"{os.path.relpath(path)}:{self._text(path).line(document, selector.place.path)}"
            )
            kinds = filter(self._goal.picks, selector.old_kinds())
            holds = (holding.hold(kind, selector.name, where) for kind in kinds)
            self.chart_holds = holding.merged(self.chart_holds, *holds)

    def _overlay(self, path: Path, also: list[Path], found: list[Path]) -> None:
        """Match a kustomization's patches. Flux or Argo CD may `also` add it as a component."""
        settings = self.kustomizations.settings(path)
        scope = self.kustomizations.scope(path)
        scope = sorted({*scope, *also})
        # A component that nothing here includes may be meant for anything.
        is_whole = bool(scope) or settings["kind"].text != "Component"
        for patch in pointers.patches_in(settings):
            self._add_use(path, 0, patch, scope if is_whole else found, is_whole=is_whole)
        for name in kustomization.settings(settings):
            other = (path.parent / name).resolve()
            for number, root in enumerate(self._text(other).roots):
                for patch in pointers.patches_among(Cursor(root.value)):
                    self._add_use(other, number, patch, scope, is_whole=True)
        if kustomization.adds_selector_labels(settings):
            for old in (old for file in scope for old in self._old_in(file) if old.uses_labels):
                self._label(old, path)

    def _label(self, old: _Old, overlay: Path) -> None:
        """Kustomize then makes the selector, from its own labels alone. The apiserver never did."""
        includers = map(self.kustomizations.settings, self.kustomizations.naming(old.key.file))
        always = all(map(kustomization.adds_selector_labels, includers))
        if always and old.kind.kind != "PodDisruptionBudget":
            self.labelled.add(old.key)
        else:
            self.held[old.key] = (
                f"{os.path.relpath(overlay)} adds labels to its selector, so the live one depends "
                "on the overlay; write its selector and labels as the cluster has them"
            )

    def _add_use(
        self, path: Path, document: int, patch: Patch, scope: list[Path], *, is_whole: bool
    ) -> None:
        """Match a patch with its objects. `is_whole` says that the scope has all of them."""
        home = (path.parent / patch.file).resolve() if patch.file else None
        inner = self._text(home) if home else None
        if patch.inline and patch.inline.text:
            inner = or_empty(Text(patch.inline.text))
        site = _Site(path, document, patch, home, inner)
        uses = []
        for selector, bodies in site.parts():
            objects = [old for old in self._named(scope, selector) if selector.takes(old.kind)]
            if use := self._part(site, selector, bodies, objects, scope if is_whole else None):
                uses.append(use)
        if inner and patch.inline and any(any(use.edits.values()) for use in uses):
            uses = [self._string(site, patch.inline, inner, uses)]
        for use in uses:
            if any(change.edits and not self._may_write(file) for file, change in use.changes):
                use.problem = use.problem or "it is ignored, or not among the paths"
        self._uses += uses

    def _named(self, scope: list[Path], selector: Selector) -> list[_Old]:
        """Find the old objects that a selector may name, without a look at each for each patch."""
        if scope is not self._indexed:
            self._indexed = scope
            self._by_name.clear()
            for old in (old for file in scope for old in self._old_in(file)):
                self._by_name[old.name].append(old)
        name = selector.name
        if re.fullmatch(r"[\w-]{1,100}", name):
            parts = {name[start:end] for end in range(len(name) + 1) for start in range(end + 1)}
            names = sorted(filter(self._by_name.__contains__, parts), key=len, reverse=True)
        else:
            names = list(filter(selector.may_name, self._by_name))
        return [old for name in names for old in self._by_name[name]]

    def _part(
        self,
        site: _Site,
        selector: Selector,
        bodies: _Bodies,
        objects: list[_Old],
        scope: list[Path] | None,
    ) -> _PatchUse | None:
        """Match one selector of a patch, or give None if no old version is involved."""
        path, document, patch, home, _ = site
        named = next(filter(self._goal.picks, selector.old_kinds()), None)
        kind = objects[0].kind if objects else named
        if not kind:
            return None
        place = patch.target.place if patch.target else patch.inline
        line = self._text(path).line(document, place.path) if place else 1
        use = _PatchUse(f"{os.path.relpath(path if place or not home else home)}:{line}", objects)
        use.shared = {(home, number) for number, _ in bodies if home}
        change = Change(line, selector.name, kind, None, "", document, is_reference=True)
        try:
            new, use.edits = self._moved(patch, objects, bodies)
            change = change._replace(new=new)
            if patch.target:
                change = change._replace(edits=tuple(patch.target.moved_to(new)))
                self._check_target(selector, change, scope)
        except RefusedError as error:
            use.problem = str(error)
        if change.edits or (named and patch.target):
            use.changes.append((path, change))
        use.changes += _changes_to_body(site, bodies, change, use.edits)
        return use

    def _string(self, site: _Site, place: Cursor, inner: Text, uses: list[_PatchUse]) -> _PatchUse:
        """Convert a patch. One that is written as a string is one value, and moves as a whole."""
        whole = _PatchUse(
            uses[0].where,
            [old for use in uses for old in use.objects],
            [change for use in uses for change in use.changes],
            next((use.problem for use in uses if use.problem), ""),
            {number: edits for use in uses for number, edits in use.edits.items() if edits},
        )
        try:
            edit = Set(place.path, splice.checked(inner.text, inner.roots, whole.edits))
        except RefusedError as error:
            whole.problem = whole.problem or str(error)
            return whole
        old = whole.objects[0]
        line = self._text(site.path).line(site.document, place.path)
        new = self._goal.replacement(old.kind)
        change = Change(
            line, old.name, old.kind, new, "", site.document, (edit,), is_reference=True
        )
        whole.changes = [change for change in whole.changes if change[1].edits] + [
            (site.path, change)
        ]
        return whole

    def _moved(
        self, patch: Patch, objects: list[_Old], bodies: _Bodies
    ) -> tuple[Kind, dict[int, list[Edit]]]:
        if not objects:
            raise RefusedError("its object is not among the paths, or is in another version")
        results = []
        for old in objects:
            new, (_, fragile) = self._goal.converter(old.kind)
            fragile += _LABEL_FIELDS if old.uses_labels else ()
            patches.check(patch.fields, fragile)
            edits = {n: patches.moved(body, old.kind, new, fragile) for n, body in bodies}
            results.append((new, edits, patch.target.moved_to(new) if patch.target else []))
        new, edits, retargeted = results[0]
        if any((own, target) != (edits, retargeted) for _, own, target in results):
            raise RefusedError("it applies to kinds that move apart; split it")
        return new, edits

    def _check_target(self, selector: Selector, change: Change, scope: list[Path] | None) -> None:
        """Refuse a target with no name that would catch other objects in its new version."""
        if change.edits and not selector.name.replace("-", "").replace(".", "").isalnum():
            others = (item for file in scope or () for item in self._text(file).objects)
            moved = (
                selector._replace(group=change.new.group, version=change.new.version)
                if change.new
                else selector
            )
            if scope is None or any(moved.takes(o.kind) and moved.may_name(o.name) for o in others):
                raise RefusedError(
                    "in the new version its target could select others; give it a name"
                )

    def _find_old(self, file: Path) -> list[_Old]:
        found = []
        with suppress(OSError):
            is_patch = file in self.kustomizations.patch_files
            if is_patch or not quick_look.may_hold(
                Text.of(self._read(file)).text, self._goal.picks
            ):
                return []
        for item in (item for item in self._text(file).objects if self._goal.picks(item.kind)):
            key = key_of(file, item)
            change = self._change_of(file, item)
            if item.ignored or not (change.new and self._may_write(file)):
                self.held[key] = change.reason
            found.append(_Old(key, item.kind, item.name, without_labels(change, item) != change))
        return found


def _changes_to_body(
    site: _Site, bodies: _Bodies, change: Change, edits: dict[int, list[Edit]]
) -> Iterator[tuple[Path, Change]]:
    if site.home and site.inner:
        for number, body in bodies:
            own = tuple(edits.get(number, ()))
            if own or body["apiVersion"].text == change.old.api_version:
                line = site.inner.line(number, ("apiVersion",))
                yield site.home, change._replace(line=line, document=number, edits=own)
    elif site.inner and not site.patch.target:  # a string, which is edited as a whole
        yield site.path, change
    elif not site.inner and bodies and (edits.get(site.document) or not site.patch.target):
        yield site.path, change._replace(edits=tuple(edits.get(site.document, ())))


def key_of(file: Path, item: Object) -> Key:
    return Key(file, item.document, item.place.path)


def without_labels(change: Change, item: Object) -> Change:
    start = len(item.place.path)
    edits = (edit for edit in change.edits if edit.path[start : start + 2] not in _LABELS)
    return change._replace(edits=tuple(edits))
