"""Fetching from Git, Helm and OCI repositories, with the user's own git and helm.

No URL, name or revision is trusted. Each is checked, and is passed where it cannot be an option.
"""

import hashlib
import io
import json
import posixpath
import re
import shutil
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from yarl import URL

from kube_discovery_proxy.kube.credentials.endpoint import is_loopback
from kube_discovery_proxy.rendering import failures
from kube_discovery_proxy.rendering.failures import NotFetchedError, RenderError
from kube_discovery_proxy.rendering.git import Git
from kube_discovery_proxy.rendering.trees import (
    MAX_CHART_BYTES,
    Files,
    Listed,
    Tree,
    check_size,
    join,
)
from kube_discovery_proxy.system import programs
from kube_discovery_proxy.system.files import cache_folder
from kube_discovery_proxy.system.once import Once
from kube_discovery_proxy.system.programs import ProgramError
from kube_discovery_proxy.text import clip, without_passwords

# How long a commit or a chart stays in the cache after its last use.
KEPT_SECONDS = 30 * 24 * 3600
# The path of a download in its tree.
DOWNLOAD = "download.yaml"

_GIT_URL = re.compile(r"((https?|ssh|git)://\w|file:///|\w[\w.-]*@\w[\w.-]*:[\w~/])[!-~]*")
_HELM_URL = re.compile(r"(https?|oci)://\w[!-~]*|(@|alias:)\w[\w.-]*")
_HTTP_URL = re.compile(r"https?://\w[!-~]*")
_NAME = re.compile(r"\w[\w.+@/-]*", re.ASCII)
_VERSION = re.compile(r"[\w .+*^~<>=!|,:-]*", re.ASCII)
# A commit's id, or a digest. A tag or a chart's version can be pushed again.
_UNCHANGING = re.compile(r"[0-9a-f]{40}|(sha256:)?[0-9a-f]{64}")


class Way(Enum):
    # The tree that the user has at hand.
    HERE = auto()
    GIT = auto()
    CHART = auto()
    DOWNLOAD = auto()


class Pin(NamedTuple):
    """One version of something that can be fetched."""

    way: Way
    url: str = ""
    revision: str = ""
    chart: str = ""

    @property
    def title(self) -> str:
        where = without_passwords(self.url)
        where = f"{self.chart} of {where}" if self.chart else where
        return clip(f"{where} at {self.revision}" if self.revision else where)


HERE = Pin(Way.HERE)


class Fetcher:
    """It fetches each pin once, and keeps on disk those that cannot change."""

    def __init__(self, scratch: Path, *, may_fetch: bool) -> None:
        self._scratch = scratch
        self._may_fetch = may_fetch
        self._once = Once()

    def tree(self, pin: Pin) -> Tree:
        if not self._may_fetch:
            raise NotFetchedError(pin.chart or pin.title)
        return self._once(pin, lambda: self._fetch(pin))

    def _fetch(self, pin: Pin) -> Tree:
        try:
            if pin.way is Way.DOWNLOAD:
                return Listed.of({DOWNLOAD: _download(pin)}, pin.title)
            if pin.way is Way.GIT:
                folder = self._kept(pin, _clone)
                return Git(folder, is_bare=True).tree("refs/pinned", pin.title)
            (archive,) = self._kept(pin, self._pull).iterdir()
            return Listed.of(unpack(archive.read_bytes()), pin.title)
        except ProgramError as error:
            raise failures.of_fetching(pin.title, error.said, str(error)) from None

    def _kept(self, pin: Pin, fetch: Callable[[Pin, Path], None]) -> Path:
        name = hashlib.sha256(repr(pin).encode()).hexdigest()
        kept = cache_folder() / "pins" / name
        if kept.is_dir():
            with suppress(OSError):
                kept.touch()
            return kept
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        fetch(pin, folder)
        if _UNCHANGING.fullmatch(pin.revision):
            with suppress(OSError):  # as where the home is read-only
                _keep(folder, kept)
        return folder

    def _pull(self, pin: Pin, folder: Path) -> None:
        """Pull a chart. To Argo CD, a URL with no scheme is an OCI registry's."""
        url = pin.url if re.match(r"\w+://|@|alias:", pin.url) else f"oci://{pin.url}"
        _check(_HELM_URL, url, "its URL is not one for Helm")
        _check(_VERSION, pin.revision, "its revision is no version")
        _check(_NAME, pin.chart or "chart", "its chart has no valid name")
        env = {"HELM_CONTENT_CACHE": str(self._scratch / "content")}
        pull = "helm", "pull", f"--destination={folder}"
        version = f"--version={pin.revision}"
        if url.startswith("oci://"):
            programs.run(*pull, *_in_a_registry(url, pin), env=env)
            return
        try:
            if url.startswith("http"):
                programs.run(*pull, version, f"--repo={url}", "--", pin.chart, env=env)
                return
            raise ProgramError("helm knows no repository of that name; run `helm repo add`")
        except ProgramError:
            # Helm uses a login only for a repository that is called by its name.
            name = self._once("names", _added_repositories).get(url.rstrip("/"))
            if not name:
                raise
        env["HELM_REPOSITORY_CACHE"] = str(self._scratch / "indexes")
        self._once(name, lambda: programs.run("helm", "repo", "update", "--", name, env=env))
        programs.run(*pull, version, "--", f"{name}/{pin.chart}", env=env)


