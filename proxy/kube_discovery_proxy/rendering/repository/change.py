"""A work tree beside its merge base. Git is only read, and only by its plumbing."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.rendering.git import MODES, Git
from kube_discovery_proxy.rendering.trees import Entry, Folder, Listed, Tree
from kube_discovery_proxy.system.programs import ProgramError
from kube_discovery_proxy.text import clip

_ABSENT = "000000"
_DEEPEN = (
    "this clone is shallow, so run `git fetch --unshallow`, or check it out with all its history "
    "(fetch-depth: 0 on GitHub, GIT_DEPTH: 0 on GitLab)"
)


class Change(NamedTuple):
    top: Path
    before: Tree
    after: Tree
    # The files that differ, or that only one side has.
    paths: frozenset[str]


def since(ref: str, folder: Path) -> Change:
    """Compare the work tree that holds a folder with its merge base with `ref`.

    The work tree has what Git tracks or would add, with the edits that are not yet committed.
    """
    try:
        top = Path(Git(folder)("rev-parse", "--show-toplevel").decode().rstrip("\n"))
    except ProgramError as error:
        if "dubious ownership" in error.said:
            remedy = "it belongs to another user, so add it to Git's safe.directory"
        else:
            remedy = "run it in a clone" if error.said else str(error)
        raise UserError(f"--base finds no Git work tree at {folder}; {remedy}") from None
    git = Git(top)
    try:
        return _compared(git, _merge_base(git, ref))
    except ProgramError as error:
        raise UserError(f"--base: {error} in {top}; see what `git status` says") from None


def _merge_base(git: Git, ref: str) -> str:
    is_shallow = git("rev-parse", "--is-shallow-repository").strip() == b"true"
    try:
        commit = git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except ProgramError:
        remedy = "check its name, which is often origin/main, and run `git fetch`"
        remedy += f"; {_DEEPEN}" if is_shallow else ""
        raise UserError(f"--base: Git knows no commit {clip(ref)}; {remedy}") from None
    try:
        return git("merge-base", commit.decode().strip(), "HEAD").decode().strip()
    except ProgramError:
        remedy = _DEEPEN if is_shallow else "name the branch that this one is to be merged into"
        raise UserError(
            f"--base: {clip(ref)} and HEAD have no commit in common; {remedy}"
        ) from None


def _compared(git: Git, base: str) -> Change:
    disk = Folder(git.folder)
    tracked = {}
    for line in git.lines("ls-files", "-z", "--stage"):
        head, _, path = line.partition("\t")
        tracked[path] = MODES.get(head[:6], Entry.FILE)
    added = git.lines("ls-files", "-z", "--others", "--exclude-standard")
    fields = iter(git.lines("diff-index", "-z", "--raw", "--no-renames", "--no-abbrev", base))
    # For each path that may differ: its old mode, its new mode and its old id.
    differing = {path: head[1:].split()[:3] for head, path in zip(fields, fields, strict=True)}

    before = {path: entry for path, entry in tracked.items() if path not in differing}
    after = dict(before)
    ids: dict[str, str] = {}
    for path, (old_mode, new_mode, old_id) in differing.items():
        if old_mode != _ABSENT:
            before[path] = MODES.get(old_mode, Entry.FILE)
            ids |= {} if before[path] is Entry.SUBMODULE else {path: old_id}
        if new_mode != _ABSENT:
            after[path] = MODES.get(new_mode, Entry.FILE)
    for path in added:
        entry = disk.entry(path)
        if entry in (Entry.FILE, Entry.LINK):
            after[path] = entry
    old = dict(zip(ids, git.blobs(list(ids.values())), strict=True))
    now = Listed(after, disk.contents)

    def earlier(paths: Sequence[str]) -> list[bytes]:
        return [old[path] if path in old else disk.contents([path])[0] for path in paths]

    # Git takes a file that was only touched for one that may differ.
    same = {
        path
        for path, content in old.items()
        if after.get(path) is before[path] and disk.has(path, content)
    }
    paths = frozenset({*differing, *added} - same)
    return Change(git.folder, Listed(before, earlier, like=(now, paths)), now, paths)
