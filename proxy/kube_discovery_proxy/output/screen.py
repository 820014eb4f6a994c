"""Results for people. Text is never markup, and never a control sequence."""

import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from kube_discovery_proxy.coverage import Coverage, Outcome
from kube_discovery_proxy.text import printable

MAX_WIDTH = 110
MAX_LISTED = 10
MAX_BULLETS = 20
PROGRESS_SECONDS = 10
# It keeps a bullet on one line with a long first word.
_GLUE = "\u00b7"
# The end of the first line of a clear result.
NOT_JUDGED = "nodes, fields and features were not judged"
STYLES = {Outcome.BLOCKED: "red", Outcome.UNCERTAIN: "yellow", Outcome.CLEAR: "green"}


class Screen:
    def __init__(self, *, stderr: bool = False) -> None:
        self._console = Console(stderr=stderr)
        self._width = min(self._console.width, MAX_WIDTH)
        self._started = False

    def heading(self, text: str, style: str = "") -> None:
        if self._started:
            self._console.print()
        self.line(text, style=f"bold {style}", indent=0)

    def subheading(self, text: str) -> None:
        self.line(text, style="bold", hang=2)

    def verdict(self, outcome: Outcome, *, blocked: str, uncertain: str, clear: str) -> None:
        """Show the first line of a result."""
        texts = {
            Outcome.BLOCKED: f"Blocked: {blocked}.",
            Outcome.UNCERTAIN: uncertain,
            Outcome.CLEAR: clear,
        }
        self.heading(texts[outcome], STYLES[outcome])

    def gaps(self, coverage: Coverage) -> None:
        self.bullets("Not read", [gap.sentence for gap in coverage.gaps])
        self.bullets("Notes", coverage.notes)

    def action(self, text: str, *, blocks: bool) -> None:
        """Show the heading for something to do: before the upgrade, or at leisure."""
        if blocks:
            self.heading(text, "red")
        else:
            self.heading(f"Later: {text[0].lower()}{text[1:]}", "yellow")

    def line(self, text: str, *, style: str = "", indent: int = 2, hang: int = 0) -> None:
        self._started = True
        margin = " " * indent
        hanging = margin + " " * min(hang, self._width // 2)
        lines = textwrap.wrap(
            printable(text),
            self._width,
            initial_indent=margin,
            subsequent_indent=hanging,
            break_on_hyphens=False,
            break_long_words=False,
        )
        self._console.print(
            Text("\n".join(lines).replace(f"-{_GLUE}", "- ", 1), style), soft_wrap=True
        )

    def command(self, text: str) -> None:
        """Show a command unwrapped, so that it can be pasted."""
        for line in text.split("\n"):
            self._console.print(Text(f"    {printable(line)}"), soft_wrap=True)

    def bullets(self, heading: str, items: Sequence[str]) -> None:
        if items:
            self.heading(heading)
        self.items(items)

    def item(self, text: str, indent: int = 2) -> None:
        self.line(f"-{_GLUE}{text}", indent=indent, hang=2)

    def items(self, items: Sequence[str], indent: int = 2) -> None:
        for item in items[:MAX_BULLETS]:
            self.item(item, indent)
        if len(items) > MAX_BULLETS:
            self.line(f"And {len(items) - MAX_BULLETS} more; -o json lists all.", indent=indent)

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Show a table. Only its last column wraps, so that a name can be copied."""
        head = [column.upper() for column in columns]
        cells = [head, *([printable(str(cell)) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)][:-1]
        for *first, last in cells:
            start = "".join(f"{cell:{width}}  " for cell, width in zip(first, widths, strict=True))
            self.line(start + last, style="dim" if [*first, last] == head else "", hang=len(start))

    def grid(self, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Show a table whose columns are names, and whose cells are short."""
        cells = [list(map(printable, row)) for row in (columns, *rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        self._console.print()
        for number, row in enumerate(cells):
            line = "  ".join(f"{cell:{width}}" for cell, width in zip(row, widths, strict=True))
            self._console.print(Text(f"  {line}".rstrip(), "" if number else "dim"), soft_wrap=True)


class _Lines:
    def __init__(self, what: str) -> None:
        self._what = what
        self._done = 0
        self._due = time.monotonic() + PROGRESS_SECONDS

    def __call__(self, done: int, left: int) -> None:
        self._done += done
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + PROGRESS_SECONDS
            print(f"{self._what}: {self._done:,} so far", file=sys.stderr, flush=True)


@contextmanager
def progress(what: str) -> Iterator[Callable[[int, int], None]]:
    """Show a bar on a terminal, or else a line now and then.

    Its function takes how many more are done, and how many are known to remain.
    """
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _Lines(what)
        return
    from rich.progress import MofNCompleteColumn, Progress  # only a terminal needs to load it

    with Progress(
        *Progress.get_default_columns()[:2], MofNCompleteColumn(), console=console, transient=True
    ) as bar:
        task = bar.add_task(what, total=None)
        yield lambda done, left: bar.update(
            task, advance=done, total=bar.tasks[0].completed + done + left if left else None
        )
