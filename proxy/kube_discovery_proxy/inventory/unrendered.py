"""What was not read or rendered. It is a gap only if there is a reason to think that it matters."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from kube_discovery_proxy.coverage import Coverage, GapCause, Source
from kube_discovery_proxy.inventory.charts import Asked, Rendering
from kube_discovery_proxy.rendering.failures import NotFetchedError
from kube_discovery_proxy.text import clip, some

_BY_HAND = "Pipe `helm template` with your values into `scan -`, and leave this out with --ignore."
_HARMLESS = "name no API in question"


class Unrendered:
    def __init__(self, coverage: Coverage, asked: Asked) -> None:
        # The name of each remote chart or base, by what takes it and that name.
        self.remote: dict[tuple[str, str], str] = {}
        self.unread_files: list[str] = []
        self._coverage = coverage
        self._asked = asked
        self._harmless: list[str] = []
        self._lacking: dict[str, None] = {}
        self._guesses = defaultdict[Path, list[Rendering]](list)
        self._rendered: set[Path | str] = set()

    def file(self, cause: GapCause, message: str, remedy: str, text: str | None) -> None:
        if self._asked.may_matter(text):
            self._coverage.miss(Source.FILES, cause, message, remedy)
        else:
            self.unread_files.append(message.partition("; ")[0])

    def add(self, rendering: Rendering) -> None:
        job = rendering.job
        if rendering.error and job.guess_for and not rendering.is_broken_by_it:
            self._guesses[job.guess_for].append(rendering)
        elif rendering.error:
            self._failed(rendering)
        else:
            self._rendered |= rendering.charts
            self._lacking |= dict.fromkeys(rendering.output.lacking)
            if job.guess_for:
                chart = str(job.guess_for)
                self.remote |= {(chart, name): name for name in rendering.output.not_fetched}

    def failed_charts(self) -> Iterator[Path]:
        """Give the charts that no values have rendered."""
        return (chart for chart in self._guesses if chart.resolve() not in self._rendered)

    def summarize(self) -> None:
        """Put all into the coverage, with one note for each kind of thing."""
        coverage = self._coverage
        for chart in self.failed_charts():
            self._failed(self._guesses[chart][0])
        if self._rendered:
            coverage.count(Source.CHARTS, len(self._rendered))
        coverage.not_rendered = len(self.remote) + len(self._harmless)
        if names := list(dict.fromkeys(self.remote.values())):
            coverage.notes.append(
                f"Remote, and so not rendered: {some(names, 3)}. `scan --charts` fetches them."
            )
        if self._harmless:
            coverage.notes.append(
                f"These do not render, but {_HARMLESS}: {_first_of(self._harmless)}."
            )
        if self.unread_files:
            coverage.notes.append(
                f"These were not read, but {_HARMLESS}: {_first_of(self.unread_files)}."
            )
        if self._lacking:
            coverage.notes.append(f"Rendered without {some(list(self._lacking), 2)}.")

    def _failed(self, rendering: Rendering) -> None:
        error = rendering.error
        title = rendering.job.deployment.title
        if not error or isinstance(error, NotFetchedError):
            return
        if rendering.is_broken_by_it:
            message = f"{title}: it renders today, but not with the new APIs; {error}"
            remedy = "Upgrade the chart, or change the values that need the old API."
            self._coverage.miss(Source.CHARTS, GapCause.FAILED, message, remedy)
        elif self._asked.may_matter(error.text):
            message = f"{title}: it was not rendered; {error}"
            self._coverage.miss(Source.CHARTS, GapCause.FAILED, message, _BY_HAND)
        else:
            self._harmless.append(f"{title} ({error})")


def _first_of(messages: list[str]) -> str:
    return some([clip(message, 160) for message in messages], 1)
