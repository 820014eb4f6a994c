"""The bumps of a change: each release whose inputs differ, rendered before and after."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.keywords import MalformedError
from kube_discovery_proxy.apis.upgrade import Upgrade
from kube_discovery_proxy.rendering import kustomize
from kube_discovery_proxy.rendering.crd_files import CRD
from kube_discovery_proxy.rendering.documents import Manifest, Output, Version
from kube_discovery_proxy.rendering.fetching import Pin
from kube_discovery_proxy.rendering.repository.deployments import Deployment
from kube_discovery_proxy.rendering.repository.survey import Rendered, Survey
from kube_discovery_proxy.rendering.repository.touched import Pair, Sides
from kube_discovery_proxy.text import clip, some

_VERSION_MARK = re.compile(r"(^|[/-])version$")
_OF_GITOPS = ("argoproj.io", "toolkit.fluxcd.io")


class Move(NamedTuple):
    """From one version of something to another. A version that is not known is empty."""

    name: str
    old: str
    new: str

    def __str__(self) -> str:
        if self.old == self.new:
            return clip(f"the change to {self.name} {self.new}".strip())
        if not self.new:
            return clip(f"the removal of {self.name} {self.old}")
        return clip(
            f"{self.name} {self.old} to {self.new}"
            if self.old
            else f"the new {self.name} {self.new}"
        )


@dataclass(eq=False)
class Bump:
    pair: Pair
    # A side that is not there has nothing in it.
    old: Rendered
    new: Rendered
    moves: list[Move] = field(default_factory=list)
    # The CRDs that differ, by name. One that comes or goes is on one side alone.
    old_crds: dict[str, Definition] = field(default_factory=dict)
    new_crds: dict[str, Definition] = field(default_factory=dict)
    # Why one of them cannot be read.
    malformed: list[str] = field(default_factory=list)
    # Where its pin is, from the current folder.
    file: str = ""
    line: int = 0

    @property
    def deployment(self) -> Deployment:
        return self.pair.latest

    @property
    def title(self) -> str:
        return ", ".join(map(str, self.moves))

    @property
    def crds(self) -> list[str]:
        return sorted(self.old_crds.keys() | self.new_crds.keys())

    @cached_property
    def upgrade(self) -> Upgrade:
        return upgrade_of([self])


def upgrade_of(bumps: list[Bump], named: str = "") -> Upgrade:
    """Make one question of some bumps. What they had before counts as installed."""
    old = (d for bump in bumps for name, d in bump.old_crds.items() if name in bump.new_crds)
    new = (definition for bump in bumps for definition in bump.new_crds.values())
    return Upgrade([*(replace(d, is_installed=True) for d in old), *new], named=named)


def conflicts(bumps: list[Bump]) -> list[str]:
    """Name the CRDs that these bumps do not agree on."""
    last = {name: new for bump in bumps for name, new in bump.new_crds.items()}
    every = (entry for bump in bumps for entry in bump.new_crds.items())
    return sorted({name for name, new in every if not new.is_like(last[name])})


def title_of(bumps: list[Bump]) -> str:
    """Name some bumps, those with CRDs first."""
    in_order = sorted(bumps, key=lambda bump: not bump.crds)
    return some(list(dict.fromkeys(str(move) for bump in in_order for move in bump.moves)), 3)


def read(sides: Sides, advance: Callable[[int, int], None]) -> list[Bump]:
    """Render all that is touched. One with no `moves` holds no release, only other objects."""
    pairs = sides.touched
    for pair in pairs:
        sides.before.start(filter(None, [pair.old]), fetches=pair.needs_fetching)
        sides.after.start(filter(None, [pair.new]), fetches=pair.needs_fetching)
    found: list[Bump] = []
    for pair in pairs:
        found.append(_bump(sides, pair))
        advance(1, len(pairs) - len(found))
    return found


def _bump(sides: Sides, pair: Pair) -> Bump:
    def rendered(survey: Survey, deployment: Deployment | None) -> Rendered:
        if not deployment:
            return Rendered(Output(), [])
        return survey.rendered(deployment, fetches=pair.needs_fetching)

    bump = Bump(pair, rendered(sides.before, pair.old), rendered(sides.after, pair.new))
    earlier = _crds(bump.old)
    later = _crds(bump.new)
    is_known = not (bump.new.error and pair.needs_fetching)
    for name in sorted(earlier.keys() | later.keys()) if is_known else ():
        old = earlier.get(name)
        new = later.get(name)
        if not (old and new and old.value.get("spec") == new.value.get("spec")):
            _add_crd(bump, name, old, new)
    bump.moves = list(_moves(sides, bump, earlier, later))
    bump.file, bump.line = _pin_of(sides, bump)
    return bump


def _crds(rendered: Rendered) -> dict[str, Manifest]:
    return {item.name: item for item in rendered.manifests if item.kind == CRD}


def _add_crd(bump: Bump, name: str, old: Manifest | None, new: Manifest | None) -> None:
    def definition(item: Manifest | None) -> Definition | None:
        try:
            return item and Definition.of(
                item.value, item.document.tree.title or item.document.file
            )
        except MalformedError as error:
            bump.malformed.append(f"the CRD {clip(name)} is not valid: {error}")
            return None

    earlier = definition(old)
    later = definition(new)
    if earlier and not (later and earlier.is_like(later)):
        bump.old_crds[name] = earlier
    if later and not (earlier and earlier.is_like(later)):
        bump.new_crds[name] = later


def _moves(
    sides: Sides, bump: Bump, earlier: dict[str, Manifest], later: dict[str, Manifest]
) -> Iterator[Move]:
    pair = bump.pair
    has_failed = bool(bump.old.error or bump.new.error) and pair.needs_fetching
    old = _versions(sides.before, pair.old, bump.old, by_pins=has_failed)
    new = _versions(sides.after, pair.new, bump.new, by_pins=has_failed)
    moves = [
        Move(name, *versions)
        for name in new | old
        for versions in zip_longest(
            sorted(old[name] - new[name]), sorted(new[name] - old[name]), fillvalue=""
        )
    ]
    # A wrapper chart's own version says less than that of its dependency.
    is_wrapper = pair.new and sides.after.inputs(pair.new).charts
    own = {version.name for version in bump.new.output.versions[:1] if is_wrapper}
    if moves:
        yield from [move for move in moves if move.name not in own] or moves
    elif bump.crds and not bump.new.output.versions:
        name = bump.crds[0]
        yield Move(name.partition(".")[2], _marked(earlier.get(name)), _marked(later.get(name)))
    elif bump.crds or pair.needs_fetching or _has_a_changed_chart(bump):
        yield Move(pair.latest.name, "", "")


def _has_a_changed_chart(bump: Bump) -> bool:
    def from_charts(rendered: Rendered) -> list[object]:
        own = (item for item in rendered.manifests if item.document.chart is not None)
        # The applications among them are bumps of their own.
        return [item.value for item in own if not item.kind.group.endswith(_OF_GITOPS)]

    return from_charts(bump.old) != from_charts(bump.new)


def _versions(
    survey: Survey, deployment: Deployment | None, rendered: Rendered, *, by_pins: bool
) -> defaultdict[str, set[str]]:
    """Give the versions of each name: as they were resolved, or else as they are pinned."""
    versions: list[Version] = rendered.output.versions
    if by_pins and deployment:
        pins: set[Pin] = survey.inputs(deployment).pins
        versions = sorted(map(kustomize.version_of, pins))
    found = defaultdict[str, set[str]](set)
    for name, version in versions:
        found[name].add(version)
    return found


def _marked(item: Manifest | None) -> str:
    """Find the release that a vendored CRD names in a label or an annotation."""
    marks = (*item.place["metadata.labels"], *item.place["metadata.annotations"]) if item else ()
    own = (m for m in marks if not str(m.path[-1]).startswith("controller-gen"))
    return next((m.text for m in own if _VERSION_MARK.search(str(m.path[-1]))), "")


def _pin_of(sides: Sides, bump: Bump) -> tuple[str, int]:
    """Find the line that the change has put the new version on, or else a file of the bump's."""
    change = sides.change
    deployment = bump.deployment
    survey = sides.after if bump.pair.new else sides.before
    near = survey.inputs(deployment).files | {deployment.file}
    near |= survey.inputs(deployment.parent).files if deployment.parent else set()
    changed = sorted(
        change.paths & near,
        key=lambda path: (path.endswith(".lock"), path != deployment.file, path),
    )
    versions = [move.new for move in bump.moves if move.new != move.old and move.new]
    for path in changed or sorted(change.paths) if versions else ():
        earlier = set(change.before.text(path).splitlines())
        for number, line in enumerate(change.after.text(path).splitlines(), 1):
            if line not in earlier and versions[0].lstrip("v") in line:
                return os.path.relpath(change.top / path), number
    return os.path.relpath(change.top / (changed or [deployment.file])[0]), 0
