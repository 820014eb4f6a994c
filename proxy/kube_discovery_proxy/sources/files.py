"""Manifests in files and folders. A chart's folder is rendered with the user's helm."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import yaml

from kube_discovery_proxy.core import lifecycle, manifests, yamlfile
from kube_discovery_proxy.core.api import Kind, api_version
from kube_discovery_proxy.core.errors import UserError
from kube_discovery_proxy.core.plan.usage import Occurrence, Origin
from kube_discovery_proxy.core.release import Release
from kube_discovery_proxy.runtime import libyaml, programs
from kube_discovery_proxy.runtime.programs import ProgramError

MAX_FILE_BYTES = 32 << 20

_SUFFIXES = (".yaml", ".yml", ".json")
# What helm renders, so that the files themselves need not be read.
_RENDERED = ("templates", "charts", "crds")
_SOURCE = re.compile(rb"^# Source: [^/\n]*/(.*)\n", re.MULTILINE)


@dataclass
class FileReader:
    """Finds the uses of the kinds that `wanted` picks."""

    wanted: Callable[[Kind], bool]
    target: Release
    found: list[Occurrence] = field(default_factory=list)
    not_read: list[str] = field(default_factory=list)
    files_read: int = 0
    # Folders, and the files that were named or linked to, so that nothing is read twice.
    _visited: set[tuple[int, int]] = field(default_factory=set)
    _unrendered: tuple[str, ...] = ()

    def read(self, name: str) -> None:
        if name == "-":
            self._parse(sys.stdin.buffer.read(MAX_FILE_BYTES + 1), "stdin")
        elif not os.path.exists(name):  # noqa: PTH110 (Path.exists can raise)
            raise UserError(f"there is no file or folder {name}; check the path")
        elif Path(name).is_dir():
            self._walk(Path(name))
        elif self._is_new_file(Path(name)):
            self._file(Path(name))

    def _walk(self, root: Path) -> None:
        folders, links = [root], list[Path]()
        # Links come last, so that what they lead to is reported under its own name.
        while folders or links:
            path = (folders or links).pop()
            try:
                if not path.is_dir():
                    self._linked_file(path)
                elif self._is_new(path):
                    self._folder(path, folders, links)
            except OSError as error:
                self.not_read.append(f"{path}: {error.strerror}")

    def _linked_file(self, path: Path) -> None:
        if path.suffix.lower() in _SUFFIXES:
            if not path.is_file():
                self.not_read.append(f"{path}: it is a link that leads to no file")
            elif self._is_new_file(path):
                self._file(path)

    def _folder(self, folder: Path, folders: list[Path], links: list[Path]) -> None:
        rendered = (folder / "Chart.yaml").is_file() and self._chart(folder)
        with os.scandir(folder) as listed:
            entries = sorted(listed, key=lambda entry: entry.name)
        for entry in entries:
            path = folder / entry.name
            if entry.name == ".git" or (rendered and entry.name in _RENDERED):
                continue
            if entry.is_symlink():
                links.append(path)
            elif entry.is_dir():
                folders.append(path)
            elif (
                path.suffix.lower() in _SUFFIXES
                and entry.is_file()
                and _identity(path) not in self._visited
            ):
                self._file(path)

    def _is_new(self, path: Path) -> bool:
        new = (identity := _identity(path)) not in self._visited
        self._visited.add(identity)
        return new

    def _is_new_file(self, path: Path) -> bool:
        real = path.resolve()
        walked = real.suffix.lower() in _SUFFIXES and _identity(real.parent) in self._visited
        return not walked and self._is_new(path)

    def _file(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            self.not_read.append(f"{path}: {error.strerror}")
        else:
            self._parse(data, str(path))

    def _parse(
        self, data: bytes, source: str, line_of: Callable[[Kind], int] | None = None
    ) -> None:
        if len(data) > MAX_FILE_BYTES:
            self.not_read.append(f"{source}: larger than {MAX_FILE_BYTES >> 20} MiB; split it")
            return
        if not manifests.is_text_manifest(data):
            return
        try:
            if manifests.may_hold(
                data, lambda kind: self.wanted(kind) or bool(manifests.misspells(kind))
            ):
                for kind, name, line in manifests.read(data):
                    line = line_of(kind) if line_of else line
                    if meant := manifests.misspells(kind):
                        self.not_read.append(f"{source}:{line}: no such API; did you mean {meant}?")
                    elif self.wanted(kind):
                        self.found.append(Occurrence(kind, name, source, Origin.FILE, line))
            else:
                libyaml.check_syntax(yamlfile.parsable(data))
            self.files_read += 1
        except yaml.YAMLError as error:
            # The templates of a chart that was not rendered are no YAML, and the chart is listed.
            if line_of or not source.startswith(self._unrendered):
                self.not_read.append(yamlfile.explain(error, source))

    def _chart(self, folder: Path) -> bool:
        """False if helm could not render it. Its files are then read as they are."""
        offered = ",".join(map(str, lifecycle.served_by(self.target)))
        flags = f"--kube-version={self.target}.0", f"--api-versions={offered}", "--include-crds"
        try:
            # With a kubeconfig that is empty, since no cluster may be reached.
            output = programs.run(
                "helm", "template", *flags, folder.absolute(), env={"KUBECONFIG": os.devnull}
            )
        except ProgramError as error:
            is_library = "library charts are not installable" in str(error)
            if not is_library:
                self.not_read.append(f"{folder}: the chart was not rendered; {error}")
                self._unrendered += (f"{folder / 'templates'}{os.sep}",)
            return is_library
        _, *parts = _SOURCE.split(output)
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            template = folder / name.decode(errors="replace").strip()
            self._parse(text, str(template), partial(_line_in, template))
        return True


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _line_in(template: Path, kind: Kind) -> int:
    """Where a template spells out the version, or else computes one. Zero inside an archive."""
    lines = template.read_bytes().splitlines() if template.is_file() else []
    for needle in (api_version(kind.group, kind.version), "apiVersion"):
        for number, line in enumerate(lines, 1):
            if needle.encode() in line:
                return number
    return 0
