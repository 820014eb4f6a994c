"""Manifests in files and folders, and in the charts among them."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import yaml

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.coverage import Coverage, Gap, GapCause, Source
from kube_discovery_proxy.manifests import kustomization, mentions, pointers, quick_look, walk
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.mentions import Mention, Role
from kube_discovery_proxy.manifests.objects import MAX_BYTES, Object, Text
from kube_discovery_proxy.manifests.tree import MAX_DEPTH
from kube_discovery_proxy.manifests.walk import Found, Walk
from kube_discovery_proxy.rendering import chart_values, helm, template_lines
from kube_discovery_proxy.rendering.chart_values import Values
from kube_discovery_proxy.rendering.helm import Rendered
from kube_discovery_proxy.rendering.template_lines import Placer
from kube_discovery_proxy.system import yamltext
from kube_discovery_proxy.system.programs import ProgramError
from kube_discovery_proxy.text import clip, without_passwords

STDIN = "stdin"

_MEND = "Mend the file."
# Only a file that matches can hold an object that names or patches another.
_MAY_POINT = re.compile(r"(?:[tT]argetRef|healthChecks|patches\w*|components)[\"']?\s*:")
_NO_BREAK_SPACE = re.compile(r"(?:apiVersion|kind|name):\u00a0|^\u00a0+ *[\w-]+:", re.MULTILINE)
# As Kustomize takes a base for a Git repository's: a URL, user@host:path, or host.tld/path.
_REMOTE = re.compile(r"[\w:]+://|[\w.-]+@[\w.-]+:|[\w-]+(\.[\w-]+)+[/:]")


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
    # For a text that names the API, and is no object or reference that is understood.
    mention: Mention | None = None


class ChartRender(NamedTuple):
    """One render of a chart, and what it has shown that no earlier one did."""

    chart: Path
    values: Values | None
    rendered: Rendered
    found: list[Occurrence]


class Visitor(Protocol):
    """It is given the whole of each object whose kind it concerns, since none is kept."""

    def concerns(self, kind: Kind) -> bool: ...
    def add(self, item: Object, file: str, line: int) -> None: ...


class FileReader:
    """Finds the uses of the kinds that `wanted` picks."""

    def __init__(
        self,
        wanted: Callable[[Kind], bool],
        target: Release,
        ignore: Sequence[str],
        *,
        allows_empty: bool,
        visitor: Visitor | None = None,
    ) -> None:
        self.found: list[Occurrence] = []
        self.coverage = Coverage()
        self.walk = Walk(self.coverage, ignore)
        # Whether there was nothing to read, not even something that could not be.
        self.is_empty = False
        # The kustomizations, and the files whose objects patch others.
        self.patching: list[Path] = []
        self.renders: list[ChartRender] = []
        # The mentions that only speak of an API.
        self.prose: list[Occurrence] = []
        self._visitor = visitor
        self.stdin = b""
        # Every group that a manifest names.
        self.groups: set[str] = set()
        self._wanted = wanted
        self._target = target
        self._allows_empty = allows_empty
        self._miss = partial(self.coverage.miss, Source.FILES)
        self._has_objects = False
        self._unrendered: set[Path] = set()
        # Each chart in a folder, with the gap that it is while no values have rendered it.
        self._charts: dict[Path, Gap | None] = {}
        # The files that may give values to a chart. They are parsed only if there is one.
        self._giving: list[str] = []
        self._mentions: list[Occurrence] = []
        # The lines of the text at hand that are understood, or are to be ignored.
        self._understood: set[int] = set()
        # Each kustomization, with what it takes that has not been seen yet.
        self._inputs: list[tuple[Path, str]] = []

    def read(self, names: Sequence[str]) -> None:
        if "-" in names:
            self.stdin = sys.stdin.buffer.read(MAX_BYTES + 1)
            self._parse(self.stdin, STDIN)
        for found, path in self.walk.over([name for name in names if name != "-"]):
            if found is Found.FILE:
                self._file(path)
            elif found is Found.OTHER:
                self._other(path)
            elif found is Found.CHART or helm.is_packed_chart(path):
                self._charts[path] = self._chart(path, None)
        self._render_again()
        self._keep_mentions(names)
        self._check_bases()
        self._check_not_empty()

    def _check_bases(self) -> None:
        """Report what a kustomization takes, and was not read."""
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

    def _check_not_empty(self) -> None:
        self._has_objects |= bool(self.found)
        self.is_empty = not (self._has_objects or self.coverage.gaps or self.coverage.ignored)
        self.is_empty &= not self.coverage.notes
        if self.is_empty and self._allows_empty:
            self.coverage.notes.append("No manifest was found.")
        elif self.is_empty:
            self._miss(GapCause.EMPTY, "No manifest was found.", "Check the paths or the pipe.")

    def mentions_in(self, data: bytes, source: str) -> list[Occurrence]:
        """Find the mentions that a file would have with this content."""
        other = FileReader(self._wanted, self._target, (), allows_empty=True)
        other._parse(data, source, quiet=True)
        return other._mentions

    def _other(self, path: Path) -> None:
        """Look through a file that is no manifest. One that is no text holds nothing."""
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= MAX_BYTES:
                with path.open("rb") as file:
                    start = file.read(1024)
                    if "\0" not in Text.of(start).text:
                        self._understood = set()
                        self._mention(Text.of(start + file.read()), str(path))

    def _mention(self, text: Text, source: str) -> None:
        for mention in dict.fromkeys(mentions.find(text, source, self._wanted)):
            if mention.line not in self._understood:
                name = f"{mention.name} (a mention)".lstrip()
                self._mentions.append(
                    Occurrence(mention.kind, name, source, mention.line, mention=mention)
                )

    def _keep_mentions(self, names: Sequence[str]) -> None:
        """Keep those that no render has shown as an object, and that Git does not ignore."""
        rendered = {
            (occurrence.source, occurrence.kind)
            for render in self.renders
            for occurrence in render.found
        }
        ignored = walk.ignored_by_git(names) if self._mentions else set()
        for use in self._mentions:
            path = Path(use.source)
            if (use.source, use.kind) not in rendered and ignored.isdisjoint((path, *path.parents)):
                is_prose = use.mention and use.mention.role is Role.PROSE
                (self.prose if is_prose else self.found).append(use)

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
        self._understood = set()
        is_pasted = "\u00a0" in text.text and _NO_BREAK_SPACE.search(text.text)
        if is_pasted and quick_look.is_manifest(text.text) and not place:
            self._miss(GapCause.DAMAGED, yamltext.pasted(text.text, source), _MEND)
            return
        try:
            is_manifest = self._read_yaml(text, source, place)
        except yaml.YAMLError as error:
            if not quiet:
                message = yamltext.explain(error, source, MAX_DEPTH, text.text)
                self._miss(GapCause.DAMAGED, message, _MEND)
                return
            is_manifest = False
        if not place:
            self._mention(text, source)
            if chart_values.may_give(text.text):
                self._giving.append(source)
        if is_manifest:
            self.coverage.count(Source.FILES)
            self._has_objects = self._has_objects or quick_look.has_object(text.text)

    def _read_yaml(self, text: Text, source: str, place: Placer | None) -> bool:
        """Take in a text's objects and what points to them. Tell whether it is a manifest."""
        is_manifest = quick_look.is_manifest(text.text)
        if is_manifest:
            self._objects(text, source, place)
        if source.endswith(kustomization.NAMES):
            self._kustomization(Path(source), text)
        elif is_manifest and _MAY_POINT.search(text.text):
            self._pointers(text, source, place)
        return is_manifest

    def _objects(self, text: Text, source: str, place: Placer | None) -> None:
        visitor = self._visitor
        whole = bool(visitor and quick_look.may_hold(text.text, visitor.concerns))
        if not (quick_look.may_hold(text.text, self._concerns) or whole):
            text.check_syntax()
            return
        for item in text.each_object(whole=whole):
            line, note = place(item.kind) if place else (item.line, "")
            self._understood.update(item.lines if item.ignored else [item.line])
            if visitor and not item.ignored:
                visitor.add(item, source, line)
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
            builds = any(selector["components"] for selector, _ in pointers.builds_of(item))
            if (patches or builds) and not place and Path(source) not in self.patching[-1:]:
                self.patching.append(Path(source))
            for selector, kind in self._old(
                [*pointers.references(item), *pointers.selectors(patches)]
            ):
                line = place(kind)[0] if place else text.line(item.document, selector.place.path)
                self._reference(kind, selector, source, line)
                self._understand(text, item.document, selector)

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
            self._understand(text, 0, selector)

    def _understand(self, text: Text, document: int, selector: pointers.Selector) -> None:
        node = text.node(document, selector.place.path)
        self._understood.update(range(text.line_at(node.start), text.line_at(node.end) + 1))

    def _old(self, selectors: list[pointers.Selector]) -> Iterator[tuple[pointers.Selector, Kind]]:
        for selector in selectors:
            if kind := next(filter(self._wanted, selector.old_kinds()), None):
                yield selector, kind

    def _reference(self, kind: Kind, selector: pointers.Selector, source: str, line: int) -> None:
        name = f"{selector.name} (a reference)".lstrip()
        self.found.append(Occurrence(kind, name, source, line, is_reference=True))

    def _render_again(self) -> None:
        """Render each chart with the other values that the tree gives it."""
        offered = list(chart_values.in_files(self._giving)) if self._charts else []
        for chart, gap in self._charts.items():
            given = (values for path, values in offered if chart_values.is_at(chart, path))
            sets = {
                values._replace(origin=""): values
                for values in (*chart_values.beside(chart), *given)
            }
            failed = [values.origin for values in sets.values() if self._chart(chart, values)]
            if gap and len(failed) == len(sets):
                self.coverage.gaps.append(gap)
                continue
            self.coverage.count(Source.CHARTS)
            self.coverage.notes += (
                f"{chart} does not render with the values of {f}." for f in failed
            )
            if missing := helm.missing_dependencies(chart):
                self.coverage.notes.append(f"{chart} does not hold {clip(', '.join(missing))}.")

    def _chart(self, chart: Path, values: Values | None) -> Gap | None:
        """Read what a chart renders. If its defaults fail, its files are read as they are."""
        try:
            rendered = helm.render_folder(chart, self._target, values)
        except ProgramError as error:
            self._unrendered.add(chart / "templates")
            message = f"{chart}: the chart was not rendered; {error}"
            remedy = "Pipe `helm template` with your values into `scan -`."
            return Gap(Source.CHARTS, GapCause.FAILED, message, remedy)
        self.walk.rendered.add(chart)
        place = template_lines.placer(chart)
        before = len(self.found)
        known = {
            occurrence.source for r in self.renders if r.chart == chart for occurrence in r.found
        }
        counted = dict(self.coverage.read)
        for name, documents in rendered.items():
            is_done = str(chart / name) in known or self.walk.passes_over(chart / name)
            for text in () if is_done else documents:
                self._parse(text, str(chart / name), partial(place, chart / name))
        if values:  # the same templates again
            self.coverage.read = counted
        if found := self.found[before:]:
            sources = {occurrence.source for occurrence in found}
            self.found[:before] = [
                occurrence for occurrence in self.found[:before] if occurrence.source not in sources
            ]
            self.renders.append(ChartRender(chart, values, rendered, found))
        return None


def _build(kustomization: Path) -> str:
    return f"Pipe `kustomize build {kustomization.parent}` into `scan -`."
