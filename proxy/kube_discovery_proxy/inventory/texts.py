"""The uses of APIs in one text after another: objects, references and mentions."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

import yaml

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.coverage import Coverage, GapCause, Source
from kube_discovery_proxy.manifests import kustomization, mentions, pointers, quick_look
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.mentions import Mention
from kube_discovery_proxy.manifests.objects import Object, Text
from kube_discovery_proxy.manifests.tree import MAX_DEPTH
from kube_discovery_proxy.rendering.template_lines import Placer
from kube_discovery_proxy.system import yamltext

REPAIR = "Repair the file."
# Only a file that matches can hold an object that names or patches another.
_MAY_POINT = re.compile(r"(?:[tT]argetRef|healthChecks|patches\w*|components)[\"']?\s*:")
_NO_BREAK_SPACE = re.compile(r"(?:apiVersion|kind|name):\u00a0|^\u00a0+ *[\w-]+:", re.MULTILINE)


# Only a generated file has more, and each one takes a search of its surroundings.
MAX_MENTIONS_A_LINE = 2000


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


class Visitor(Protocol):
    """It is given the whole of each object whose kind it concerns, since none is kept."""

    def concerns(self, kind: Kind) -> bool: ...
    def add(self, item: Object, file: str, line: int) -> None: ...


class UnreadError(Exception):
    """A text is no YAML. The message has its place and the cause."""


class TextReader:
    """Finds the uses of the kinds that `wanted` picks."""

    def __init__(
        self, wanted: Callable[[Kind], bool], coverage: Coverage, visitor: Visitor | None = None
    ) -> None:
        # The kustomizations, and the files whose objects patch others.
        self.patching: dict[Path, None] = {}
        # Every group that a manifest names.
        self.groups: set[str] = set()
        self._wanted = wanted
        self._coverage = coverage
        self._visitor = visitor

    def uses(
        self, text: Text, source: str, understood: set[int], placer: Placer | None = None
    ) -> list[Occurrence]:
        """Find a text's objects and what points to them, and add their lines to `understood`.

        A text that a chart has rendered comes with the `placer` of its template.
        """
        is_manifest = quick_look.is_manifest(text.text)
        if (
            is_manifest
            and not placer
            and "\u00a0" in text.text
            and _NO_BREAK_SPACE.search(text.text)
        ):
            raise UnreadError(yamltext.pasted(text.text, source))
        reading = _Reading(text, source, understood, placer)
        try:
            found = list(self._objects(reading)) if is_manifest else []
            if source.endswith(kustomization.NAMES) and not placer:
                found += self._in_a_kustomization(reading)
            elif is_manifest and _MAY_POINT.search(text.text):
                found += self._pointers(reading)
        except yaml.YAMLError as error:
            understood.clear()
            raise UnreadError(yamltext.explain(error, source, MAX_DEPTH, text.text)) from None
        return found

    def mentions(self, text: Text, source: str, understood: set[int]) -> Iterator[Occurrence]:
        found: dict[Mention, None] = {}
        on_line = Counter[int]()
        for mention in mentions.find(text, source, self._wanted):
            found[mention] = None
            on_line[mention.line] += 1
            if on_line[mention.line] > MAX_MENTIONS_A_LINE:
                message = (
                    f"{source}:{mention.line}: more than {MAX_MENTIONS_A_LINE:,} mentions of old "
                    "APIs on one line, so the rest of the file was not searched"
                )
                remedy = "Break the line, or give --ignore for the file."
                self._coverage.miss(Source.FILES, GapCause.TOO_LARGE, message, remedy)
                break
        for mention in found:
            if mention.line not in understood:
                name = f"{mention.name} (a mention)".lstrip()
                yield Occurrence(mention.kind, name, source, mention.line, mention=mention)

    def _objects(self, reading: "_Reading") -> Iterator[Occurrence]:
        text, source, understood, placer = reading
        visitor = self._visitor
        whole = bool(visitor and quick_look.may_hold(text.text, visitor.concerns))
        if not (quick_look.may_hold(text.text, self._concerns) or whole):
            text.check_syntax()
            return
        for item in text.each_object(whole=whole):
            line = placer.next_line(item.kind) if placer else item.line
            understood.update(item.lines if item.ignored else [item.line])
            if visitor and not item.ignored:
                visitor.add(item, source, line)
            if self._concerns(item.kind) and item.ignored:
                self._coverage.ignored_objects += 1
            elif meant := quick_look.misspells(item.kind):
                message = f"{source}:{line}: no such API; did you mean {meant}?"
                self._coverage.miss(Source.FILES, GapCause.DAMAGED, message, REPAIR)
            elif self._wanted(item.kind):
                yield Occurrence(item.kind, item.title, source, line)

    def _concerns(self, kind: Kind) -> bool:
        self.groups.add(kind.group)
        return self._wanted(kind) or bool(quick_look.misspells(kind))

    def _pointers(self, reading: "_Reading") -> Iterator[Occurrence]:
        for item in (item for item in reading.text.objects if not item.ignored):
            patches = list(pointers.patches_of(item))
            builds = any(selector["components"] for selector, _ in pointers.builds_of(item))
            if (patches or builds) and not reading.placer:
                self.patching[Path(reading.source)] = None
            selectors = [*pointers.references(item), *pointers.selectors(patches)]
            yield from self._references(reading, item.document, selectors)

    def _in_a_kustomization(self, reading: "_Reading") -> Iterator[Occurrence]:
        roots = reading.text.roots
        self.patching[Path(reading.source)] = None
        patches = pointers.patches_in(Cursor(roots[0].value if roots else None))
        return self._references(reading, 0, list(pointers.selectors(patches)))

    def _references(
        self, reading: "_Reading", document: int, selectors: list[pointers.Selector]
    ) -> Iterator[Occurrence]:
        text, source, understood, placer = reading
        for selector in selectors:
            if kind := next(filter(self._wanted, selector.old_kinds()), None):
                node = text.node(document, selector.place.path)
                first = text.line_at(node.start)
                understood.update(range(first, text.line_at(node.end) + 1))
                name = f"{selector.name} (a reference)".lstrip()
                line = placer.first_line(kind) if placer else first
                yield Occurrence(kind, name, source, line, is_reference=True)


class _Reading(NamedTuple):
    text: Text
    source: str
    understood: set[int]
    placer: Placer | None
