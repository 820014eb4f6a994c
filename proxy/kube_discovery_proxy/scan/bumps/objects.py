"""The objects that a repository deploys, judged by the CRDs that its bumps bring."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.findings import charts, uses
from kube_discovery_proxy.findings.finding import Evidence, Note, Place, Problem
from kube_discovery_proxy.findings.flaws import Flawed
from kube_discovery_proxy.findings.question import Question
from kube_discovery_proxy.inventory.bumps import Bump, upgrade_of
from kube_discovery_proxy.inventory.charts import Rendering
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.rendering.documents import Identity, Manifest
from kube_discovery_proxy.rendering.failures import NotFetchedError, RenderError
from kube_discovery_proxy.rendering.repository.deployments import Deployment
from kube_discovery_proxy.rendering.repository.index import manifests_in
from kube_discovery_proxy.rendering.repository.touched import Sides
from kube_discovery_proxy.scan.bumps import reach
from kube_discovery_proxy.scan.bumps.places import Locator
from kube_discovery_proxy.schemas.flaw import UNSURE, Flaw
from kube_discovery_proxy.schemas.upgrade.manifests import ManifestPassage
from kube_discovery_proxy.schemas.upgrade.passage import Effect, Weight, schemas_of
from kube_discovery_proxy.text import count

_REPAIR = "Repair that, or leave it out with --ignore."


class Judge:
    """Judges the objects of the clusters that one set of CRDs goes to."""

    def __init__(
        self,
        sides: Sides,
        view: PolicyView,
        bumps: Sequence[Bump],
        touched: Sequence[Bump],
        is_wanted: Callable[[Path], bool],
    ) -> None:
        # The objects in a version that goes, for `fix`.
        self.outdated: list[tuple[Deployment, Manifest]] = []
        # The deployments for which all was fetched.
        self.fetched: set[Deployment] = set()
        self.view = replace(view, policy=replace(view.policy, upgrade=upgrade_of(list(bumps))))
        self._sides = sides
        self._bumps = bumps
        self._touched = {bump.pair.new: bump for bump in touched}
        self._is_wanted = is_wanted
        self._question = Question(self.view)
        self._locator = Locator(sides)
        self._old = {d.crd.group_kind: d for d in bumps[0].old_crds.values()}
        self._new = {d.crd.group_kind: d for d in bumps[0].new_crds.values()}
        self._passage = cache(ManifestPassage)
        self._schemas = cache(lambda definition: schemas_of(definition, for_files=True))
        self._earlier = cache(lambda bump: {item.identity: item for item in bump.old.manifests})
        self._flawed = Flawed()
        self._unserved = defaultdict[Kind, list[Place]](list)
        self._lost = defaultdict[tuple[Kind, Problem], list[Place]](list)
        self._wrong_before: set[tuple[str, Identity]] = set()

    def evidence(self, *, fetches: bool) -> Iterator[Evidence]:
        """Judge all. With `fetches`, even the remote charts whose values name no such group."""
        groups = {kind.group for kind in self._new}
        for rendering in reach.renderings(
            self._sides, self._bumps, groups, self._question, self._touched, fetches=fetches
        ):
            deployment = rendering.job.deployment
            if rendering.job.site is self._sides.after.fetching_site:
                self.fetched.add(deployment)
            try:
                if rendering.error:
                    raise rendering.error
                self._add(rendering)
            except RenderError as error:
                is_mine = self._is_wanted(self._sides.change.top / deployment.file)
                if (
                    is_mine
                    and not isinstance(error, NotFetchedError)
                    and self._question.may_matter(error.text)
                ):
                    message = f"{deployment.title} may have such objects, and failed: {error}."
                    yield Gap(Source.CHARTS, GapCause.FAILED, message, _REPAIR)
        for kind, places in sorted(self._unserved.items()):
            if use := uses.finding(self.view, kind):
                yield replace(use, places=tuple(dict.fromkeys(places)))
        yield from self._flawed.evidence()
        yield from charts.findings(self.view, self._lost)
        if self._wrong_before:
            objects = count(len(self._wrong_before), "object")
            yield Note(
                f"The CRDs refuse a part of {objects} already, which this change does not cause."
            )

    def _add(self, rendering: Rendering) -> None:
        deployment = rendering.job.deployment
        for document in rendering.output.documents:
            if any(kind.group in document.text for kind in self._new):
                for item in manifests_in(document):
                    if item.kind.group_kind in self._new and self._takes(deployment, item):
                        self._judge(deployment, item)
        for item in (item for item in rendering.lost if self._takes(deployment, item)):
            self._lost[item.kind, Problem.PRUNED].append(self._locator.place(deployment, item, ()))

    def _takes(self, deployment: Deployment, item: Manifest) -> bool:
        is_here = item.document.tree is self._sides.change.after
        return self._is_wanted(
            self._sides.change.top / (item.document.file if is_here else deployment.file)
        )

    def _judge(self, deployment: Deployment, item: Manifest) -> None:
        old = self._old.get(item.kind.group_kind)
        new = self._new[item.kind.group_kind]
        bump = self._touched.get(deployment)
        earlier = self._earlier(bump).get(item.identity) if bump else item
        version = item.kind.version
        if version not in new.crd.served:
            if old and version not in old.crd.served and earlier and earlier.kind == item.kind:
                self._wrong_before.add((item.document.file, item.identity))
            else:
                self.outdated.append((deployment, item))
                self._unserved[item.kind].append(
                    self._locator.place(deployment, item, ("apiVersion",))
                )
            return
        by_place = defaultdict[Place, list[Effect]](list)
        for effect in self._brought(item, earlier, old, new):
            by_place[self._locator.place(deployment, item, effect.flaw.path)].append(effect)
        for place, effects in by_place.items():
            self._flawed.add(item.kind.group_kind, place, effects)

    def _brought(
        self, item: Manifest, earlier: Manifest | None, old: Definition | None, new: Definition
    ) -> Iterator[Effect]:
        """Give the flaws that the object has under the new CRD, and had not under the old."""
        version = item.kind.version
        now = old if old and version in old.schemas else None
        known: list[Flaw] = []
        if earlier and old and earlier.kind.version in old.schemas:
            known = self._schemas(old)[earlier.kind.version].judge(earlier.value).flaws
        keys = {flaw.key for flaw in known}
        effects = list(self._passage(now, new, version).of(item.value))
        if earlier is not item and (not earlier or earlier.value != item.value):
            # The change has edited the object too, and may have brought what both CRDs refuse.
            own = self._schemas(new)[version].judge(item.value).flaws
            seen = {effect.flaw.key for effect in effects if effect.weight is not Weight.OLD}
            effects += (
                Effect(version, f, Weight.HARM)
                for f in own
                if f.key not in seen and f.keyword != UNSURE
            )
        if any(flaw.keyword != UNSURE for flaw in known):
            self._wrong_before.add((item.document.file, item.identity))
        is_new = (e for e in effects if e.weight is not Weight.OLD)
        return (e for e in is_new if e.flaw.key not in keys or (now and earlier is item))
