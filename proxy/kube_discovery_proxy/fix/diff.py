"""A unified diff that `git apply` takes, whatever a file's name, encoding and line ends."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path


def unified(file: Path, old: bytes, new: bytes) -> Iterator[bytes]:
    name = os.fsencode(os.path.relpath(file))
    before, after = (re.findall(rb"[^\n]*\n|[^\n]+", data) for data in (old, new))
    for line in difflib.diff_bytes(
        difflib.unified_diff, before, after, _quoted(b"a/" + name), _quoted(b"b/" + name)
    ):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _quoted(name: bytes) -> bytes:
    escaped = re.sub(rb"[^ !#-\[\]-~]", lambda match: b"\\%03o" % ord(match[0]), name)
    return b'"%b"' % escaped if escaped != name or b" " in name else name
