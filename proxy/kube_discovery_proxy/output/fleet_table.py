"""The table of clusters by projects."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from kube_discovery_proxy.coverage import Outcome
from kube_discovery_proxy.findings.fleet import NO_PROJECT, Judged
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.screen import Screen
from kube_discovery_proxy.text import clip, count, some

# On a terminal or in a comment. Beyond these, only what is not ready is shown, the worst first.
MAX_PROJECTS = 6
MAX_CLUSTERS = 25

WORDS = {Outcome.BLOCKED: "blocked", Outcome.UNCERTAIN: "unknown", Outcome.CLEAR: "ready"}


class Cell(NamedTuple):
    # None where the project has nothing on the cluster.
    outcome: Outcome | None
    places: int = 0

    def __str__(self) -> str:
        if self.outcome is Outcome.BLOCKED:
            return f"{self.places} to fix"
        return {None: "", Outcome.UNCERTAIN: "unknown", Outcome.CLEAR: "ok"}[self.outcome]


class Row:
    def __init__(self, cluster: Judged) -> None:
        self.cluster = cluster
        self.outcome = cluster.result.outcome
        blockers = cluster.result.blockers
        # How many places block, by their project.
        self.blocking = Counter(place.project for f in blockers for place in f.places)
        self._unread = {gap.project for gap in cluster.result.gaps}

    def cell(self, project: str) -> Cell:
        if self.blocking[project]:
            return Cell(Outcome.BLOCKED, self.blocking[project])
        if project == NO_PROJECT or project not in self.cluster.projects:
            return Cell(None)
        return Cell(Outcome.UNCERTAIN if self._unread & {project, NO_PROJECT} else Outcome.CLEAR)


class Grid:
    def __init__(self, answer: Answer) -> None:
        order = list(Outcome)
        self.rows = sorted(map(Row, answer.clusters), key=lambda row: order.index(row.outcome))
        self._asked = answer.projects

    @cached_property
    def blocked_by(self) -> Counter[str]:
        """How many clusters each project blocks."""
        return Counter(project for row in self.rows for project in +row.blocking)

    def projects(self, limit: int) -> list[str]:
        """Choose the columns: all projects, or else those that block the most clusters."""
        every = set(self._asked) or {name for row in self.rows for name in row.cluster.projects}
        every = (every | self.blocked_by.keys()) - {NO_PROJECT}
        in_order = sorted(every, key=lambda name: (-self.blocked_by[name], name))
        if len(in_order) > limit:
            in_order = [name for name in in_order if self.blocked_by[name]][:limit]
        return [*in_order, *([NO_PROJECT] if self.blocked_by[NO_PROJECT] else [])]

    def shown(self, limit: int) -> tuple[Sequence[Row], Sequence[Row]]:
        """Part the rows into those of the table, and the ready ones that are only named."""
        if len(self.rows) <= limit:
            return self.rows, []
        ready = [row for row in self.rows if row.outcome is Outcome.CLEAR]
        return self.rows[: len(self.rows) - len(ready)], ready


def title_of(project: str) -> str:
    return project or "no project"


def show(screen: Screen, answer: Answer) -> None:
    grid = Grid(answer)
    projects = grid.projects(MAX_PROJECTS)
    rows, ready = grid.shown(MAX_CLUSTERS)
    if rows:
        screen.grid(
            ["cluster", "release", "state", *(clip(title_of(name), 20) for name in projects)],
            (
                [
                    clip(row.cluster.name, 40),
                    row.cluster.release,
                    WORDS[row.outcome],
                    *(str(row.cell(name)) for name in projects),
                ]
                for row in rows[:MAX_CLUSTERS]
            ),
        )
    if len(rows) > MAX_CLUSTERS:
        screen.line(f"And {len(rows) - MAX_CLUSTERS} more that are not ready; -o html has all.")
    if others := [name for name in grid.blocked_by if name not in projects]:
        screen.line(f"These projects block too: {some(others)}.")
    if ready:
        names = [row.cluster.name for row in ready]
        screen.line(f"Ready: {count(len(ready), 'cluster')}, such as {', '.join(names[:3])}.")
