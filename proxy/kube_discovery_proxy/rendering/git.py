"""Reading commits with the user's git. Nothing is checked out, and no hook is run."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.trees import Entry, Listed, check_size
from kube_discovery_proxy.system import programs
from kube_discovery_proxy.system.programs import ProgramError

_ENV = {
    "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
MODES = {"120000": Entry.LINK, "160000": Entry.SUBMODULE}


class Git(NamedTuple):
    folder: Path
    is_bare: bool = False

    def __call__(self, *args: str, stdin: bytes = b"") -> bytes:
        where = ("--git-dir" if self.is_bare else "-C"), str(self.folder)
        options = "-c", "core.fsmonitor=false"
        return programs.run("git", *where, *options, *args, stdin=stdin, env=_ENV)

    def lines(self, *args: str) -> list[str]:
        """Run a command that was given -z."""
        return [os.fsdecode(line) for line in self(*args).split(b"\0") if line]

    def blobs(self, ids: Sequence[str]) -> list[bytes]:
        names = "".join(f"{name}\n" for name in ids).encode()
        stream = io.BytesIO(self("cat-file", "--batch", stdin=names) if ids else b"")
        contents = []
        for _ in ids:
            size = stream.readline().split()[-1]
            if not size.isdigit():
                raise ProgramError("git lacks a file of that commit")
            contents.append(stream.read(int(size) + 1)[:-1])
        return contents

    def tree(self, revision: str, title: str) -> Listed:
        entries = {}
        ids = {}
        sizes = {}
        for line in self.lines("ls-tree", "-rlz", revision):
            head, _, path = line.partition("\t")
            mode, _, ids[path], size = head.split()
            entries[path] = MODES.get(mode, Entry.FILE)
            sizes[path] = int(size) if size.isdigit() else 0

        def contents(paths: Sequence[str]) -> list[bytes]:
            check_size(sum(sizes[path] for path in paths))
            try:
                return self.blobs([ids[path] for path in paths])
            except ProgramError as error:
                raise RenderError(str(error)) from None

        return Listed(entries, contents, title)
