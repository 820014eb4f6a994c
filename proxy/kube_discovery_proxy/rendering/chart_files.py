"""Putting an Application's chart on disk, with its dependencies and its own values.

Nothing here is trusted. Only plain files are written, and only under a scratch folder.
"""

import json
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.gitops.applications import Application, Renderer, SourceState
from kube_discovery_proxy.rendering import repositories
from kube_discovery_proxy.rendering.repositories import Commit, FetchError, Files
from kube_discovery_proxy.system import yamlfile
from kube_discovery_proxy.system.programs import ProgramError
from kube_discovery_proxy.text import clip

T = TypeVar("T")

# Of dependencies within dependencies.
MAX_DEPTH = 8


class _Dependency(msgspec.Struct):
    name: str
    version: str | float = ""
    repository: str | None = ""


class _ChartFile(msgspec.Struct):
    name: str = ""
    dependencies: list[_Dependency] | None = None
    helm: dict[str, Any] | None = None


class _Parameter(msgspec.Struct, rename="camel"):
    name: str
    value: str = ""
    force_string: bool = False
    path: str = ""


class _HelmSettings(msgspec.Struct, rename="camel"):
    release_name: str = ""
    namespace: str = ""
    value_files: list[str] | None = None
    ignore_missing_value_files: bool = False
    values: str = ""
    values_object: dict[str, Any] | None = None
    parameters: list[_Parameter] | None = None
    file_parameters: list[_Parameter] | None = None


class ChartFetcher:
    """It fetches each repository and chart once. It raises `FetchError` or `ProgramError`."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._done: dict[object, Any] = {}

    def prepare(self, application: Application, state: SourceState) -> tuple[Path, list[str]]:
        """Give the folder of a source's chart, and the flags with which Argo CD renders it."""
        source = state.source
        settings = state.source.helm or {}
        if state.renderer is Renderer.KUSTOMIZE:
            raise FetchError(
                "Kustomize may render charts, unless argocd-cm shows --enable-helm off"
            )
        if source.plugin is not None or state.type == "Plugin":
            raise FetchError("a plugin renders it")
        files = self._chart_of(state)
        for name in (".argocd-source.yaml", f".argocd-source-{application.metadata.name}.yaml"):
            settings = settings | (_parse(files.get(name, b"")).helm or {})
        try:
            helm = msgspec.convert(settings, _HelmSettings)
        except msgspec.ValidationError:
            raise FetchError("its Helm settings are not valid") from None
        folder = self._once(("folder", id(files)), lambda: self._written(files))
        return folder, list(self._flags(helm, application, state))

    def _flags(self, helm: _HelmSettings, item: Application, state: SourceState) -> Iterator[str]:
        yield f"--name-template={_plain(helm.release_name or item.metadata.name)}"
        yield f"--namespace={helm.namespace or item.spec.destination.namespace or 'default'}"
        for name in helm.value_files or ():
            found = self._named(name, item, state)
            if not found and not helm.ignore_missing_value_files:
                raise FetchError(f"it has no value file {clip(name)}")
            yield from (f"--values={self._file(content)}" for content in found)
        if values := json.dumps(helm.values_object) if helm.values_object else helm.values:
            yield f"--values={self._file(values.encode())}"
        for parameter in helm.parameters or ():
            is_list = parameter.value.startswith("{") and parameter.value.endswith("}")
            value = parameter.value if is_list else re.sub(r"(?<!\\),", r"\\,", parameter.value)
            flag = "--set-string" if parameter.force_string else "--set"
            yield f"{flag}={parameter.name}={value}"
        for parameter in helm.file_parameters or ():
            content = b"".join(self._named(parameter.path, item, state))
            yield f"--set-file={_plain(parameter.name)}={self._file(content)}"

    def _named(self, name: str, application: Application, state: SourceState) -> list[bytes]:
        """Read the value files that a name or a glob stands for."""
        ref, _, path = name.partition("/")
        holder = next((s for s in application.sources() if f"${s.source.ref}" == ref), None)
        if "://" in name or "$" in (path if holder else name):
            raise FetchError("a value file is named by a URL or a variable")
        if not holder and _is_pulled(state):
            files = self._chart_of(state)
            path = name.lstrip("/")
        else:
            path = path if holder else posixpath.join(state.source.path, name).lstrip("/")
            fixed = re.split(r"[*?\[]", path)[0]
            start = path if fixed == path else posixpath.dirname(fixed) or "."
            files = self._commit(holder or state).files(start)
        glob = posixpath.normpath(path).replace("**/", "*")
        return [files[file_name] for file_name in sorted(files) if fnmatchcase(file_name, glob)]

    def _chart_of(self, state: SourceState) -> Files:
        if _is_pulled(state):
            return self._pulled(state.source.repo_url, state.source.chart, state.revision, 0)
        return self._in_git(self._commit(state), state.source.path or ".", 0)

    def _commit(self, state: SourceState) -> Commit:
        key = state.source.repo_url, state.revision
        return self._once(key, lambda: Commit(*key, self._scratch))

    def _in_git(self, commit: Commit, path: str, depth: int) -> Files:
        def fetch() -> Files:
            files = {posixpath.relpath(name, path): c for name, c in commit.files(path).items()}
            return self._completed(files, commit, path, depth)

        return self._once((commit, posixpath.normpath(path)), fetch)

    def _pulled(self, url: str, chart: str, version: str, depth: int) -> Files:
        def fetch() -> Files:
            files = _without_top(repositories.pull(url, chart, version, self._scratch))
            return self._completed(files, None, "", depth)

        return self._once((url, chart, version), fetch)

    def _completed(self, files: Files, commit: Commit | None, path: str, depth: int) -> Files:
        """Add to a chart the dependencies that it does not bring itself."""
        if depth > MAX_DEPTH:
            raise FetchError(f"its dependencies nest deeper than {MAX_DEPTH}")
        files = _unpacked(files)
        if "Chart.yaml" not in files:
            raise FetchError(f"there is no chart at {clip(path or 'its top')}")
        own = (name for name in files if re.fullmatch(r"charts/[^/]+/Chart\.yaml", name))
        vendored = {_parse(files[name]).name for name in own}
        for number, dependency in enumerate(_dependencies(files)):
            url = dependency.repository or ""
            if dependency.name in vendored:
                continue
            if commit and url.startswith("file://"):
                inner = self._in_git(
                    commit, posixpath.join(path, url.removeprefix("file://")), depth + 1
                )
            elif "://" in url:
                inner = self._pulled(url, dependency.name, str(dependency.version), depth + 1)
            else:
                raise FetchError(f"its dependency {clip(dependency.name)} has no URL")
            files |= {f"charts/dependency-{number}/{name}": c for name, c in inner.items()}
        return files

    def _written(self, files: Files) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        for name, content in files.items():
            path = (folder / name).resolve()
            if not path.is_relative_to(folder.resolve()):
                raise FetchError("a path in it leaves the chart")
            if path.name != "values.schema.json":  # helm would fetch any URL that one names
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        return folder

    def _file(self, content: bytes) -> str:
        with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as file:
            file.write(content)
        return file.name

    def _once(self, key: object, work: Callable[[], T]) -> T:
        """Remember a result, and a failure too, so that a repository that hangs is tried once."""
        if key not in self._done:
            try:
                self._done[key] = work()
            except (FetchError, ProgramError) as error:
                self._done[key] = error
        result: T = self._done[key]
        if isinstance(result, Exception):
            raise result
        return result