def _in_a_registry(url: str, pin: Pin) -> list[str]:
    name = posixpath.join(url, pin.chart).rstrip("/")
    flags = []
    with suppress(ValueError):
        flags += ["--plain-http"] if is_loopback(URL(url).host) else []
    if pin.revision.startswith("sha256:"):
        return [*flags, "--", f"{name}@{pin.revision}"]
    return [*flags, f"--version={pin.revision}", "--", name]


def _added_repositories() -> dict[str, str]:
    """Give the name of each repository in the user's Helm settings, by each way to spell it."""
    with suppress(ProgramError, ValueError):
        return {
            spelling: entry["name"]
            for entry in json.loads(programs.run("helm", "repo", "list", "--output=json"))
            for spelling in (
                entry["url"].rstrip("/"),
                f"@{entry['name']}",
                f"alias:{entry['name']}",
            )
        }
    return {}


def _clone(pin: Pin, folder: Path) -> None:
    revision = pin.revision or "HEAD"
    _check(_GIT_URL, pin.url, "its URL is not one for Git")
    _check(_NAME, revision, "its revision is no branch, tag or commit")
    git = Git(folder, is_bare=True)
    git("init", "--quiet", "--bare", "--template=")
    try:
        git("fetch", "--quiet", "--depth=1", "--", pin.url, f"{revision}:refs/pinned")
    except ProgramError:
        if not re.fullmatch("[0-9a-f]{7,64}", revision):
            raise
        # Not every server gives out a commit by its id.
        git("fetch", "--quiet", "--tags", "--", pin.url, "+refs/heads/*:refs/heads/*")
        git("update-ref", "refs/pinned", revision)


def _download(pin: Pin) -> bytes:
    import http.client
    import urllib.request  # few runs have a use for it

    _check(_HTTP_URL, pin.url, "its URL is not one for HTTP")
    try:
        with urllib.request.urlopen(pin.url, timeout=programs.TIMEOUT_SECONDS) as answer:
            content: bytes = answer.read(MAX_CHART_BYTES + 1)
            is_cut = bool(answer.length)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ProgramError("the download failed; check its address", str(error)) from None
    check_size(len(content))
    if is_cut:
        raise ProgramError("the download was cut short; try again")
    return content


def _keep(folder: Path, kept: Path) -> None:
    kept.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for other in kept.parent.iterdir():
        if other.stat().st_mtime < time.time() - KEPT_SECONDS:
            shutil.rmtree(other)
    draft = Path(tempfile.mkdtemp(dir=kept.parent))
    shutil.copytree(folder, draft, dirs_exist_ok=True)
    draft.rename(kept)


def unpack(archive: bytes) -> Files:
    """Read the plain files of a packed chart, by their paths in the chart."""
    files = {}
    total = 0
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
            for member in tar:
                total += member.size + tarfile.BLOCKSIZE
                check_size(total)
                name = join("", member.name).partition("/")[2]
                file = tar.extractfile(member) if member.isfile() and name else None
                if file:
                    files[name] = file.read()
    except (tarfile.TarError, OSError, EOFError, zlib.error):
        raise RenderError("an archive in it is damaged") from None
    return files


def _check(pattern: re.Pattern[str], text: str, complaint: str) -> None:
    if not pattern.fullmatch(text) or "/../" in f"/{text}/":
        raise RenderError(complaint)
