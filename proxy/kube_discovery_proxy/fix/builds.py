"""The proof that the edits change no build by more than the conversions."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.convert.converting import Change, Goal
from kube_discovery_proxy.fix.holding import Written
from kube_discovery_proxy.fix.work_trees import WorkTrees
from kube_discovery_proxy.fix.writing import Rewrite
from kube_discovery_proxy.manifests import comparing, pointers
from kube_discovery_proxy.manifests.draft import applied
from kube_discovery_proxy.manifests.edits import Cursor, RefusedError
from kube_discovery_proxy.rendering.documents import Manifest
from kube_discovery_proxy.rendering.repository.deployments import Deployment
from kube_discovery_proxy.rendering.repository.survey import Rendered
from kube_discovery_proxy.text import clip

_PATCHES = ("patches", "patchesStrategicMerge", "patchesJson6902")


class _Build(NamedTuple):
    title: str
    before: Rendered
    after: Rendered
    # The changes to its inputs, each with its file.
    changes: list[tuple[Path, Change]]

    def converted(self) -> list[Written]:
        return [
            Written(file, change.old, change.title.rpartition("/")[2])
            for file, change in self.changes
            if not change.is_reference
        ]


def unproven(
    trees: WorkTrees,
    goal: Goal,
    rewrites: Mapping[Path, Rewrite],
    changes: Mapping[Path, list[Change]],
    is_patched: Callable[[Written], bool],
) -> dict[Written, str]:
    """Build all that takes an edited file, before and after. Give the objects that must stay."""
    held: dict[Written, str] = {}
    for top in trees.tops:
        for build in _builds(trees, top, rewrites, changes):
            for item, why in _objections(build, goal, is_patched):
                held.setdefault(item, why)
    return held


def _builds(
    trees: WorkTrees,
    top: Path,
    rewrites: Mapping[Path, Rewrite],
    changes: Mapping[Path, list[Change]],
) -> Iterator[_Build]:
    edited = {str(f.relative_to(top)): r.new for f, r in rewrites.items() if f.is_relative_to(top)}
    if not edited:
        return
    before = trees.survey(top)
    touched = [d for d in before.holding(edited) if before.inputs(d).is_transformed]
    if not touched:
        return
    after = trees.edited(top, edited)
    counterparts = {deployment.line: deployment for deployment in after.deployments}
    pairs = {old: counterparts.get(old.line, old) for old in touched}
    after.start(pairs.values())
    before.start(pairs)
    for old, new in pairs.items():
        files = (
            top / name for name in sorted(edited.keys() & {old.file, *before.inputs(old).files})
        )
        own = [(file, change) for file in files for change in changes.get(file, ()) if change.new]
        yield _Build(_title(top, old), before.rendered(old), after.rendered(new), own)


def _title(top: Path, deployment: Deployment) -> str:
    return deployment.title if " " in deployment.title else os.path.relpath(top / deployment.title)


def _objections(
    build: _Build, goal: Goal, is_patched: Callable[[Written], bool]
) -> Iterator[tuple[Written, str]]:
    converted = build.converted()
    if build.before.error:
        cause = build.before.error
        why = f"it is patched, and {build.title} cannot be built to prove the edit: {cause}"
        yield from ((item, why) for item in converted if is_patched(item))
        return
    if build.after.error:
        why = f"{build.title} would no longer build ({build.after.error}); move it by hand"
        yield from ((item, why) for item in converted)
        return
    yield from _loosened_elsewhere(build, converted)
    for item, what in _differences(build, goal):
        why = (
            f"the build of {build.title} would also change {what}; move it and its patches by hand"
        )
        same_kind = [other for other in converted if other.kind == item.kind]
        itself = [other for other in same_kind if other.name == item.name]
        yield from ((other, why) for other in itself or same_kind or converted)


def _loosened_elsewhere(build: _Build, converted: list[Written]) -> Iterator[tuple[Written, str]]:
    """Refuse to move a selector that may be meant for an object of a remote base or chart."""
    names = {(item.kind, item.name) for item in converted}
    for _, change in build.changes if build.before.output.not_fetched else ():
        if change.is_reference and (change.old, change.title) not in names:
            why = (
                f"a patch of {build.title} would move with it, and may also select an object of "
                f"{build.before.output.not_fetched[0]}; give its target the exact name"
            )
            yield from ((item, why) for item in converted if item.kind == change.old)


def _differences(build: _Build, goal: Goal) -> Iterator[tuple[Manifest, str]]:
    later = {item.identity: item for item in build.after.manifests}
    for old in {item.identity: item for item in build.before.manifests}.values():
        new = later.get(old.identity)
        title = clip(f"{old.kind.kind} {old.title}")
        if not new:
            yield old, f"the name of {title}"
        elif paths := _unmeant(old, new, goal):
            yield old, f"{clip(str(Cursor(None, paths[0])))} of {title}"


def _unmeant(old: Manifest, new: Manifest, goal: Goal) -> list[tuple[str | int, ...]]:
    """Find where an object differs, besides its conversion and the places that name others."""
    meant = old.value
    if old.kind != new.kind:
        if old.kind not in lifecycle.BY_KIND and goal.known.by_webhook:
            return []  # the cluster has proved it on the live object
        try:
            meant = applied(old.value, goal.edits(old.value, old.kind))
        except RefusedError:
            return [("spec",)]
    naming = [selector.place["apiVersion"].path for selector in pointers.references(old)]
    naming += (settings[key].path for settings, _ in pointers.builds_of(old) for key in _PATCHES)
    paths = comparing.differing(meant, new.value)
    return [path for path in paths if not any(path[: len(start)] == start for start in naming)]
