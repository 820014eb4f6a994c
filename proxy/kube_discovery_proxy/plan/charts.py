"""Each application's charts, rendered for today's APIs and for those after the removal."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.coverage import Coverage, Gap, GapCause, Source
from kube_discovery_proxy.findings import charts, uses
from kube_discovery_proxy.findings.finding import Evidence, Note, Place, Problem
from kube_discovery_proxy.findings.question import Question
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.gitops.applications import Application
from kube_discovery_proxy.inventory import live_charts
from kube_discovery_proxy.inventory.applications import place_of
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.live_charts import LiveChart
from kube_discovery_proxy.policy.verdicts import PolicyView, State
from kube_discovery_proxy.rendering import comparing
from kube_discovery_proxy.rendering.documents import Manifest, Output
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.recipes.argo import ArgoSource
from kube_discovery_proxy.rendering.renderer import AT_ONCE, Site
from kube_discovery_proxy.system.workers import for_each
from kube_discovery_proxy.text import some

_BY_HAND = (
    "Put that right, or compare `helm template` with and without the old --api-versions and give "
    "--no-charts."
)


@dataclass(frozen=True)
class Rendered:
    result: Result
    # For each removed kind: the applications that render its replacement once it is gone.
    adapting: Mapping[Kind, Set[str]] = field(default_factory=dict)


@dataclass
class _Difference:
    """What the removal does to one chart."""

    places: list[tuple[Kind, Problem, Place]] = field(default_factory=list)
    # The removed kinds that it leaves by itself.
    leaves: set[Kind] = field(default_factory=set)
    error: RenderError | None = None


async def check(inventory: Inventory) -> Rendered:
    scope = inventory.scope
    charted = inventory.applications.charted
    if not (charted and scope.renderer):
        return Rendered(Result())
    comparison = _Comparison(inventory.view, Site(scope.renderer))
    if not (scope.renders_charts or comparison.removed):
        return Rendered(Result())
    if scope.renders_charts is False:
        text = (
            "Charts were not rendered, as asked. One that tests for the old API may lose objects."
        )
        return Rendered(Result(notes=(Note(text),), not_rendered=len(charted)))
    found = dict(enumerate([chart async for chart in live_charts.read(inventory)]))
    differences = {}
    pool = scope.renderer.pool

    async def compare(number: int) -> None:
        loop = asyncio.get_running_loop()
        differences[number] = await loop.run_in_executor(pool, comparison.of, found[number])
        advance(1, len(found) - len(differences))

    with inventory.progress("Rendering charts") as advance:
        await for_each(found, compare, AT_ONCE)
    return comparison.result([(chart, differences[number]) for number, chart in found.items()])


class _Comparison:
    def __init__(self, view: PolicyView, site: Site) -> None:
        self._view = view
        self._site = site
        # Argo CD offers a chart each kind that it can list and watch.
        today = {
            Kind(group, version.name, resource.kind)
            for group, versions in view.catalog.items()
            for version in versions
            for resource in (version.resources or {}).values()
            if resource.watchable
        }
        self.removed = {kind for kind in today if uses.is_removed(view, kind)}
        endings = (uses.finding(view, kind) for kind in self.removed)
        later = today - self.removed | {
            use.replacement for use in endings if use and use.replacement
        }
        if view.target and view.target != view.server:
            later |= lifecycle.served_by(view.target)
        shown = {
            kind
            for kind in today
            if view.policy.protect_charts
            or uses.effect(view, view.api_of(kind)).state is State.SHOWN
        }
        server = view.server or lifecycle.NEWEST
        self._today = Offer.of(server, today)
        self._later = Offer.of(view.effective_target or server, later)
        self._shown = Offer.of(server, shown)

    def of(self, chart: LiveChart) -> _Difference | None:
        """Render one chart before and after. It gives None for a kustomization that has none."""
        try:
            return None if self._has_no_chart(chart) else self._compare(chart)
        except RenderError as error:
            return _Difference(error=error)

    def result(self, compared: list[tuple[LiveChart, _Difference | None]]) -> Rendered:
        coverage = Coverage()
        places = defaultdict[tuple[Kind, Problem], list[Place]](list)
        adapting = defaultdict[Kind, set[str]](set)
        failures = defaultdict[tuple[str, str], list[str]](list)
        harmless = []
        for chart, difference in compared:
            if not difference:
                continue
            for kind, problem, place in difference.places:
                places[kind, problem].append(place)
            for kind in difference.leaves:
                adapting[kind].add(chart.item.title)
            if not difference.error:
                coverage.count(Source.CHARTS)
            elif self._may_matter(difference.error.text):
                failures[str(difference.error), place_of(chart.item).project].append(
                    chart.item.title
                )
            else:
                harmless.append(chart.item.title)
        for (why, project), titles in failures.items():
            message = f"The charts of {some(titles, 3)} were not rendered: {why}."
            gap = Gap(Source.CHARTS, GapCause.FAILED, message, _BY_HAND, project=project)
            coverage.gaps.append(gap)
        if harmless:
            coverage.not_rendered = len(harmless)
            coverage.notes.append(
                f"These do not render, but name no API in question: {some(harmless, 3)}."
            )
        evidence = [*charts.findings(self._view, places), *_adapting(adapting)]
        result = Result.merge(Result.of_reading(coverage), Result.of(Source.CHARTS, evidence))
        return Rendered(result, dict(adapting))

    def _may_matter(self, text: str | None) -> bool:
        is_hidden = self._shown != self._today and "Capabilities" in (text or "")
        return is_hidden or Question(self._view).may_matter(text)

    def _has_no_chart(self, chart: LiveChart) -> bool:
        source = chart.recipe
        if not (chart.is_kustomization and isinstance(source, ArgoSource)):
            return False
        inputs = source.own_inputs(Site(self._site.renderer, self._site.open(source.pin)))
        return not (inputs.charts or inputs.pins)

    def _compare(self, chart: LiveChart) -> _Difference:
        render = partial(chart.recipe.render, self._site)
        today = render(self._today)
        try:
            later = render(self._later)
        except RenderError as error:
            raise RenderError(f"they render today, but not with the new APIs; {error}") from None
        pruned = comparing.lost(render, self._today, today, later)
        is_argo_cds = isinstance(chart.item, Application)
        shown = render(self._shown) if is_argo_cds and self._shown != self._today else today
        hidden = [m for m in comparing.lost(render, self._today, today, shown) if m not in pruned]
        failing = [
            m for m in comparing.objects_of(later).values() if uses.is_removed(self._view, m.kind)
        ]
        own = place_of(chart.item)
        found = {Problem.REMOVED: failing, Problem.PRUNED: pruned, Problem.HIDDEN: hidden}
        places = [
            (item.kind, problem, replace(own, file=item.document.template, object=item.title))
            for problem, items in found.items()
            for item in items
        ]
        if today.lacking:
            return _Difference(
                places, error=RenderError(f"it lacks {some(today.lacking, 2)}", today.text)
            )
        # Another source may have the kind too. And Flux renders anew only for a new release.
        is_known = isinstance(chart.item, Application) and len(list(chart.item.sources())) == 1
        return _Difference(places, self._left(today, [*failing, *pruned]) if is_known else set())

    def _left(self, today: Output, staying: list[Manifest]) -> set[Kind]:
        """Find the removed kinds that a chart leaves by itself. A twin's move can prune."""
        kinds = {item.kind for item in comparing.objects_of(today).values()}
        return {
            kind
            for kind in kinds - {item.kind for item in staying}
            if uses.is_removed(self._view, kind)
            and lifecycle.BY_KIND.get(kind) not in lifecycle.TWINS
        }


def _adapting(adapting: Mapping[Kind, Set[str]]) -> Iterator[Evidence]:
    for kind, titles in sorted(adapting.items()):
        yield Note(f"These leave {kind} by themselves once it is gone: {some(sorted(titles))}.")
