"""Results for a pull request. No name in them can become a link, a mention or markup."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from kube_discovery_proxy.output.screen import Screen
from kube_discovery_proxy.text import printable

# A word that no dialect of Markdown gives a meaning, with the punctuation of a sentence.
_PLAIN = re.compile(
    r"""[("]?(?:[A-Za-z]+(?:['-][A-Za-z]+)*'?|v?\d+(?:\.\d+)*)[)".,:;?]{0,2}""", re.ASCII
)
_BROKEN_BAR = "\u00a6"


class Markdown(Screen):
    def __init__(
        self, *, stderr: bool = False, write: Callable[[str], object] | None = None
    ) -> None:
        super().__init__(stderr=stderr)
        self._write = write or partial(print, file=self._console.file)
        self._in_list = False

    def heading(self, text: str, style: str = "") -> None:
        self._write(("\n### " if self._started else "## ") + escaped(text))
        self._started = True
        self._in_list = False

    def subheading(self, text: str) -> None:
        self._write(f"\n#### {escaped(text)}")
        self._in_list = False

    def line(self, text: str, *, style: str = "", indent: int = 2, hang: int = 0) -> None:
        self._write(f"\n{escaped(text)}")
        self._in_list = False

    def item(self, text: str, indent: int = 2) -> None:
        self._write(("- " if self._in_list else "\n- ") + escaped(text))
        self._in_list = True

    def command(self, text: str) -> None:
        self._write(f"\n{_code(printable(text))}")
        self._in_list = False

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Show a table as a list, since its cells may be long."""
        for first, *others in rows:
            cells = (
                f"{name}: {cell}" for name, cell in zip(columns[1:], others, strict=True) if cell
            )
            self.item("; ".join([str(first), *cells]))

    def grid(self, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        def line(cells: Sequence[str]) -> str:
            # A bar ends a cell even inside code, so it is spelled as its like.
            return f"| {' | '.join(escaped(cell.replace('|', _BROKEN_BAR)) for cell in cells)} |"

        self._write("\n".join(["", line(columns), "|---" * len(columns) + "|", *map(line, rows)]))
        self._in_list = False


def screen_for(output_format: str, *, stderr: bool = False) -> Screen | None:
    """Make the screen for a format, or give None for those that programs read."""
    screen = {"table": Screen, "markdown": Markdown}.get(output_format)
    return screen(stderr=stderr) if screen else None


def escaped(text: str) -> str:
    words = printable(text).split()
    return " ".join(word if _PLAIN.fullmatch(word) else _quoted(word) for word in words)


def _quoted(word: str) -> str:
    """Put a word into a code span, and leave the punctuation of its sentence outside."""
    bare = word.rstrip(".,:;")
    return _code(bare) + word[len(bare) :] if bare else word


def _code(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"
