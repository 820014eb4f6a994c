"""Manifests in files and folders, and in the charts among them."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import yaml

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.coverage import Coverage, GapCause, Source
from kube_discovery_proxy.inventory import charts, remote
from kube_discovery_proxy.inventory.charts import Asked, Rendering
from kube_discovery_proxy.inventory.progress import Progress
from kube_discovery_proxy.inventory.texts import (
    REPAIR,
    Occurrence,
    TextReader,
    UnreadError,
    Visitor,
)
from kube_discovery_proxy.inventory.unrendered import Unrendered
from kube_discovery_proxy.manifests import kustomization, quick_look, walk
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.mentions import Role
from kube_discovery_proxy.manifests.objects import MAX_BYTES, Text
from kube_discovery_proxy.manifests.walk import Found, Walk
from kube_discovery_proxy.rendering import template_lines
from kube_discovery_proxy.rendering.charts import is_packed
from kube_discovery_proxy.rendering.documents import Document
from kube_discovery_proxy.rendering.inputs import Finder
from kube_discovery_proxy.rendering.renderer import Renderer
from kube_discovery_proxy.rendering.template_lines import Placer
from kube_discovery_proxy.rendering.trees import Folder
from kube_discovery_proxy.text import clip

STDIN = "stdin"
# A file that is too large to parse is still searched, up to this size.
MAX_SEARCHED_BYTES = 4 * MAX_BYTES

_CUSTOM_GROUP = re.compile(r"""apiVersion["']?\s*:\s*["']?([a-z0-9-]+\.[a-z0-9.-]+)/""")


class ChartRender(NamedTuple):
    """One render of a chart, and what it has shown that no earlier one did."""

    rendering: Rendering
    # The documents of each template in which something was found.
    documents: dict[str, list[Document]]
    found: list[Occurrence]


class Readable(NamedTuple):
    """A manifest that can be read again. A file's text is not kept."""

    source: str
    text: str | None = None
    template: str | None = None

    def read(self) -> Text:
        return Text.of(Path(self.source).read_bytes()) if self.text is None else Text(self.text)


@dataclass(frozen=True)
class Options:
    asked: Asked
    renderer: Renderer
    progress: Progress
    ignore: Sequence[str] = ()
    allows_empty: bool = False
    # Whether remote charts and bases are fetched.
    fetches: bool = False


class FileReader:
    """Finds the uses of the kinds that `wanted` picks."""

    def __init__(
        self, wanted: Callable[[Kind], bool], options: Options, visitor: Visitor | None = None
    ) -> None:
        self.found: list[Occurrence] = []
        self.coverage = Coverage()
        self.walk = Walk(self.coverage, options.ignore)
        self.texts = TextReader(wanted, self.coverage, visitor)
        self.options = options
        self.renders: list[ChartRender] = []
        # What charts would stop rendering, each with the deployment that loses it.
        self.lost: list[tuple[Occurrence, Rendering]] = []
        # The mentions that only speak of an API.
        self.prose: list[Occurrence] = []
        # The manifests that have objects of each group that may be a CRD's.
        self.by_group = defaultdict[str, list[Readable]](list)
        self.unrendered = Unrendered(self.coverage, options.asked)
        self.stdin = b""
        # Whether there was nothing to read, not even something that could not be.
        self.is_empty = False
        self._wanted = wanted
        self._has_objects = False
        self._mentions: list[Occurrence] = []
        # Each kustomization, with what it takes that has not been seen yet.
        self._inputs: list[tuple[Path, str]] = []
        # For each template: the texts that it has rendered, and the uses that those have shown.
        self._seen = defaultdict[str, set[str | tuple[Kind, int]]](set)

    def read(self, names: Sequence[str]) -> None:
        if "-" in names:
            self.stdin = sys.stdin.buffer.read(MAX_BYTES + 1)
            self._parse(self.stdin, STDIN)
        found_charts = []
        with self.options.progress("Reading files") as advance:
            for found, path in self.walk.over([name for name in names if name != "-"]):
                if found is Found.FILE:
                    self._file(path)
                elif found is Found.OTHER:
                    self._other(path)
                elif found is Found.CHART or is_packed(path):
                    found_charts.append(path)
                advance(1, 0)
        self._render(found_charts)
        self._keep_mentions(names)
        self._check_bases()
        self.unrendered.summarize()
        self._check_not_empty()

    def mentions_in(self, data: bytes, source: str) -> list[Occurrence]:
        """Find the mentions that a file would have with this content."""
        other = TextReader(self._wanted, Coverage())
        text = Text.of(data)
        understood: set[int] = set()
        with suppress(UnreadError):
            other.uses(text, source, understood)
        return list(other.mentions(text, source, understood))

    def _file(self, path: Path) -> None:
        try:
            self._parse(_content(path), str(path))
        except OSError as error:
            self.walk.miss(path, error)

    def _other(self, path: Path) -> None:
        """Look through a file that is no manifest. One that is no text holds nothing."""
        with suppress(OSError):
            if path.is_file() and "\0" not in Text.of(_content(path, 1023)).text:
                data = _content(path)
                if self._fits(data, str(path)):
                    self._mentions += self.texts.mentions(Text.of(data), str(path), set())

    def _fits(self, data: bytes, source: str) -> bool:
        if len(data) > MAX_BYTES:
            whole = data if source == STDIN else _content(Path(source), MAX_SEARCHED_BYTES)
            is_whole = source != STDIN and len(whole) <= MAX_SEARCHED_BYTES
            message = f"{source}: larger than {MAX_BYTES >> 20} MiB"
            text = whole.decode(errors="replace") if is_whole else None
            self.unrendered.file(GapCause.TOO_LARGE, message, "Split it.", text)
        return len(data) <= MAX_BYTES

    def _parse(self, data: bytes, source: str) -> None:
        if not self._fits(data, source):
            return
        text = Text.of(data)
        understood: set[int] = set()
        try:
            self.found += self.texts.uses(text, source, understood)
            self._note_what_it_takes(text, source)
            self._count(Readable(source, text.text if source == STDIN else None), text.text)
        except UnreadError as error:
            self.unrendered.file(GapCause.DAMAGED, str(error), REPAIR, text.text)
        self._mentions += self.texts.mentions(text, source, understood)

    def _count(self, readable: Readable, text: str) -> None:
        if quick_look.is_manifest(text):
            if readable.template is None:
                self.coverage.count(Source.FILES)
            self._has_objects = self._has_objects or quick_look.has_object(text)
            for group in set(_CUSTOM_GROUP.findall(text)):
                self.by_group[group].append(readable)

    def _note_what_it_takes(self, text: Text, source: str) -> None:
        path = Path(source)
        names: Iterator[str] = remote.of_objects(text)
        if (
            source.endswith(kustomization.NAMES)
            and text.roots
            and type(text.roots[0].value) is dict
        ):
            settings = Cursor(text.roots[0].value)
            names = remote.of_kustomization(path.parent, settings)
            self._inputs += (
                (path, name)
                for name in kustomization.inputs(settings)
                if not (
                    self.walk.has_seen(path.parent / name) or remote.is_remote(path.parent, name)
                )
            )
        if not self.options.fetches:
            with suppress(yaml.YAMLError):  # only a part of it has been parsed so far
                self.unrendered.remote.update(((source, name), name) for name in names)

    def _render(self, found_charts: list[Path]) -> None:
        options = self.options
        with options.progress("Rendering charts") as advance:
            for rendering in charts.render_all(
                options.renderer,
                options.asked,
                found_charts,
                self.walk,
                advance,
                fetches=options.fetches,
            ):
                self.unrendered.add(rendering)
                self._take_in(rendering)
        for chart in self.unrendered.failed_charts():
            for path in walk.files_in(
                [chart / "crds"], lambda name: name.endswith((".yaml", ".yml"))
            ):
                self._file(path)

    def _take_in(self, rendering: Rendering) -> None:
        by_source = defaultdict[str, list[Document]](list)
        for document in rendering.new_documents:
            by_source[rendering.source_of(document)].append(document)
        found = []
        for source, documents in by_source.items():
            if source not in self._seen and self.walk.passes_over(Path(source)):
                self._seen[source] = set()
            elif not self.walk.is_ignored(Path(source)):
                found += self._new_uses(rendering, source, documents)
        if found:
            self.found += found
            sources = {occurrence.source: by_source[occurrence.source] for occurrence in found}
            self.renders.append(ChartRender(rendering, sources, found))
        for item in rendering.lost:
            source = rendering.source_of(item.document)
            line = Placer(rendering.template_of(item.document)).first_line(item.kind)
            if not self.walk.is_ignored(Path(source)):
                self.lost.append((Occurrence(item.kind, item.title, source, line), rendering))

    def _new_uses(
        self, rendering: Rendering, source: str, documents: list[Document]
    ) -> list[Occurrence]:
        """Read what one template has rendered, and give the uses that are new."""
        seen = self._seen[source]
        text = "\n---\n".join(document.text for document in documents)
        if text in seen:
            return []
        if not seen:
            self.coverage.count(Source.FILES)
        seen.add(text)
        template = rendering.template_of(documents[0])
        try:
            uses = self.texts.uses(Text(text), source, set(), Placer(template))
        except UnreadError:
            self.unrendered.file(
                GapCause.DAMAGED, f"{source}: it makes no valid YAML", REPAIR, text
            )
            return []
        self._count(Readable(source, text, template), text)
        new = [use for use in uses if (use.kind, use.line) not in seen or not use.line]
        seen.update((use.kind, use.line) for use in uses)
        chart_text = "".join(rendering.output.texts[:1])
        return [use._replace(note=template_lines.why_rendered(chart_text, use.kind)) for use in new]

    def _keep_mentions(self, names: Sequence[str]) -> None:
        """Keep those that no render has shown as an object, and that Git does not ignore."""
        rendered = {(use.source, use.kind) for render in self.renders for use in render.found}
        read = {(use.source, use.kind, use.line) for use in self.found}
        ignored = walk.ignored_by_git(names) if self._mentions else set()
        for use in dict.fromkeys(self._mentions):
            path = Path(use.source)
            is_known = (use.source, use.kind) in rendered or (
                use.source,
                use.kind,
                use.line,
            ) in read
            if not is_known and ignored.isdisjoint((path, *path.parents)):
                is_prose = use.mention and use.mention.role is Role.PROSE
                (self.prose if is_prose else self.found).append(use)

    def _check_bases(self) -> None:
        """Report what a kustomization takes, and was not read."""
        disk = Folder(Path("/"))
        finder = Finder(disk)
        for path, name in self._inputs:
            base = path.parent / name
            if self.walk.has_seen(base) or self.walk.is_ignored(base):
                continue
            whole = os.path.realpath(base).lstrip("/")
            files = finder.kustomization(whole).files or {whole, *disk.under(whole, follows=False)}
            where = "is not among the paths" if os.path.lexists(base) else "is not there"
            self.unrendered.file(
                GapCause.PARTIAL,
                f"{path}: its base {clip(name)} {where}",
                f"Add it to the paths, or pipe `kustomize build {path.parent}` into `scan -`.",
                "\n".join(map(disk.text, sorted(files))),
            )

    def _check_not_empty(self) -> None:
        coverage = self.coverage
        has_read = self._has_objects or self.found
        self.is_empty = not (has_read or coverage.gaps or coverage.ignored or coverage.notes)
        if self.is_empty and self.options.allows_empty:
            coverage.notes.append("No manifest was found.")
        elif self.is_empty:
            remedy = "Check the paths or the pipe."
            coverage.miss(Source.FILES, GapCause.EMPTY, "No manifest was found.", remedy)


def _content(path: Path, limit: int = MAX_BYTES) -> bytes:
    """Read a file up to one byte past a limit."""
    with path.open("rb") as file:
        return file.read(min(limit, os.fstat(file.fileno()).st_size or limit) + 1)
