"""The charts of Applications, with their dependencies and values, searched for capability tests."""

import posixpath
import re
import tempfile
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from kube_discovery_proxy import NAME
from kube_discovery_proxy.core import yamlfile
from kube_discovery_proxy.core.coverage import Lack, Source
from kube_discovery_proxy.core.errors import UserError
from kube_discovery_proxy.core.gitops.applications import Renderer, SourceState
from kube_discovery_proxy.core.plan.capabilities import Call, Test, found_in, resolved
from kube_discovery_proxy.core.plan.charts import ChartReading
from kube_discovery_proxy.core.plan.usage import Charted, Usage
from kube_discovery_proxy.core.text import clip, without_passwords
from kube_discovery_proxy.runtime.programs import ProgramError
from kube_discovery_proxy.sources import repositories
from kube_discovery_proxy.sources.repositories import Commit, FetchError, Files

T = TypeVar("T")

# Of dependencies within dependencies.
MAX_DEPTH = 8
_BY_HAND = "Mend that, or search the chart for .Capabilities.APIVersions yourself."
Found = Test | Call


class _Dependency(msgspec.Struct):
    name: str
    version: str | float = ""
    repository: str | None = ""


class _ChartFile(msgspec.Struct):
    name: str = ""
    dependencies: list[_Dependency] | None = None
    helm: dict[str, Any] | None = None


class _FileParameter(msgspec.Struct):
    path: str


class _ValueFiles(msgspec.Struct, rename="camel"):
    value_files: list[str] | None = None
    file_parameters: list[_FileParameter] | None = None


def read(usage: Usage, progress: Callable[[int, int], None]) -> ChartReading:
    reading, charted = ChartReading(), usage.charted or []
    with tempfile.TemporaryDirectory(prefix=f"{NAME}-") as scratch:
        reader = _Reader(Path(scratch))
        for done, application in enumerate(charted, 1):
            if not application.sources:
                message = f"{application.title}: Flux's charts are not fetched."
                usage.coverage.miss(Source.CHARTS, Lack.PARTIAL, message, _BY_HAND)
            for state in application.sources:
                if not usage.may_render_chart(state.renderer, application.settings_namespace):
                    continue
                try:
                    for test in resolved(reader.source(state, application)):
                        reading.tests.append((application.title, test))
                except (FetchError, ProgramError) as error:
                    url = clip(without_passwords(state.source.repo_url))
                    message = f"{application.title}: {url} was not read: {error}."
                    usage.coverage.miss(Source.CHARTS, Lack.FAILED, message, _BY_HAND)
                else:
                    usage.coverage.count(Source.CHARTS)
            progress(1, len(charted) - done)
    return reading


