"""A unified diff that `git apply` takes, whatever a file's name, encoding and line ends."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path

# How many equal lines in a row end a change.
_RUN = 2


class _Matcher(difflib.SequenceMatcher[bytes]):
    """A greedy matcher, in linear time. difflib's own way is quadratic in like objects."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, (), ())
        self._old = old
        self._new = new

    def get_matching_blocks(self) -> list[difflib.Match]:
        old = self._old
        new = self._new
        blocks = []
        i = 0
        j = 0
        while i < len(old) and j < len(new):
            size = 0
            most = min(len(old) - i, len(new) - j)
            while size < most and old[i + size] == new[j + size]:
                size += 1
            if size:
                blocks.append(difflib.Match(i, j, size))
            i, j = self._next_match(i + size, j + size)
        return [*blocks, difflib.Match(len(old), len(new), 0)]

    def _next_match(self, i: int, j: int) -> tuple[int, int]:
        in_old = dict[tuple[bytes, ...], int]()
        in_new = dict[tuple[bytes, ...], int]()
        for step in range(max(len(self._old) - i, len(self._new) - j)):
            old, new = (
                tuple(t[at + step : at + step + _RUN]) for t, at in ((self._old, i), (self._new, j))
            )
            in_old.setdefault(old, i + step)
            in_new.setdefault(new, j + step)
            for run in (old, new):
                if run and run in in_old and run in in_new:
                    return in_old[run], in_new[run]
        return len(self._old), len(self._new)


def unified(file: Path, old: bytes, new: bytes) -> Iterator[bytes]:
    name = os.fsencode(os.path.relpath(file))
    before, after = (re.findall(rb"[^\n]*\n|[^\n]+", data) for data in (old, new))
    yield b"--- %b\n+++ %b\n" % (_quoted(b"a/" + name), _quoted(b"b/" + name))
    for hunk in _Matcher(before, after).get_grouped_opcodes():
        (_, i, _, j, _) = hunk[0]
        (_, _, i_end, _, j_end) = hunk[-1]
        yield b"@@ -%d,%d +%d,%d @@\n" % (i + 1, i_end - i, j + 1, j_end - j)
        for tag, i, i_end, j, j_end in hunk:
            lines = [(b" " if tag == "equal" else b"-") + line for line in before[i:i_end]]
            lines += (b"+" + line for line in after[j:j_end] if tag != "equal")
            for line in lines:
                yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _quoted(name: bytes) -> bytes:
    escaped = re.sub(rb"[^ !#-\[\]-~]", lambda match: b"\\%03o" % ord(match[0]), name)
    return b'"%b"' % escaped if escaped != name or b" " in name else name
