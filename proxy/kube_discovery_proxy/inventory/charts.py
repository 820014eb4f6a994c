"""The charts among some paths, each rendered in every way that its repository gives."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.manifests.walk import Walk
from kube_discovery_proxy.rendering import comparing
from kube_discovery_proxy.rendering.documents import Document, Manifest, Output
from kube_discovery_proxy.rendering.failures import NotFetchedError, RenderError
from kube_discovery_proxy.rendering.recipes.recipe import LoneChart, LoneFile, Unrenderable
from kube_discovery_proxy.rendering.renderer import Renderer, Site
from kube_discovery_proxy.rendering.repository.deployments import Deployment
from kube_discovery_proxy.rendering.repository.index import Index, remotes_of
from kube_discovery_proxy.rendering.repository.survey import Survey
from kube_discovery_proxy.rendering.trees import Edited, Folder

_BESIDE = ("values[-_.]*.y*ml", "*[-_.]values.y*ml", "values/*.y*ml")


class Asked(Protocol):
    """What a reader must know of the question."""

    @property
    def offer(self) -> Offer: ...
    def offers(self, texts: Iterable[str]) -> tuple[Offer, Offer]: ...
    def may_matter(self, text: str | None) -> bool: ...
    def is_about(self, kind: Kind) -> bool: ...


class Job(NamedTuple):
    deployment: Deployment
    site: Site
    # The top of the site's tree.
    top: Path
    # Set if it is only one way in which this chart might be installed.
    guess_for: Path | None = None

    # How the paths spell each chart, by where it really is.
    spellings: Mapping[Path, Path] = {}

    def with_edits(self, edited: dict[Path, bytes], offer: Offer) -> Output:
        """Render it as it would be if some files had other contents."""
        files = {os.path.relpath(path.resolve(), self.top): new for path, new in edited.items()}
        site = Site(self.site.renderer, Edited(self.site.tree, files))
        return self.deployment.recipe.render(site, offer)


@dataclass
class Rendering:
    job: Job
    # For the APIs after the removal.
    offer: Offer
    output: Output = field(default_factory=Output)
    # The objects that it renders only before.
    lost: list[Manifest] = field(default_factory=list)
    error: RenderError | None = None
    # Whether the error came with the removal.
    is_broken_by_it: bool = False

    @property
    def charts(self) -> set[Path | str]:
        """The charts that have gone into it: by their place, or else by their name."""
        job = self.job
        if job.guess_for:
            return {job.guess_for.resolve()}
        return {
            job.top / d.chart if d.tree is job.site.tree else d.tree.title
            for d in self.output.documents
            if d.chart is not None
        }

    def source_of(self, document: Document) -> str:
        """Name the template of a document, or else the file that takes it from elsewhere."""
        job = self.job
        if document.tree is not job.site.tree or document.chart is None:
            return os.path.relpath(job.top / job.deployment.file)
        chart = job.top / document.chart
        return str((job.spellings.get(chart) or Path(os.path.relpath(chart))) / document.template)

    def template_of(self, document: Document) -> str:
        """Read a document's template, if the user can edit it."""
        return document.tree.text(document.file) if document.tree is self.job.site.tree else ""

    @property
    def new_documents(self) -> Iterator[Document]:
        """The documents that are not among the files as they stand."""
        own = self.job.site.tree
        return (d for d in self.output.documents if d.chart is not None or d.tree is not own)


def render_all(
    renderer: Renderer,
    asked: Asked,
    charts: Sequence[Path],
    scope: Walk,
    advance: Callable[[int, int], None],
    *,
    fetches: bool,
) -> Iterator[Rendering]:
    """Render these charts. With `fetches`, also all that the paths take from elsewhere."""
    site = Site(renderer, Folder(Path("/")))
    spellings = {chart.resolve(): chart for chart in charts}
    jobs = [job for chart in charts for job in _guesses(site, chart)]
    deployed: set[Path] = set()
    for top in scope.tops if charts or fetches else ():
        index = Index(Folder(top), remotes_of(top))
        survey = Survey(renderer, index, asked.offer, set(index.paths) if fetches else ())
        own = _Selection(survey, top, set(spellings), scope, fetches)
        for deployment in own.deployments():
            jobs.append(Job(deployment, survey.fetching_site, top, None, spellings))
            deployed |= {top / folder for folder in survey.inputs(deployment).charts}

    def work(job: Job) -> Rendering:
        # Where the values in use are known, other values say nothing of what would be pruned.
        is_guess = job.guess_for and job.guess_for.resolve() in deployed
        return rendering_of(asked, job, compares=not is_guess)

    for done, rendering in enumerate(renderer.each(work, jobs), 1):
        advance(1, len(jobs) - done)
        yield rendering


def _guesses(site: Site, chart: Path) -> Iterator[Job]:
    """Take a chart with its default values, and with each values file beside it."""
    top = Path("/")
    whole = chart.resolve()
    files = sorted({path for glob in _BESIDE for path in chart.glob(glob) if path.is_file()})
    for file in (None, *files):
        values = (str(file.resolve().relative_to(top)),) if file else ()
        recipe = LoneChart(str(whole.relative_to(top)), values)
        title = f"{chart} with {file.relative_to(chart)}" if file else str(chart)
        yield Job(Deployment(recipe, title, recipe.path), site, top, chart, {whole: chart})


class _Selection(NamedTuple):
    """The deployments of one tree that a scan of some paths is about."""

    survey: Survey
    top: Path
    charts: set[Path]
    scope: Walk
    fetches: bool

    def deployments(self) -> Iterator[Deployment]:
        survey = self.survey
        holders = [d for d in survey.with_releases if self.fetches or self._may_name_a_chart(d)]
        survey.start(holders)
        releases = [release for holder in holders for release in survey.releases_of(holder)]
        for deployment in (*survey.deployments, *releases):
            if self._is_wanted(deployment):
                yield deployment

    def _may_name_a_chart(self, holder: Deployment) -> bool:
        texts = map(self.survey.site.tree.text, self.survey.inputs(holder).files)
        names = {"" if chart == self.top else chart.name for chart in self.charts}
        return any(name in text for text in texts for name in names)

    def _is_wanted(self, deployment: Deployment) -> bool:
        file = self.top / deployment.file
        if isinstance(deployment.recipe, LoneChart | LoneFile) or self.scope.is_ignored(file):
            return False
        inputs = self.survey.inputs(deployment)
        if any(self.top / folder in self.charts for folder in inputs.charts):
            return True
        is_elsewhere = inputs.pins or inputs.charts or isinstance(deployment.recipe, Unrenderable)
        return self.fetches and bool(is_elsewhere) and self.scope.has_seen(file)


def rendering_of(asked: Asked, job: Job, *, compares: bool = True) -> Rendering:
    """Render something for the APIs after the removal, and compare it with today."""
    render = partial(job.deployment.recipe.render, job.site)
    rendering = Rendering(job, asked.offer)
    try:
        try:
            texts = render(asked.offer).texts
        except RenderError as error:
            if isinstance(error, NotFetchedError) or "Capabilities" not in (error.text or ""):
                raise
            texts = [error.text or ""]
        before, rendering.offer = asked.offers(texts)
        earlier = _or_none(render, before) if compares else None
        rendering.is_broken_by_it = earlier is not None
        rendering.output = render(rendering.offer)
        if earlier:
            rendering.lost = comparing.lost(render, before, earlier, rendering.output)
    except RenderError as error:
        rendering.error = error
    return rendering


def _or_none(render: Callable[[Offer], Output], offer: Offer) -> Output | None:
    try:
        return render(offer)
    except RenderError:
        return None