def _is_pulled(state: SourceState) -> bool:
    return bool(state.source.chart) or state.source.repo_url.startswith("oci://")


def _plain(name: str) -> str:
    """Refuse a name that helm could take for a template, or for the start of another path."""
    if re.search(r"[={},]", name):
        raise FetchError(f"{clip(name)} is no plain name")
    return name


def _without_top(archive: Files) -> Files:
    return {name.partition("/")[2]: content for name, content in archive.items() if "/" in name}


def _unpacked(files: Files) -> Files:
    """Turn each packed subchart into a folder."""
    for _ in range(MAX_DEPTH):
        packed = [name for name in files if re.search(r"(^|/)charts/[^/]+\.tgz$", name)]
        if not packed:
            return files
        for name in packed:
            inner = _without_top(repositories.unpack(files.pop(name)))
            files |= {f"{name}.d/{file_name}": content for file_name, content in inner.items()}
            if sum(map(len, files.values())) > repositories.MAX_CHART_BYTES:
                raise FetchError(f"it is larger than {repositories.MAX_CHART_BYTES >> 20} MiB")
    raise FetchError(f"its archives nest deeper than {MAX_DEPTH}")


def _dependencies(files: Files) -> list[_Dependency]:
    """List a chart's dependencies. A lock file has the exact versions, and so comes last."""
    found: dict[str, list[_Dependency]] = {}
    for name in ("Chart.yaml", "requirements.yaml", "requirements.lock", "Chart.lock"):
        listed = _parse(files.get(name, b"")).dependencies or []
        found |= {
            dependency.name: [d for d in listed if d.name == dependency.name]
            for dependency in listed
        }
    return [dependency for named in found.values() for dependency in named]


def _parse(content: bytes) -> _ChartFile:
    try:
        return msgspec.convert(yamlfile.plain(yamlfile.load(content, "")) or {}, _ChartFile)
    except (UserError, msgspec.ValidationError):
        raise FetchError(
            "a Chart.yaml, a lock file or an .argocd-source.yaml in it is not valid"
        ) from None
