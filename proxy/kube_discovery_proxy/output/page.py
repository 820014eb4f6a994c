"""The result as one HTML file that loads nothing. It is for a manager, and for each team."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from importlib.resources import files
from itertools import groupby
from typing import NamedTuple

import jinja2
from msgspec import structs

from kube_discovery_proxy import NAME, __version__
from kube_discovery_proxy.coverage import Outcome
from kube_discovery_proxy.findings import fleet
from kube_discovery_proxy.findings.finding import Finding
from kube_discovery_proxy.output import findings_table, fleet_table, verdict
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.fleet_table import Grid
from kube_discovery_proxy.output.remedies import joined
from kube_discovery_proxy.text import printable

# As many columns as a printed page holds.
MAX_PROJECTS = 12
# With more clusters, the ready ones are only named.
MAX_ROWS = 20
# Of one finding for one team.
MAX_PLACES = 40


class Task(NamedTuple):
    finding: Finding
    places: list[str]
    commands: list[str]


class Team(NamedTuple):
    project: str
    # The clusters that it blocks.
    clusters: list[str]
    # Each step's heading, with its tasks.
    steps: list[tuple[str, list[Task]]]
    places: int


def of(answer: Answer) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    grid = Grid(answer)
    rows, ready = grid.shown(MAX_ROWS)
    teams = sorted(_teams(answer), key=lambda team: (-len(team.clusters), -team.places))
    page = template.render(
        answer=answer,
        first_line=verdict.first_line(answer),
        was_read=verdict.what_was_read(answer),
        counts={
            outcome: sum(row.outcome is outcome for row in grid.rows)
            for outcome in reversed(Outcome)
        },
        words=fleet_table.WORDS,
        title_of=fleet_table.title_of,
        projects=grid.projects(MAX_PROJECTS),
        rows=rows,
        ready=ready,
        teams=teams,
        anchors={team.project: f"team-{number}" for number, team in enumerate(teams)},
        max_places=MAX_PLACES,
        last_step=[
            (n.text, answer.commands(n.remedies)) for n in answer.result.notes if n.remedies
        ],
        made=f"{NAME} {__version__}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )
    # So it is the same file whatever the terminal's encoding is.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _teams(answer: Answer) -> Iterator[Team]:
    whole = replace(answer.result, findings=(*answer.result.findings, *answer.unowned))
    owners = {place.project for finding in whole.findings for place in finding.places}
    owners |= {fleet.NO_PROJECT for finding in whole.findings if not finding.places}
    for project in sorted(owners):
        own = fleet.share(whole, [project])
        blocking = [place for f in own.blockers for place in f.places if place.project == project]
        groups = (list(group) for _, group in groupby(own.findings, lambda f: f.blocks and f.step))
        steps = [(_heading(group), [_task(answer, f) for f in group]) for group in groups]
        clusters = list(dict.fromkeys(place.cluster for place in blocking if place.cluster))
        yield Team(project, clusters, steps, len(blocking))


def _heading(findings: list[Finding]) -> str:
    if not findings[0].blocks:
        return "Later, since these do not block"
    return findings_table.step_heading(findings[0].step, findings)


def _task(answer: Answer, finding: Finding) -> Task:
    # The team's section names the project already.
    places = [structs.replace(place, project="") for place in finding.places]
    return Task(
        finding, findings_table.lines_of(answer, places), answer.commands(joined(finding.remedies))
    )
