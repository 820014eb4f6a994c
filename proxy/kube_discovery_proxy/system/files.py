"""Writing a file that others read while it changes."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from kube_discovery_proxy import NAME


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Write so that a reader sees the old file or the new, after a crash or on a full disk too."""
    path = path.resolve()
    with suppress(OSError):
        if path.read_bytes() == content and path.stat().st_mode & 0o777 == mode:
            return  # so that a folder that has become read-only is no obstacle
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise


def remove_drafts(directory: Path, pattern: str) -> None:
    """Remove what a killed `write_atomically` has left of the files that match a glob."""
    with suppress(OSError):
        for draft in directory.glob(f".{pattern}"):
            draft.unlink()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", NAME)
