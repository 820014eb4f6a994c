"""A chart's files, with those of its dependencies."""

import hashlib
import json
import re
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.rendering import fetching
from kube_discovery_proxy.rendering.documents import Version, settings_in, text_of
from kube_discovery_proxy.rendering.failures import NotFetchedError, RenderError
from kube_discovery_proxy.rendering.fetching import Fetcher, Pin, Way
from kube_discovery_proxy.rendering.trees import Files, Tree, check_size, join
from kube_discovery_proxy.text import clip

# Of dependencies within dependencies.
MAX_DEPTH = 8
CHART_FILE = "Chart.yaml"

_LISTS = (CHART_FILE, "requirements.yaml")
_LOCKS = ("Chart.lock", "requirements.lock")
_EXACT = re.compile(r"v?\d+\.\d+\.\d+\S*")
_IS_READ = re.compile(r"(^|/)(templates/|crds/|values\.yaml$|Chart\.yaml$)")


class Dependency(NamedTuple):
    name: str
    version: str
    url: str

    @property
    def folder(self) -> str | None:
        return self.url.removeprefix("file://") if self.url.startswith("file://") else None


@dataclass(eq=False)
class Chart:
    files: Files
    # The dependencies that it lacks, and is rendered without.
    not_fetched: list[str] = field(default_factory=list)
    # Its own, and then those of the dependencies that were fetched.
    versions: list[Version] = field(default_factory=list)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.files)

    @cached_property
    def text(self) -> str:
        """All that says what it renders."""
        read = (content for name, content in self.files.items() if _IS_READ.search(name))
        return "\n".join(Text.of(content).text for content in read)

    @cached_property
    def sees_the_cluster(self) -> bool:
        """Whether it may render something else for other APIs. Any file can be a template."""
        return any(
            b"Capabilities" in content or (name == CHART_FILE and b"kubeVersion" in content)
            for name, content in self.files.items()
        )


def digest_of(files: Files) -> str:
    digest = hashlib.sha256()
    for name, content in files.items():
        digest.update(f"{name!r} {len(content)}\n".encode())
        digest.update(content)
    return digest.hexdigest()


def read(fetcher: Fetcher, tree: Tree, path: str, depth: int = 0) -> Chart:
    """Read the chart in a folder or an archive, as `helm dependency build` would complete it."""
    if depth > MAX_DEPTH:
        raise RenderError(f"its dependencies nest deeper than {MAX_DEPTH}")
    files = _unpacked(fetching.unpack(tree.read(path)) if tree.is_file(path) else tree.files(path))
    if CHART_FILE not in files:
        raise RenderError(f"there is no chart at {clip(path or 'its top')}")
    chart = Chart(files)
    try:
        own = _settings(files, CHART_FILE)
        chart.versions.append(Version(text_of(own["name"]), text_of(own["version"])))
        lacking = list(_not_held(files))
    except RenderError as error:
        raise RenderError(str(error), chart.text) from None
    for number, dependency in enumerate(lacking):
        try:
            inner = _dependency(fetcher, tree, path, dependency, depth)
        except NotFetchedError:
            chart.not_fetched.append(dependency.name)
            _leave_out(files, dependency.name)
            continue
        files |= {f"charts/dependency-{number}/{n}": content for n, content in inner.files.items()}
        chart.not_fetched += inner.not_fetched
        chart.versions += inner.versions
        check_size(sum(map(len, files.values())))
    return chart


def is_packed(archive: Path) -> bool:
    """Tell whether an archive may hold a chart. Of a damaged one, the render says what is wrong."""
    try:
        with tarfile.open(archive, "r:gz") as tar:
            return any(re.fullmatch(r"[^/]+/Chart\.yaml", member.name) for member in tar)
    except (tarfile.TarError, OSError, EOFError, zlib.error):
        return True


def dependencies(tree: Tree, folder: str) -> list[Dependency]:
    """List the dependencies that the chart in a folder names."""
    return _listed({name: tree.text(join(folder, name)).encode() for name in (*_LISTS, *_LOCKS)})


def _dependency(fetcher: Fetcher, tree: Tree, path: str, wanted: Dependency, depth: int) -> Chart:
    if wanted.folder is not None and tree.is_folder(join(path, wanted.folder)):
        return read(fetcher, tree, join(path, wanted.folder), depth + 1)
    pin = Pin(Way.CHART, wanted.url, wanted.version, wanted.name)
    return read(fetcher, fetcher.tree(pin), "", depth + 1)


def _not_held(files: Files) -> Iterator[Dependency]:
    held = (name for name in files if re.fullmatch(r"charts/[^/]+/Chart\.yaml", name))
    names = {text_of(_settings(files, name)["name"]) for name in held}
    return (dependency for dependency in _listed(files) if dependency.name not in names)


def _listed(files: Files) -> list[Dependency]:
    """List each dependency once. Where its version is a range, a lock file has the exact one."""

    def among(names: tuple[str, ...]) -> Iterator[Dependency]:
        for entry in (entry for name in names for entry in _settings(files, name)["dependencies"]):
            yield Dependency(*(text_of(entry[key]) for key in ("name", "version", "repository")))

    locked = {dependency.name: dependency for dependency in among(_LOCKS)}
    listed = (
        dependency
        if _EXACT.fullmatch(dependency.version)
        else locked.get(dependency.name, dependency)
        for dependency in among(_LISTS)
    )
    return list(dict.fromkeys(listed))


def _leave_out(files: Files, name: str) -> None:
    for file in filter(files.__contains__, _LISTS):
        settings = _settings(files, file)
        kept = [entry.value for entry in settings["dependencies"] if entry["name"].text != name]
        # Helm wants these as text, and people write them as numbers.
        versions = {
            key: text_of(settings[key]) for key in ("version", "appVersion") if settings[key]
        }
        files[file] = json.dumps(settings.value | versions | {"dependencies": kept}).encode()


def _settings(files: Files, name: str) -> Cursor:
    return Cursor(settings_in(Text.of(files.get(name, b"")).text, f"its {clip(name)}"))


def _unpacked(files: Files) -> Files:
    """Turn each packed subchart into a folder."""
    for _ in range(MAX_DEPTH):
        packed = [name for name in files if re.search(r"(^|/)charts/[^/]+\.tgz$", name)]
        if not packed:
            return files
        for name in packed:
            inner = fetching.unpack(files.pop(name))
            files |= {f"{name}.d/{file}": content for file, content in inner.items()}
            check_size(sum(map(len, files.values())))
    raise RenderError(f"its archives nest deeper than {MAX_DEPTH}")
