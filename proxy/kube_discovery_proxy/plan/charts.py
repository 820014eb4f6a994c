"""Each Application's chart, rendered for today's APIs and for those after the removal."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from pathlib import Path

import yaml
from msgspec.structs import replace

from kube_discovery_proxy import NAME
from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.coverage import Coverage, GapCause, Source
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Place, Problem, Step
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.gitops import listing
from kube_discovery_proxy.gitops.applications import Application, Renderer
from kube_discovery_proxy.inventory.applications import place_of
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.policy.verdicts import PolicyView, State
from kube_discovery_proxy.rendering import helm
from kube_discovery_proxy.rendering.chart_files import ChartFetcher
from kube_discovery_proxy.rendering.repositories import FetchError
from kube_discovery_proxy.system.programs import ProgramError
from kube_discovery_proxy.text import clip, without_passwords

_BY_HAND = "Mend that, or compare `helm template` with and without the old --api-versions."
# For each problem: the action, the message and the advice.
_WORDS = {
    Problem.PRUNED: (
        "Keep these charts rendering {}",
        "They stop rendering these objects once the old version is gone, and Argo CD prunes them.",
        "Upgrade the chart to one that knows the new version. If the objects are to go, turn them "
        "off by a value, and let that sync.",
    ),
    Problem.REMOVED: (
        "Upgrade the charts that need {}",
        "They render it even once it is gone, so their sync would fail.",
        "",
    ),
    Problem.HIDDEN: (
        "Keep what the charts with {} test for",
        "They stop rendering these objects under this policy, so Argo CD would prune them.",
        "Turn protectCharts on, as `--charts -o config` does.",
    ),
}

# The objects of one render, by what stays the same when their version changes.
_Objects = dict[tuple[str, str, str], tuple[Kind, Place]]


@dataclass(frozen=True)
class Rendered:
    result: Result
    # For each removed kind: the applications that render its replacement once it is gone.
    adapting: Mapping[Kind, Set[str]]


async def check(inventory: Inventory) -> Rendered:
    charted = inventory.applications.charted
    if not charted:
        return Rendered(Result(), {})
    comparison = _Comparison(inventory.view)
    plain = await listing.without_helm(inventory.hub, {item.settings_namespace for item in charted})
    with (
        tempfile.TemporaryDirectory(prefix=f"{NAME}-") as scratch,
        inventory.progress("Rendering charts") as advance,
    ):
        fetcher = ChartFetcher(Path(scratch))
        for done, item in enumerate(charted, 1):
            if isinstance(item, Application):
                comparison.add(item, fetcher, may_hold_charts=item.settings_namespace not in plain)
            else:
                message = f"{item.title}: Flux's charts are not fetched."
                comparison.coverage.miss(Source.CHARTS, GapCause.PARTIAL, message, _BY_HAND)
            advance(1, len(charted) - done)
    found = Result.of(Source.CHARTS, comparison.evidence())
    result = Result.merge(Result.of_reading(comparison.coverage), found)
    return Rendered(result, dict(comparison.adapting))


class _Comparison:
    def __init__(self, view: PolicyView) -> None:
        self.coverage = Coverage()
        self.adapting = defaultdict[Kind, set[str]](set)
        self._view = view
        self._places = defaultdict[tuple[Kind, Problem], list[Place]](list)
        # Argo CD offers a chart each kind that it can list and watch.
        self._today = {
            Kind(group, version.name, resource.kind)
            for group, versions in view.catalog.items()
            for version in versions
            for resource in (version.resources or {}).values()
            if resource.watchable
        }
        removed = {kind for kind in self._today if uses.is_removed(view, kind)}
        endings = (uses.finding(view, kind) for kind in removed)
        successors = {use.replacement for use in endings if use and use.replacement}
        self._later = self._today - removed | successors
        if view.target and view.target != view.server:
            self._later |= lifecycle.served_by(view.target)
        self._shown = {
            kind
            for kind in self._today
            if view.policy.protect_charts
            or uses.effect(view, view.api_of(kind)).state is State.SHOWN
        }

    def add(self, item: Application, fetcher: ChartFetcher, *, may_hold_charts: bool) -> None:
        coverage = self.coverage
        wanted = {Renderer.CHART, Renderer.KUSTOMIZE} if may_hold_charts else {Renderer.CHART}
        for state in (state for state in item.sources() if state.renderer in wanted):
            try:
                self._compare(item, *fetcher.prepare(item, state))
                coverage.count(Source.CHARTS)
            except (FetchError, ProgramError, OSError, yaml.YAMLError) as error:
                why = "it renders no valid YAML" if isinstance(error, yaml.YAMLError) else error
                url = clip(without_passwords(state.source.repo_url))
                message = f"{item.title}: {url} was not read: {why}."
                coverage.miss(Source.CHARTS, GapCause.FAILED, message, _BY_HAND)

    def evidence(self) -> Iterator[Evidence]:
        for (kind, problem), places in sorted(self._places.items()):
            action, message, advice = _WORDS[problem]
            known = uses.finding(self._view, kind)
            yield Finding(
                api=kind,
                status=problem,
                removed_by=known.removed_by if known else "",
                removed_in=known.removed_in if known else "",
                replacement=known.replacement if known else None,
                blocks=True,
                step=Step.MOVE_WRITERS,
                action=action.format(kind),
                message=message,
                advice=advice,
                places=tuple(places),
            )
        for kind, titles in sorted(self.adapting.items()):
            yield Note(
                f"These leave {kind} by themselves once it is gone: {', '.join(sorted(titles))}."
            )

    def _compare(self, item: Application, chart: Path, flags: list[str]) -> None:
        view = self._view
        own = place_of(item)

        def render(release: Release | None, kinds: set[Kind]) -> _Objects:
            assert release
            return {
                _identity(rendered.kind, rendered.title): (
                    rendered.kind,
                    replace(own, file=name, object=rendered.title),
                )
                for name, documents in helm.render(chart, release, kinds, flags).items()
                for rendered in Text.of(b"\n---\n".join(documents)).each_object()
            }

        today = render(view.server, self._today)
        later = render(view.effective_target, self._later)
        shown = today if self._shown == self._today else render(view.server, self._shown)
        if today.keys() - later.keys() or today.keys() - shown.keys():
            again = render(view.server, self._today)  # a name may be random
            today = {key: value for key, value in today.items() if key in again}
        failing = [rendered for rendered in later.values() if uses.is_removed(view, rendered[0])]
        for kind, place in failing:
            self._places[kind, Problem.REMOVED].append(place)
        for key, (kind, place) in today.items():
            if key not in later:
                self._places[kind, Problem.PRUNED].append(place)
            elif key not in shown:
                self._places[kind, Problem.HIDDEN].append(place)
        # Another source of the application may have the kind too, and a twin's move can prune.
        is_known = len(list(item.sources())) == 1
        for kind in {kind for kind, _ in today.values()} - {kind for kind, _ in failing}:
            moves = all(key in later for key, (other, _) in today.items() if other == kind)
            is_twin = lifecycle.BY_KIND.get(kind) in lifecycle.TWINS
            if is_known and moves and not is_twin and uses.is_removed(view, kind):
                self.adapting[kind].add(item.title)


def _identity(kind: Kind, title: str) -> tuple[str, str, str]:
    api = lifecycle.BY_KIND.get(kind)
    return lifecycle.TWINS.get(api, kind.group) if api else kind.group, kind.kind, title
