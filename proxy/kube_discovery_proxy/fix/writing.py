"""Replacing several files as one change: all of them, or none.

Each new content is first written beside its file, as a draft. A journal then lists them, the drafts
are renamed into place, and the journal goes. So a run that was killed has left either drafts alone,
which mean nothing, or a journal, from which the next run finishes the change.
"""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from kube_discovery_proxy import NAME
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.manifests.walk import files_in
from kube_discovery_proxy.system import signals
from kube_discovery_proxy.system.files import write_atomically

JOURNAL = f".{NAME}-journal"
_DRAFT = f".{NAME}-draft-"


class Rewrite(NamedTuple):
    old: bytes
    new: bytes


@contextmanager
def turn_in(tops: list[Path], on_wait: Callable[[], object], *, write: bool) -> Iterator[None]:
    """Wait until no other run writes in these folders, or in one above or below them.

    The folders themselves are locked, so no file is left behind by a run that is killed.
    """
    modes = {folder: fcntl.LOCK_SH for top in tops for folder in top.parents}
    modes |= dict.fromkeys(tops, fcntl.LOCK_EX if write else fcntl.LOCK_SH)
    with ExitStack() as stack:
        for folder, mode in sorted(modes.items()):
            with suppress(OSError):  # as for a folder that may not be read, or one on NFS
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                try:
                    fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
                except BlockingIOError:
                    on_wait()
                    fcntl.flock(descriptor, mode)
        yield


def obstacle(file: Path) -> str:
    """Say why this file could not be replaced by one with the same owner, if it could not."""
    status = file.stat()
    if not os.access(file.parent, os.W_OK | os.X_OK):
        return "its folder is read-only"
    if os.geteuid() == 0:
        return "" if os.access(file, os.W_OK) else "it is read-only"
    if status.st_uid != os.geteuid():
        return "it belongs to another user; run this as that user"
    groups = (os.getegid(), *os.getgroups(), file.parent.stat().st_gid)
    return "" if status.st_gid in groups else "it belongs to a group that you are not in"


def replace_all(rewrites: Mapping[Path, Rewrite]) -> None:
    """Replace all the files, or raise `UserError` and leave each as it was."""
    if not rewrites:
        return
    file = min(rewrites)
    journal = file.with_name(JOURNAL)
    done = list[Path]()
    hashes = {os.path.relpath(f, journal.parent): _hash(r.old) for f, r in rewrites.items()}
    with signals.held():
        try:
            for file, rewrite in rewrites.items():
                _write_draft(file, rewrite.new)
            for file, rewrite in rewrites.items():
                _check_unchanged(file, rewrite.old)
            write_atomically(journal, json.dumps(hashes).encode())
            for file, rewrite in rewrites.items():
                _check_unchanged(file, rewrite.old)
                _draft_of(file).replace(file)
                done.append(file)
        except OSError as error:
            _undo({entry: rewrites[entry] for entry in done}, error)
            _remove([journal, *map(_draft_of, rewrites)])
            raise UserError(
                f"cannot write {os.path.relpath(file)}: {error.strerror}; "
                "no file was changed, so repair that and run this again"
            ) from None
        journal.unlink()


def finish_killed_run(folders: Iterable[Path], *, write: bool) -> int:
    """Complete the change that a killed run has left under these folders. Gives how many files."""
    left = [(folder, path) for folder in folders for path in files_in([folder], _is_ours)]
    finished = 0
    for folder, journal in (entry for entry in left if entry[1].name == JOURNAL):
        if not write:
            raise UserError(
                f"{journal} shows that a run was killed halfway; run this with --write to finish it"
            )
        try:
            files = _unfinished(journal, folder)
            with signals.held():
                for file in files:
                    _draft_of(file).replace(file)
                journal.unlink()
        except OSError as error:
            raise UserError(
                f"cannot finish the run that left {journal}: {error.strerror}; repair that first"
            ) from None
        finished += len(files)
    _remove(path for _, path in left if write)
    return finished


def _unfinished(journal: Path, folder: Path) -> list[Path]:
    try:
        hashes = msgspec.convert(json.loads(journal.read_bytes()), dict[str, str])
    except (ValueError, msgspec.ValidationError):
        raise UserError(
            f"{journal} is damaged; restore the files from Git, and delete it"
        ) from None
    files = {(journal.parent / name).resolve(): old for name, old in hashes.items()}
    files = {file: old for file, old in files.items() if _draft_of(file).is_file()}
    for file, old in files.items():
        if not file.is_relative_to(folder) and not _is_own(_draft_of(file), journal):
            raise UserError(f"{journal} names {file}, which is outside the paths; delete it")
        if not file.is_file() or _hash(file.read_bytes()) != old:
            raise UserError(
                f"a run was killed halfway, and {file} has changed since; bring in what it was to "
                f"become from {_draft_of(file)}, delete that, and run this again"
            )
    return list(files)


def _is_own(draft: Path, journal: Path) -> bool:
    """Tell whether a run of ours left these. A journal from a checkout is not private."""
    return journal.stat().st_mode & 0o077 == 0 and not draft.is_symlink()


def _undo(done: Mapping[Path, Rewrite], cause: OSError) -> None:
    """Put files back, each after its draft, so that the journal is true at every moment."""
    for file, (old, new) in done.items():
        try:
            if file.read_bytes() == new:
                _write_draft(file, new)
                back = _draft_of(file, "old-")
                _write_draft(file, old, back)
                back.replace(file)
        except OSError as error:
            raise UserError(
                f"the change failed ({cause.strerror}), and {file} cannot be put back "
                f"({error.strerror}); repair that, and run this again to finish the change"
            ) from None


def _write_draft(file: Path, content: bytes, draft: Path | None = None) -> None:
    status = file.stat()
    draft = draft or _draft_of(file)
    draft.unlink(missing_ok=True)
    with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    own = draft.stat()
    if (own.st_uid, own.st_gid) != (status.st_uid, status.st_gid):
        os.chown(draft, status.st_uid, status.st_gid)
    shutil.copystat(file, draft)
    os.utime(draft)


def _check_unchanged(file: Path, old: bytes) -> None:
    if file.read_bytes() != old:
        raise OSError(0, "it was edited meanwhile")


def _draft_of(file: Path, mark: str = "") -> Path:
    """Name a file's draft by a hash, since its own name may be as long as a name can be."""
    return file.with_name(f"{_DRAFT}{mark}{_hash(os.fsencode(file.name))[:16]}")


def _is_ours(name: str) -> bool:
    return name == JOURNAL or name.startswith((_DRAFT, f".{JOURNAL}."))


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
