"""The deployments that may have objects of a bump's CRDs."""

import re
from collections.abc import Iterator, Sequence

from kube_discovery_proxy.findings.question import Question
from kube_discovery_proxy.inventory import charts as chart_jobs
from kube_discovery_proxy.inventory.bumps import Bump
from kube_discovery_proxy.inventory.charts import Job, Rendering
from kube_discovery_proxy.rendering.repository.deployments import Deployment
from kube_discovery_proxy.rendering.repository.survey import Survey
from kube_discovery_proxy.rendering.repository.touched import Sides


def renderings(
    sides: Sides,
    bumps: Sequence[Bump],
    groups: set[str],
    question: Question,
    touched: dict[Deployment | None, Bump],
    *,
    fetches: bool = False,
) -> Iterator[Rendering]:
    """Render all that may have objects of some groups, on the clusters that the bumps reach."""
    survey = sides.after
    naming = re.compile(
        "|".join(rf"(?<![\w.-]){re.escape(group)}\\?/v" for group in sorted(groups))
    )

    def is_reached(deployment: Deployment) -> bool:
        return any(deployment.cluster.may_be(bump.deployment.cluster) for bump in bumps)

    def job_of(deployment: Deployment) -> Job:
        needs_all = deployment in touched and touched[deployment].pair.needs_fetching
        site = (
            survey.fetching_site
            if fetches or needs_all or _values_name(survey, deployment, naming)
            else survey.site
        )
        return Job(deployment, site, sides.change.top)

    def render(job: Job) -> Rendering:
        rendering = chart_jobs.rendering_of(question, job)
        if (
            rendering.error
            and job.site is survey.site
            and survey.inputs(job.deployment).pins
            and question.may_matter(rendering.error.text or "")
        ):
            # A template may call one of a dependency, and a patch may be for a remote base.
            return chart_jobs.rendering_of(question, job._replace(site=survey.fetching_site))
        return rendering

    named = survey.mentioning(naming)
    declared = [d for d in survey.deployments if naming.search(repr(d.recipe))] if named else []
    chart_names = {folder.rpartition("/")[2] for d in named for folder in survey.inputs(d).charts}
    holders = [
        holder
        for holder in survey.with_releases
        if is_reached(holder) and (fetches or _may_release(survey, holder, naming, chart_names))
    ]
    survey.start(holders)
    releases = [release for holder in holders for release in survey.releases_of(holder)]
    every = survey.deployments if fetches else ()
    own = (bump.pair.new for bump in bumps if bump.pair.new)
    wanted = dict.fromkeys(
        [*own, *named, *declared, *(d for d in every if survey.inputs(d).pins), *releases]
    )
    jobs = [job_of(deployment) for deployment in wanted if is_reached(deployment)]
    for job in jobs:
        survey.inputs(job.deployment)
    return survey.site.renderer.each(render, jobs)


def _values_name(survey: Survey, deployment: Deployment, naming: re.Pattern[str]) -> bool:
    """Tell whether the values of a remote chart name a group, as those with whole objects do."""
    inputs = survey.inputs(deployment)
    values = (file for file in inputs.files - inputs.objects if "/templates/" not in f"/{file}")
    texts = [repr(deployment.recipe), *map(survey.site.tree.text, values)]
    return bool(inputs.pins) and any(map(naming.search, texts))


def _may_release(
    survey: Survey, holder: Deployment, naming: re.Pattern[str], charts: set[str]
) -> bool:
    """Tell whether a HelmRelease in it may name a group, or a chart of the tree that does."""
    inputs = survey.inputs(holder)
    for file in inputs.files:
        text = survey.site.tree.text(file)
        is_values = "HelmRelease" in text or "ConfigMap" in text or file not in inputs.objects
        if is_values and (naming.search(text) or any(name in text for name in charts)):
            return True
    return False
