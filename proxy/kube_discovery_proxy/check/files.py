"""Manifests in files and folders, and in the charts among them."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import yaml

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind, api_version
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.check.manifest_schemas import ManifestJudge
from kube_discovery_proxy.coverage import Coverage, GapCause, Source
from kube_discovery_proxy.manifests import kustomization, pointers, quick_look, rendering
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import MAX_BYTES, Text
from kube_discovery_proxy.manifests.rendering import Rendered
from kube_discovery_proxy.manifests.tree import MAX_DEPTH
from kube_discovery_proxy.manifests.walk import Found, Walk
from kube_discovery_proxy.runtime import yamlfile
from kube_discovery_proxy.runtime.programs import ProgramError
from kube_discovery_proxy.text import clip, without_passwords

STDIN = "stdin"

_MEND = "Mend the file."
_ALWAYS_OFFERED = (
    "The chart tests for {}, which `helm template`, and so Argo CD, offers even where it is "
    "removed. Test for the new version first, or for {}."
)
# Only a file that matches can hold an object that names or patches another.
_MAY_POINT = re.compile(r"(?:[tT]argetRef|healthChecks|patches\w*)[\"']?\s*:")
# As Kustomize takes a base for a Git repository's: a URL, user@host:path, or host.tld/path.
_REMOTE = re.compile(r"[\w:]+://|[\w.-]+@[\w.-]+:|[\w-]+(\.[\w-]+)+[/:]")

# The line of a kind in a template, and a note on it.
Placer = Callable[[Kind], tuple[int, str]]


class Occurrence(NamedTuple):
    """One use of an API in a file."""

    kind: Kind
    # As namespace/name.
    object: str
    source: str
    line: int
    # Why a chart renders it, if that is not plain.
    note: str = ""
    # Whether one object only names or patches another here.
    is_reference: bool = False


class FileReader:
    """Finds the uses of the kinds that `wanted` picks."""

    def __init__(
        self,
        wanted: Callable[[Kind], bool],
        target: Release,
        ignore: Sequence[str],
        allows_empty: bool,
    ) -> None:
        self.found: list[Occurrence] = []
        self.coverage = Coverage()
        self.walk = Walk(self.coverage, ignore)
        # Whether there was nothing to read, not even something that could not be.
        self.is_empty = False
        # The kustomizations, and the files whose objects patch others.
        self.patching: list[Path] = []
        # It is given each chart with a finding, as it was rendered, and those findings.
        self.on_chart: Callable[[Path, Rendered, list[Occurrence]], None] = lambda *_: None
        # It is given the whole of each object whose kind it concerns.
        self.schemas: ManifestJudge | None = None
        self.stdin = b""
        # Every group that a manifest names.
        self.groups: set[str] = set()
        self._wanted, self._target, self._allows_empty = wanted, target, allows_empty
        self._miss = partial(self.coverage.miss, Source.FILES)
        self._has_objects = False
        self._unrendered: set[Path] = set()
        # Each kustomization, with what it takes that has not been seen yet.
        self._inputs: list[tuple[Path, str]] = []

    def read(self, names: Sequence[str]) -> None:
        if "-" in names:
            self.stdin = sys.stdin.buffer.read(MAX_BYTES + 1)
            self._parse(self.stdin, STDIN)
        for found, path in self.walk.over([name for name in names if name != "-"]):
            if found is Found.FILE:
                self._file(path)
            elif found is Found.CHART or rendering.is_packed_chart(path):
                self._chart(path)
        for path, name in self._inputs:
            base = path.parent / name
            where = f"its base {clip(without_passwords(name))}"
            if self.walk.has_seen(base) or self.walk.is_ignored(base):
                continue
            if _REMOTE.match(name) and not os.path.lexists(base):
                self.coverage.notes.append(f"{path}: {where} is remote. {_build(path)}")
            else:
                self._miss(
                    GapCause.PARTIAL, f"{path}: {where} is not among the paths.", _build(path)
                )
        self.is_empty = not (self._has_objects or self.coverage.gaps or self.coverage.ignored)
        self.is_empty &= not self.coverage.notes
        if self.is_empty and self._allows_empty:
            self.coverage.notes.append("No manifest was found.")
        elif self.is_empty:
            self._miss(GapCause.EMPTY, "No manifest was found.", "Check the paths or the pipe.")

    def _file(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            self.walk.miss(path, error)
            return
        # The templates of a chart that was not rendered are no YAML, and the chart is listed.
        quiet = bool(self._unrendered) and not self._unrendered.isdisjoint(path.parents)
        self._parse(data, str(path), quiet=quiet)

    def _parse(
        self, data: bytes, source: str, place: Placer | None = None, *, quiet: bool = False
    ) -> None:
        if len(data) > MAX_BYTES:
            self._miss(
                GapCause.TOO_LARGE, f"{source}: larger than {MAX_BYTES >> 20} MiB", "Split it."
            )
            return
        text = Text.of(data)
        try:
            if is_manifest := quick_look.is_manifest(text.text):
                self._objects(text, source, place)
            if source.endswith(kustomization.NAMES):
                self._kustomization(Path(source), text)
            elif is_manifest and _MAY_POINT.search(text.text):
                self._pointers(text, source, place)
        except yaml.YAMLError as error:
            if not quiet:
                self._miss(GapCause.DAMAGED, yamlfile.explain(error, source, MAX_DEPTH), _MEND)
            return
        if is_manifest:
            self.coverage.count(Source.FILES)
            self._has_objects = self._has_objects or quick_look.has_object(text.text)

    def _objects(self, text: Text, source: str, place: Placer | None) -> None:
        schemas = self.schemas
        whole = bool(schemas and quick_look.may_hold(text.text, schemas.concerns))
        if not (quick_look.may_hold(text.text, self._concerns) or whole):
            text.check_syntax()
            return
        for item in text.each_object(whole=whole):
            line, note = place(item.kind) if place else (item.line, "")
            if schemas and not item.ignored:
                schemas.add(item, source, line)
            if self._concerns(item.kind) and item.ignored:
                self.coverage.ignored_objects += 1
            elif meant := quick_look.misspells(item.kind):
                message = f"{source}:{line}: no such API; did you mean {meant}?"
                self._miss(GapCause.DAMAGED, message, _MEND)
            elif self._wanted(item.kind):
                self.found.append(Occurrence(item.kind, item.title, source, line, note))

    def _concerns(self, kind: Kind) -> bool:
        self.groups.add(kind.group)
        return self._wanted(kind) or bool(quick_look.misspells(kind))

    def _pointers(self, text: Text, source: str, place: Placer | None) -> None:
        for item in (item for item in text.objects if not item.ignored):
            patches = list(pointers.patches_of(item))
            if patches and not place and Path(source) not in self.patching[-1:]:
                self.patching.append(Path(source))
            for selector, kind in self._old(
                [*pointers.references(item), *pointers.selectors(patches)]
            ):
                line = place(kind)[0] if place else text.line(item.document, selector.place.path)
                self._reference(kind, selector, source, line)

    def _kustomization(self, path: Path, text: Text) -> None:
        settings = Cursor(text.roots[0].value if text.roots else None)
        self.patching.append(path)
        inputs = kustomization.inputs(settings)
        self._inputs += [
            (path, name) for name in inputs if not self.walk.has_seen(path.parent / name)
        ]
        if settings["helmCharts"].value:
            self.coverage.notes.append(f"{path}: its helmCharts are not rendered. {_build(path)}")
        for selector, kind in self._old(list(pointers.selectors(pointers.patches_in(settings)))):
            self._reference(kind, selector, str(path), text.line(0, selector.place.path))

    def _old(self, selectors: list[pointers.Selector]) -> Iterator[tuple[pointers.Selector, Kind]]:
        for selector in selectors:
            if kind := next(filter(self._wanted, selector.old_kinds()), None):
                yield selector, kind

    def _reference(self, kind: Kind, selector: pointers.Selector, source: str, line: int) -> None:
        name = f"{selector.name} (a reference)".lstrip()
        self.found.append(Occurrence(kind, name, source, line, is_reference=True))

    def _chart(self, chart: Path) -> None:
        """Read what a chart renders. If helm fails, its files are read as they are."""
        try:
            rendered = rendering.render(chart, self._target)
        except ProgramError as error:
            message = f"{chart}: the chart was not rendered; {error}"
            remedy = "Pipe `helm template` with your values into `scan -`."
            self.coverage.miss(Source.CHARTS, GapCause.FAILED, message, remedy)
            self._unrendered.add(chart / "templates")
            return
        self.walk.rendered.add(chart)
        self.coverage.count(Source.CHARTS)
        tested, before = cache(partial(_tested_by, chart)), len(self.found)

        @cache
        def place(template: Path, kind: Kind) -> tuple[int, str]:
            version = api_version(kind.group, kind.version)
            is_offered = kind in lifecycle.BY_KIND and version in tested()
            return _line_in(template, version), _ALWAYS_OFFERED.format(version, kind) * is_offered

        for name, documents in rendered.items():
            for text in () if self.walk.passes_over(chart / name) else documents:
                self._parse(text, str(chart / name), partial(place, chart / name))
        if self.found[before:]:
            self.on_chart(chart, rendered, self.found[before:])


def _build(kustomization: Path) -> str:
    return f"Pipe `kustomize build {kustomization.parent}` into `scan -`."


def _tested_by(chart: Path) -> set[str]:
    """Find the texts that a chart's templates plainly look for among the API versions."""
    templates = (path.read_bytes() for path in chart.glob("**/templates/**/*") if path.is_file())
    tests = (re.findall(rb'APIVersions\.Has\s+"([\w./-]+)"', data) for data in templates)
    return {name.decode() for names in tests for name in names}


def _line_in(template: Path, version: str) -> int:
    """Find the line on which a template has its apiVersion. It is zero inside an archive."""
    lines = template.read_bytes().splitlines() if template.is_file() else []
    for needle in (version, "apiVersion"):
        for number, line in enumerate(lines, 1):
            if needle.encode() in line:
                return number
    return 0
