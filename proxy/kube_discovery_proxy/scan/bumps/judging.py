"""Can this change be merged? The answer that its repository alone gives."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.coverage import Source
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Place, Problem
from kube_discovery_proxy.findings.question import Question
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.inventory.bumps import Bump
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.rendering.documents import Manifest
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.repository.deployments import Deployment
from kube_discovery_proxy.rendering.repository.index import manifests_in
from kube_discovery_proxy.rendering.repository.touched import Sides
from kube_discovery_proxy.scan.bumps import deletions, reach, unrenderable
from kube_discovery_proxy.scan.bumps.deletions import Deletion
from kube_discovery_proxy.scan.bumps.objects import Judge
from kube_discovery_proxy.scan.bumps.places import Locator
from kube_discovery_proxy.text import count

_RELEASE = re.compile(r"""(?m)^kind: *["']?HelmRelease\b(?s:.*)^\s+chart(Ref)?:""")


@dataclass(frozen=True, eq=False)
class Review:
    sides: Sides
    # All that the change touches. Those with `moves` are releases.
    touched: Sequence[Bump]
    view: PolicyView
    # Whether the objects of a file are to be judged.
    is_wanted: Callable[[Path], bool]
    # Whether every remote chart is fetched, to see whether it has objects of the new CRDs.
    fetches: bool = False

    @property
    def bumps(self) -> list[Bump]:
        return [bump for bump in self.touched if bump.moves]

    @cached_property
    def deletions(self) -> list[Deletion]:
        return list(deletions.find(self.sides, self.touched, self._has_objects))

    @cached_property
    def without_deletions(self) -> Result:
        """All but what an installer would delete, of which a cluster can tell more."""
        gaps = [*unrenderable.of_files(self.sides)]
        own = [item for bump in self.touched for item in unrenderable.of_bump(self.sides, bump)]
        judged = [item for judge in self._judges for item in judge.evidence(fetches=self.fetches)]
        of_schemas = [item for item in judged if isinstance(item, Finding) and _is_flaw(item)]
        result = Result.merge(
            Result.of(Source.FILES, [*gaps, *own, *self._new_uses()]),
            Result.of(Source.FILES, (item for item in judged if item not in of_schemas)),
            Result.of("schemas", of_schemas),
        )
        read: dict[str, int] = {
            Source.FILES: len(self.sides.change.paths),
            Source.CHARTS: len(self.bumps),
        }
        notes = tuple(dict.fromkeys(result.notes))
        return replace(result, notes=notes, read=read, not_rendered=self._not_rendered)

    @property
    def result(self) -> Result:
        deleted = Result.of("new_crds", (deletion.evidence() for deletion in self.deletions))
        return Result.merge(self.without_deletions, deleted)

    @property
    def outdated(self) -> list[tuple[Deployment, Manifest]]:
        """The objects in a version that a bump drops."""
        _ = self.without_deletions
        return [found for judge in self._judges for found in judge.outdated]

    @property
    def files_to_edit(self) -> list[Path]:
        """Those objects' files and charts, and the patches and values that go with them."""
        survey = self.sides.after
        tree = self.sides.change.after
        paths = set()
        for deployment, item in self.outdated:
            document = item.document
            if document.tree is tree:
                paths.add(document.file if document.chart is None else document.chart)
            inputs = survey.inputs(deployment)
            # Another object may name it, as a health check does.
            others = (file for file in inputs.objects if item.kind.api_version in tree.text(file))
            settings = (inputs.files - inputs.objects) if inputs.is_transformed else ()
            paths |= (
                {*others, *settings, deployment.file} if not inputs.charts else {deployment.file}
            )
        found = (self.sides.change.top / path for path in sorted(paths) if tree.entry(path))
        return list(filter(self.is_wanted, found))

    @cached_property
    def _judges(self) -> list[Judge]:
        """One for each set of CRDs. The same bump is often made for several clusters."""
        alike = defaultdict[object, list[Bump]](list)
        for bump in (bump for bump in self.touched if bump.new_crds):
            alike[
                tuple(d.packed for d in (*bump.old_crds.values(), *bump.new_crds.values()))
            ].append(bump)
        return [
            Judge(self.sides, self.view, own, self.touched, self.is_wanted)
            for own in alike.values()
        ]

    @property
    def _not_rendered(self) -> int:
        """Count the other remote charts and bases, which may have objects of the new CRDs."""
        if self.fetches or not self._judges:
            return 0
        survey = self.sides.after
        releases = survey.index.holding(_RELEASE, survey.index.manifests)
        remote = [d for d in survey.deployments if survey.inputs(d).pins]
        fetched = {deployment for judge in self._judges for deployment in judge.fetched}
        fetched |= {bump.deployment for bump in self.touched if bump.pair.needs_fetching}
        return max(len(releases) + len(remote) - len(fetched), 0)

    def _new_uses(self) -> Iterator[Evidence]:
        """Find the uses of removed APIs that the change adds, and count those that it had."""
        locator = Locator(self.sides)
        had = {(item.kind, item.name) for bump in self.touched for item in bump.old.manifests}
        places = defaultdict[Kind, list[Place]](list)
        earlier = 0
        for bump in self.touched:
            for item in (
                item for item in bump.new.manifests if uses.is_removed(self.view, item.kind)
            ):
                place = locator.place(bump.deployment, item, ("apiVersion",))
                if (item.kind, item.name) in had:
                    earlier += 1
                elif self.is_wanted(Path(place.file).absolute()):
                    places[item.kind].append(place)
        for kind, own in sorted(places.items()):
            if use := uses.finding(self.view, kind):
                yield replace(use, places=tuple(own))
        if earlier:
            yield Note(
                f"{count(earlier, 'object')} had a removed API before. A plain `scan` lists them."
            )

    def _has_objects(self, bump: Bump, crd: Manifest) -> bool:
        group = crd.place["spec.group"].text
        kind = group, crd.place["spec.names.kind"].text
        for rendering in reach.renderings(self.sides, [bump], {group}, Question(self.view), {}):
            try:
                items = [item for d in rendering.output.documents for item in manifests_in(d)]
            except RenderError:
                return True
            if any(item.kind.group_kind == kind for item in items):
                return True
        return False


def _is_flaw(finding: Finding) -> bool:
    return finding.status is not Problem.REMOVED and any(place.detail for place in finding.places)
