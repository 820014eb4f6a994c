"""Fetching files from Git, Helm and OCI repositories, with the user's own git and helm.

Every URL, name and revision here comes from an Application, and is not trusted. Each is checked,
and is passed where it cannot be an option. Nothing is checked out or unpacked onto the disk, so no
path or link in a repository can lead anywhere, and nothing in one is run.
"""

import io
import posixpath
import re
import tarfile
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yarl import URL

from kube_discovery_proxy.kube.credentials.endpoint import is_loopback
from kube_discovery_proxy.system import programs
from kube_discovery_proxy.system.programs import ProgramError

# Of one chart, unpacked. Helm's own limit is 100 MiB.
MAX_CHART_BYTES = 100 << 20
MAX_LINKS = 8

_GIT_URL = re.compile(r"((https?|ssh|git)://\w|file:///|\w[\w.-]*@\w[\w.-]*:[\w~/])[!-~]*")
_HELM_URL = re.compile(r"(https?|oci)://\w[!-~]*")
_NAME = re.compile(r"\w[\w.+@/-]*", re.ASCII)
_VERSION = re.compile(r"[\w .+*^~<>=!|,:-]*", re.ASCII)
_GIT_ENV = {"GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file", "GIT_TERMINAL_PROMPT": "0"}

# By path.
Files = dict[str, bytes]


class FetchError(Exception):
    """A chart or a file could not be fetched. The text ends a sentence."""


class _TreeEntry(NamedTuple):
    mode: str
    id: str
    size: int


class Commit:
    """One revision of a Git repository."""

    def __init__(self, url: str, revision: str, scratch: Path) -> None:
        _check(_GIT_URL, url, "its URL is not one for Git")
        revision = revision or "HEAD"
        _check(_NAME, revision, "its revision is no branch, tag or commit")
        self._folder = tempfile.mkdtemp(dir=scratch)
        self._git("init", "--quiet", "--bare", "--template=")
        try:
            self._git("fetch", "--quiet", "--depth=1", "--", url, revision)
            revision = "FETCH_HEAD"
        except ProgramError:
            if not re.fullmatch("[0-9a-f]{7,64}", revision):
                raise
            # Not every server gives out a commit by its id.
            self._git("fetch", "--quiet", "--tags", "--", url, "+refs/heads/*:refs/heads/*")
        self._entries = {}
        for line in filter(None, self._git("ls-tree", "-rlz", revision).split(b"\0")):
            head, _, path = line.decode(errors="replace").partition("\t")
            mode, _, name, size = head.split()
            self._entries[path] = _TreeEntry(mode, name, int(size) if size.isdigit() else 0)

    def files(self, path: str) -> Files:
        """Read a file, or all under a folder, with links followed inside the repository."""
        entries = self._under(path, 0)
        if sum(entry.size for entry in entries.values()) > MAX_CHART_BYTES:
            raise FetchError(f"it is larger than {MAX_CHART_BYTES >> 20} MiB")
        return dict(zip(entries, self._contents(list(entries.values())), strict=True))

    def _under(self, path: str, links: int) -> dict[str, _TreeEntry]:
        path = posixpath.normpath(path)
        if path.split("/")[0] in ("", "..") or links > MAX_LINKS:
            raise FetchError("a path or link in it leaves the repository, or loops")
        found = {}
        for name, entry in self._entries.items():
            if path in (".", name) or name.startswith(f"{path}/"):
                if entry.mode == "160000":
                    raise FetchError("it holds a Git submodule")
                if entry.mode != "120000":
                    found[name] = entry
                    continue
                (link,) = self._contents([entry])
                target = posixpath.join(posixpath.dirname(name), link.decode(errors="replace"))
                target = posixpath.normpath(target)
                linked = self._under(target, links + 1)
                found |= {name + other.removeprefix(target): e for other, e in linked.items()}
        return found

    def _contents(self, entries: list[_TreeEntry]) -> list[bytes]:
        names = "".join(f"{entry.id}\n" for entry in entries).encode()
        stream = io.BytesIO(self._git("cat-file", "--batch", stdin=names))
        # Each is a line about it, its bytes, and a line break.
        return [stream.readline() and stream.read(entry.size + 1)[:-1] for entry in entries]

    def _git(self, *args: str, stdin: bytes = b"") -> bytes:
        return programs.run("git", f"--git-dir={self._folder}", *args, stdin=stdin, env=_GIT_ENV)


def pull(url: str, chart: str, version: str, scratch: Path) -> Files:
    """Fetch a chart from a Helm or OCI repository. To Argo CD, a URL with no scheme is OCI."""
    url = url if "://" in url else f"oci://{url}"
    _check(_HELM_URL, url, "its URL is not one for Helm")
    _check(_VERSION, version, "its revision is no version")
    if chart:
        _check(_NAME, chart, "its chart has no valid name")
    folder = Path(tempfile.mkdtemp(dir=scratch))
    flags = [f"--destination={folder}", f"--version={version}"]
    name = chart
    if not url.startswith("oci://"):
        flags.append(f"--repo={url}")
    else:
        name = posixpath.join(url, chart).rstrip("/")
        if version.startswith("sha256:"):
            name = f"{name}@{version}"
            flags = flags[:1]
        with suppress(ValueError):
            flags += ["--plain-http"] if is_loopback(URL(url).host) else []
    programs.run("helm", "pull", *flags, "--", name)
    return unpack(b"".join(archive.read_bytes() for archive in folder.iterdir()))


def unpack(archive: bytes) -> Files:
    files = {}
    total = 0
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
            for member in tar:
                total = total + member.size + tarfile.BLOCKSIZE
                if total > MAX_CHART_BYTES:
                    raise FetchError(f"it is larger than {MAX_CHART_BYTES >> 20} MiB")
                file = tar.extractfile(member) if member.isfile() else None
                if file:
                    files[posixpath.normpath(member.name)] = file.read()
    except (tarfile.TarError, OSError, EOFError, zlib.error):
        raise FetchError("an archive in it is damaged") from None
    return files


def _check(pattern: re.Pattern[str], text: str, complaint: str) -> None:
    if not pattern.fullmatch(text) or "/../" in f"/{text}/":
        raise FetchError(complaint)
