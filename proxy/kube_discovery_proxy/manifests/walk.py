"""Finding the files and the charts under some paths, each once."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from fnmatch import fnmatchcase
from pathlib import Path

from kube_discovery_proxy.coverage import Coverage, GapCause, Source
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.manifests import kustomization
from kube_discovery_proxy.system import programs
from kube_discovery_proxy.system.programs import ProgramError

_SUFFIXES = (".yaml", ".yml", ".json")
# A file that is named is read as a manifest, unless it has one of these.
_NO_YAML = (".tf", ".tfvars", ".hcl", ".jsonnet", ".libsonnet", ".cue", ".tpl", ".sh", ".md")
_ARCHIVES = (".tgz", ".tar.gz")
# What helm renders, so that the files themselves need not be read.
_RENDERED = ("templates", "charts", "crds")


class Found(Enum):
    FILE = auto()
    CHART = auto()
    ARCHIVE = auto()
    # Any other file, and the files of a chart that helm renders.
    OTHER = auto()


@dataclass
class Walk:
    coverage: Coverage
    ignore: Sequence[str] = ()
    # The work trees that hold the paths, once it has begun.
    tops: list[Path] = field(default_factory=list)
    # Folders, and the files that were named or linked to, so that nothing is read twice.
    _visited: set[tuple[int, int]] = field(default_factory=set)

    def over(self, names: Sequence[str]) -> Iterator[tuple[Found, Path]]:
        self.tops = work_trees(Path(name).resolve() for name in filter(os.path.exists, names))
        for name in names:
            if not os.path.exists(name):  # noqa: PTH110 (Path.exists can raise)
                raise UserError(f"there is no file or folder {name}; check the path")
            path = Path(name)
            if self.passes_over(path):
                continue
            if path.is_dir():
                yield from self._tree(path)
            elif self._is_new_file(path):
                yield _found(path) or (Found.OTHER if path.suffix in _NO_YAML else Found.FILE), path

    def is_ignored(self, path: Path) -> bool:
        """Match a path. A glob matches at any depth, and takes all that is under a folder."""
        if not self.ignore:
            return False
        # The folders above the current one, such as that of a CI runner, match only if spelled out.
        name = f"/{os.path.relpath(path)}/"
        whole = f"{path.absolute()}/"
        globs = [glob.removeprefix("./").strip("/").replace("**/", "*") for glob in self.ignore]
        return any(fnmatchcase(name, f"*/{glob}/*") for glob in globs) or any(
            glob.startswith("/") and fnmatchcase(whole, f"{glob.rstrip('/')}/*")
            for glob in self.ignore
        )

    def passes_over(self, path: Path) -> bool:
        ignored = self.is_ignored(path)
        self.coverage.ignored_paths += ignored
        return ignored

    def has_seen(self, path: Path) -> bool:
        if not os.path.exists(path):  # noqa: PTH110
            return False
        places = (path, path.resolve().parent) if path.is_file() else (path,)
        return not self._visited.isdisjoint(map(_identity, places))

    def miss(self, path: Path, error: OSError) -> None:
        cause = GapCause.FORBIDDEN if isinstance(error, PermissionError) else GapCause.FAILED
        self.coverage.miss(Source.FILES, cause, f"{path}: {error.strerror}", "Make it readable.")

    def _tree(self, root: Path) -> Iterator[tuple[Found, Path]]:
        folders = [root]
        links = list[Path]()
        # Links come last, so that what they lead to is reported under its own name.
        while folders or links:
            path = (folders or links).pop()
            try:
                if not path.is_dir():
                    yield from self._linked_file(path)
                elif self._is_new(path):
                    yield from self._folder(path, folders, links)
            except OSError as error:
                self.miss(path, error)

    def _linked_file(self, path: Path) -> Iterator[tuple[Found, Path]]:
        if found := _found(path):
            if not path.is_file():
                self.coverage.notes.append(f"{path} is a link that leads to no file.")
            elif self._is_new_file(path):
                yield found, path

    def _folder(
        self, folder: Path, folders: list[Path], links: list[Path]
    ) -> Iterator[tuple[Found, Path]]:
        is_chart = (folder / "Chart.yaml").is_file()
        if is_chart:
            yield Found.CHART, folder
        with os.scandir(folder) as listed:
            entries = sorted(listed, key=lambda entry: entry.name)
        for entry in entries:
            path = folder / entry.name
            if entry.name == ".git":
                continue
            is_rendered = is_chart and entry.name in _RENDERED
            if is_rendered or not (_found(path) or entry.is_dir() or entry.is_symlink()):
                paths = files_in([path], bool) if is_rendered else [path]
                yield from ((Found.OTHER, path) for path in paths if not self.is_ignored(path))
                continue
            if self.ignore and (_found(path) or path.is_dir()) and self.passes_over(path):
                continue
            if entry.is_symlink():
                links.append(path)
            elif entry.is_dir():
                folders.append(path)
            elif entry.is_file():
                found = _found(path)
                if found and _identity(path) not in self._visited:
                    yield found, path

    def _is_new(self, path: Path) -> bool:
        identity = _identity(path)
        new = identity not in self._visited
        self._visited.add(identity)
        return new

    def _is_new_file(self, path: Path) -> bool:
        real = path.resolve()
        return not (_found(real) and _identity(real.parent) in self._visited) and self._is_new(path)


def _found(path: Path) -> Found | None:
    if path.suffix.lower() in _SUFFIXES or path.name in kustomization.NAMES:
        return Found.FILE
    return Found.ARCHIVE if path.name.lower().endswith(_ARCHIVES) else None


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def work_trees(paths: Iterable[Path]) -> list[Path]:
    """Find the Git work trees that hold these paths. Those in none share a folder."""
    tops = set()
    others = []
    for folder in {path if path.is_dir() else path.parent for path in paths}:
        if top := next((e for e in (folder, *folder.parents) if (e / ".git").exists()), None):
            tops.add(top)
        else:
            others.append(folder)
    common = Path(os.path.commonpath(others)) if others else None
    # Folders that are far apart have a whole disk in common.
    if common and (common in others or common.is_relative_to(Path.cwd())):
        others = [common]
    return sorted({*tops, *others})


def files_in(folders: Iterable[Path], wanted: Callable[[str], bool]) -> Iterator[Path]:
    """Find the files with a wanted name."""
    for top in folders:
        for parent, subfolders, names in os.walk(top):
            subfolders[:] = sorted(name for name in subfolders if name != ".git")
            yield from (Path(parent, name) for name in sorted(filter(wanted, names)))


def ignored_by_git(names: Sequence[str]) -> set[Path]:
    """Find the files and folders under these paths that Git ignores. Without git there are none."""
    found = set()
    for folder in filter(Path.is_dir, map(Path, names)):
        git = "git", "-c", "core.fsmonitor=false", "-C", folder.absolute()
        with suppress(ProgramError):
            listed = programs.run(*git, "ls-files", "-zoi", "--exclude-standard", "--directory")
            found |= {
                folder / os.fsdecode(name) for name in listed.split(b"\0") if name.strip(b"./")
            }
    return found