class _Reader:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._done: dict[object, Any] = {}

    def source(self, state: SourceState, application: Charted) -> Iterator[Found]:
        source, helm = state.source, state.source.helm or {}
        if state.renderer is Renderer.KUSTOMIZE:
            raise FetchError(
                "Kustomize may render charts, unless argocd-cm shows --enable-helm off"
            )
        if source.plugin is not None or state.type == "Plugin":
            raise FetchError("a plugin renders it")
        settings = [helm]
        if source.chart or source.repo_url.startswith("oci://"):
            yield from self._pulled(source.repo_url, source.chart, state.revision, 0)
        else:
            commit, path = self._commit(state), source.path or "."
            yield from self._in_git(commit, path, 0)
            settings += self._once((commit, path, "overrides"), lambda: _overrides(commit, path))
        yield from found_in(yaml.safe_dump(helm, width=1 << 20), "spec.source.helm")
        for name in (name for each in settings for name in _value_files(each)):
            yield from self._value_file(name, state, application)

    def _value_file(self, name: str, state: SourceState, application: Charted) -> Iterator[Found]:
        """A value can hold a template."""
        ref, _, path = name.partition("/")
        holder = next((s for s in application.sources if f"${s.source.ref}" == ref), None)
        if "://" in name or "$" in (path if holder else name):
            raise FetchError("a value file is named by a URL or a variable")
        if not holder:
            inside = not name.startswith("/") and ".." not in name
            if inside and (state.source.chart or state.source.repo_url.startswith("oci://")):
                return
            holder, path = state, posixpath.join(state.source.path, name).lstrip("/")
        if (fixed := re.split(r"[*?\[]", path)[0]) != path:
            glob = posixpath.normpath(path).replace("**/", "*")
            files = self._commit(holder).files(posixpath.dirname(fixed) or ".")
            files = {name: text for name, text in files.items() if fnmatchcase(name, glob)}
        else:
            files = self._commit(holder).files(path)
        yield from _tests(files)

    def _commit(self, state: SourceState) -> Commit:
        key = state.source.repo_url, state.revision
        return self._once(key, lambda: Commit(*key, self._scratch))

    def _in_git(self, commit: Commit, path: str, depth: int) -> list[Found]:
        def search() -> list[Found]:
            files = commit.files(path)
            if posixpath.normpath(f"{path}/Chart.yaml") not in files:
                raise FetchError(f"there is no chart at {clip(path)}")
            return list(self._chart(files, commit, depth))

        return self._once((commit, posixpath.normpath(path)), search)

    def _pulled(self, url: str, chart: str, version: str, depth: int) -> list[Found]:
        def search() -> list[Found]:
            files = repositories.pull(url, chart, version, self._scratch)
            return list(self._chart(files, None, depth))

        return self._once((url, chart, version), search)

    def _chart(self, files: Files, commit: Commit | None, depth: int) -> Iterator[Found]:
        if depth > MAX_DEPTH:
            raise FetchError(f"its dependencies nest deeper than {MAX_DEPTH}")
        files = _unpacked(files)
        yield from _tests({name: text for name, text in files.items() if _may_render(name)})
        charts = [name for name in files if posixpath.basename(name) == "Chart.yaml"]
        if not charts:
            raise FetchError("it holds no chart")
        # Helm fetches only the top chart's dependencies. A packed chart brings its own.
        top = posixpath.dirname(min(charts, key=lambda name: name.count("/")))
        held = posixpath.join(top, "charts/")
        vendored = {_parse(files[name]).name for name in charts if name.startswith(held)}
        for dependency in _dependencies(files, top):
            if dependency.name in vendored:
                continue
            url = dependency.repository or ""
            if commit and url.startswith("file://"):
                path = posixpath.join(top, url.removeprefix("file://"))
                yield from self._in_git(commit, path, depth + 1)
            elif "://" in url:
                yield from self._pulled(url, dependency.name, str(dependency.version), depth + 1)
            else:
                raise FetchError(f"its dependency {clip(dependency.name)} has no URL")

    def _once(self, key: object, work: Callable[[], T]) -> T:
        """A failure is remembered too, so that a repository that hangs is waited for once."""
        if key not in self._done:
            try:
                self._done[key] = work()
            except (FetchError, ProgramError) as error:
                self._done[key] = error
        result: T = self._done[key]
        if isinstance(result, Exception):
            raise result
        return result


def _unpacked(files: Files) -> Files:
    """With each packed subchart as a folder of the archive's name."""
    for _ in range(MAX_DEPTH):
        if not (packed := [name for name in files if name.endswith(".tgz") and "charts/" in name]):
            return files
        for name in packed:
            files |= {
                f"{name}/{n}": text for n, text in repositories.unpack(files.pop(name)).items()
            }
            if sum(map(len, files.values())) > repositories.MAX_CHART_BYTES:
                raise FetchError(f"it is larger than {repositories.MAX_CHART_BYTES >> 20} MiB")
    raise FetchError(f"its archives nest deeper than {MAX_DEPTH}")


def _may_render(name: str) -> bool:
    """`tpl` can render a file outside the templates too, but nobody has it render the docs."""
    is_template = "/templates/" in f"/{name}"
    return not name.endswith("NOTES.txt" if is_template else (".md", ".md.gotmpl"))


def _tests(files: Files) -> Iterator[Found]:
    for name, content in files.items():
        if b"{{" in content:
            yield from found_in(content.decode(errors="replace"), clip(name))


def _overrides(commit: Commit, path: str) -> list[dict[str, Any]]:
    """The Helm settings in the `.argocd-source` files beside a chart."""
    glob = posixpath.normpath(f"{path}/.argocd-source*.yaml")
    files = (text for name, text in commit.files(path).items() if fnmatchcase(name, glob))
    return [_parse(text).helm or {} for text in files]


def _value_files(helm: dict[str, Any]) -> list[str]:
    try:
        files = msgspec.convert(helm, _ValueFiles)
    except msgspec.ValidationError:
        raise FetchError("its valueFiles or fileParameters are not valid") from None
    return [*(files.value_files or ()), *(each.path for each in files.file_parameters or ())]


def _dependencies(files: Files, top: str) -> list[_Dependency]:
    """A lock file has the exact versions, and so comes last."""
    found: dict[str, list[_Dependency]] = {}
    for name in ("Chart.yaml", "requirements.yaml", "requirements.lock", "Chart.lock"):
        listed = _parse(files.get(posixpath.join(top, name), b"")).dependencies or []
        found |= {each.name: [d for d in listed if d.name == each.name] for each in listed}
    return [dependency for named in found.values() for dependency in named]


def _parse(content: bytes) -> _ChartFile:
    try:
        return msgspec.convert(yamlfile.plain(yamlfile.load(content, "")) or {}, _ChartFile)
    except (UserError, msgspec.ValidationError):
        raise FetchError(
            "a Chart.yaml, a lock file or an .argocd-source.yaml in it is not valid"
        ) from None
