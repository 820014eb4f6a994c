"""Rewriting the files in which `scan` finds something."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, product
from pathlib import Path

import yaml

from kube_discovery_proxy.convert import converting
from kube_discovery_proxy.convert.converting import Change, Goal
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.fix import builds, holding, overlays, templates, writing
from kube_discovery_proxy.fix.holding import Holds, Written
from kube_discovery_proxy.fix.overlays import Overlays
from kube_discovery_proxy.fix.rules import Rules
from kube_discovery_proxy.fix.work_trees import WorkTrees
from kube_discovery_proxy.fix.writing import Rewrite
from kube_discovery_proxy.inventory.files import STDIN, ChartRender, FileReader
from kube_discovery_proxy.inventory.texts import Occurrence
from kube_discovery_proxy.manifests import kustomization, splice, walk
from kube_discovery_proxy.manifests.edits import Cursor, RefusedError
from kube_discovery_proxy.manifests.mentions import Role
from kube_discovery_proxy.manifests.objects import Object, Text
from kube_discovery_proxy.manifests.tree import MAX_DEPTH
from kube_discovery_proxy.system import yamltext

# An edit is proved by parsing the file before and after, which takes about 50 times its size.
MAX_EDITED_BYTES = 4 << 20
_BY_HAND = "it names the old API in a form that cannot be edited safely; change it by hand"
_UNPROVEN = (
    "it is in a template, and no render of its chart has it as an object, so an edit cannot be "
    "proved; change it by hand, or put a values file that switches it on beside the chart"
)
_OUTSIDE = "it is reached through a link that leads out of the paths"


@dataclass
class Fixes:
    # By file. They hold no edits, so that little is kept of each.
    changes: list[tuple[str, Change]] = field(default_factory=list)
    # Nothing is written here. These are what the files are to become.
    rewrites: dict[Path, Rewrite] = field(default_factory=dict)


class FileFixer:
    def __init__(self, reader: FileReader, goal: Goal, names: Sequence[str]) -> None:
        self.result = Fixes()
        self._reader = reader
        self._names = names
        self._roots = {Path(name).resolve() for name in names if name != "-"}
        tops = walk.work_trees(filter(os.path.exists, self._roots))
        self.trees = WorkTrees(tops, reader.options.renderer, reader.options.asked.offer)
        self._goal = replace(goal, objection=Rules(self.trees).objection)
        # What each file held when it was first read. All that is decided rests on that.
        self._hashes: dict[Path, int] = {}
        self._chart_holds: Holds = {}
        # The objects whose conversion would change a build by more, each with the reason.
        self._unproven: dict[Written, str] = {}

    def run(self) -> None:
        """Convert, look again, and build. What must then be held back is refused in a new round."""
        self._reader.read(self._names)
        while True:
            self._convert()
            left = self._mentions_left()
            if not (self._holds_selected(left) or self._holds_unproven()):
                break
        for use in left:
            why = _UNPROVEN if _is_template(Path(use.source).resolve()) else _BY_HAND
            self._note(use.source, [_unseen(use).refused(why)])

    def _convert(self) -> None:
        self.result = Fixes()
        self._overlays = Overlays(
            self._goal, self._read, self._may_write, self._change_of, self.trees.tops
        )
        for render in self._reader.renders:
            self._chart(render)
        self._files()

    def _holds_selected(self, mentions: list[Occurrence]) -> bool:
        """Hold back what something would still select by its old name. Tell if there is any."""
        holds = holding.of_mentions(mentions)
        chart_holds = holding.merged(holds, self._overlays.chart_holds)
        in_charts = {use.source for render in self._reader.renders for use in render.found}
        changes = self.result.changes
        if not any(
            holding.catches(chart_holds if f in in_charts else holds, c) for f, c in changes
        ):
            return False
        self._goal = replace(self._goal, holds=holding.merged(self._goal.holds, holds))
        self._chart_holds = holding.merged(self._chart_holds, chart_holds)
        return True

    def _holds_unproven(self) -> bool:
        changes = defaultdict[Path, list[Change]](list)
        for source, change in self.result.changes:
            changes[Path(source).resolve()].append(change)
        patched = self._overlays.patched
        rewrites = self.result.rewrites
        with self._reader.options.progress("Building before and after"):
            found = builds.unproven(self.trees, self._goal, rewrites, changes, patched.__contains__)
        new = {item: why for item, why in found.items() if item not in self._unproven}
        self._unproven |= new
        in_templates = (
            holding.held(item.kind, item.name, why)
            for item, why in new.items()
            if _is_template(item.file)
        )
        self._chart_holds = holding.merged(self._chart_holds, *in_templates)
        return bool(new)

    def _mentions_left(self) -> list[Occurrence]:
        """Find the mentions that block, in the files as they are to become."""
        reader = self._reader
        left = list[Occurrence]()
        found = (
            occurrence
            for occurrence in reader.found
            if occurrence.mention and self._goal.picks(occurrence.kind)
        )
        for source, group in groupby(found, lambda occurrence: occurrence.source):
            rewrite = self.result.rewrites.get(Path(source).resolve())
            left += reader.mentions_in(rewrite.new, source) if rewrite else group
        blocking = (
            occurrence
            for occurrence in left
            if occurrence.mention and occurrence.mention.role is not Role.PROSE
        )
        return [occurrence for occurrence in blocking if self._goal.picks(occurrence.kind)]

    def _files(self) -> None:
        reader = self._reader
        uses = self._overlays
        in_charts = {occurrence.source for render in reader.renders for occurrence in render.found}
        found: defaultdict[Path, list[Occurrence]] = defaultdict(list)
        for use in reader.found:
            if self._goal.picks(use.kind) and not use.mention and use.source not in in_charts:
                found[Path(use.source).resolve()].append(use)
        if not found:
            return
        around = walk.files_in(self.trees.tops, kustomization.NAMES.__contains__)
        uses.read(
            [*(path.resolve() for path in reader.texts.patching), *around],
            found,
        )

        pointing = uses.changes()
        for file in sorted(uses.files):  # a trial, since one that fails holds others back
            try:
                self._rewritten(file, pointing.get(file, []))
            except RefusedError as error:
                uses.hold(file, str(error))
        pointing = uses.changes()
        files = sorted({*found, *filter(self._may_write, pointing)})
        with reader.options.progress("Rewriting files") as advance:
            for number, file in enumerate(files, 1):
                self._file(file, pointing.get(file, []), found[file])
                advance(1, len(files) - number)

    def _file(self, file: Path, pointing: list[Change], found: list[Occurrence]) -> None:
        changes = [_unseen(occurrence) for occurrence in found]
        try:
            changes, old, new = self._rewritten(file, pointing)
            changes = self._kept(file, Rewrite(old, new), changes)
        except RefusedError as error:
            changes = [change.refused(error) for change in changes]
        # Whatever `scan` has found is either repaired or refused.
        left = Counter(change.old for change in changes)
        for use in found:
            left[use.kind] -= 1
            if left[use.kind] < 0:
                changes.append(_unseen(use))
        self._note(found[0].source if found else os.path.relpath(file), changes)

    def _rewritten(self, file: Path, pointing: list[Change]) -> tuple[list[Change], bytes, bytes]:
        if _is_template(file):
            raise RefusedError("it is a template, and no render of its chart could prove an edit")
        try:
            old = self._read(file)
            if len(old) > MAX_EDITED_BYTES:
                raise RefusedError(
                    f"the file is larger than {MAX_EDITED_BYTES >> 20} MiB, "
                    "which is the most that fix edits; split it"
                )
            text = Text.of(old)
            changes = [
                *converting.of_text(text, self._goal, partial(self._object, file)),
                *pointing,
            ]
        except OSError:
            raise RefusedError("the file cannot be read as a whole") from None
        except yaml.YAMLError as error:
            raise RefusedError(yamltext.explain(error, "it", MAX_DEPTH)) from None
        edits = converting.by_document(changes)
        if not edits:
            return changes, old, old
        if any(Cursor(root.value)["sops.mac"] for root in text.roots):
            raise RefusedError(
                "SOPS has signed the file, and an edit would break that; "
                "pipe it from `sops decrypt` through `fix -`, and encrypt it again"
            )
        self._check_writable(file)
        if "\r" in text.text and "\n" not in text.text:
            raise RefusedError("its lines end in CR alone; save it with LF or CRLF")
        new = splice.checked(text.text, text.roots, edits)
        return changes, old, text.encoded(_with_schemas(new, changes))

    def _object(self, file: Path, item: Object) -> Change | None:
        uses = self._overlays
        key = overlays.key_of(file, item)
        if file in uses.kustomizations.patch_files:
            return None
        change = self._change_of(file, item)
        if change.new and key in uses.held:
            return change.refused(uses.held[key] or _OUTSIDE)
        return overlays.without_labels(change, item) if key in uses.labelled else change

    def _change_of(self, file: Path, item: Object) -> Change:
        change = converting.of_object(item, self._goal)
        if why := self._unproven.get(Written(file, item.kind, item.name)):
            return change.refused(why)
        if converting.moves_group(change) and not self._goal.allows_group_change:
            by = self.trees.who_may_delete(file, item)
            return change if by is None else converting.unless_deleted(change, self._goal, by)
        return change

    def _chart(self, render: ChartRender) -> None:
        goal = replace(self._goal, holds=self._chart_holds)
        found = defaultdict[str, list[Occurrence]](list)
        for occurrence in render.found:
            if self._goal.picks(occurrence.kind):
                found[occurrence.source].append(occurrence)
        # A template is edited as a whole, so what other values show of it has been edited too.
        for source in [s for s in found if Path(s).resolve() in self.result.rewrites]:
            del found[source]
        for source, changes, rewrite in templates.fix_all(render, list(found), goal):
            if rewrite:
                changes = self._kept(Path(source).resolve(), rewrite, changes)
            self._note(source, _at_their_lines(changes, found[source]))

    def _kept(self, file: Path, rewrite: Rewrite, changes: list[Change]) -> list[Change]:
        try:
            if rewrite.new != rewrite.old:
                self._check_writable(file)
                self.result.rewrites[file] = rewrite
        except RefusedError as error:
            return [change.refused(error) if change.new else change for change in changes]
        return changes

    def _check_writable(self, file: Path) -> None:
        if not self._may_write(file):
            raise RefusedError(_OUTSIDE)
        if self._is_stdin(file):
            return
        if why := writing.obstacle(file):
            raise RefusedError(f"it cannot be written: {why}")

    def _note(self, source: str, changes: list[Change]) -> None:
        self.result.changes += ((source, change._replace(edits=())) for change in changes)

    def _read(self, file: Path) -> bytes:
        if self._is_stdin(file):
            return self._reader.stdin
        if not file.is_file():
            raise FileNotFoundError
        data = file.read_bytes()
        if self._hashes.setdefault(file, hash(data)) != hash(data):
            raise UserError(f"{file} was edited meanwhile; no file was changed, so run this again")
        return data

    def _may_write(self, file: Path) -> bool:
        inside = not self._roots.isdisjoint((file, *file.parents))
        return self._is_stdin(file) or (inside and not self._reader.walk.is_ignored(file))

    def _is_stdin(self, file: Path) -> bool:
        return not self._roots and file == Path(STDIN).resolve()


def _is_template(file: Path) -> bool:
    folders = (folder for folder in file.parents if folder.name == "templates")
    return any((folder.parent / "Chart.yaml").exists() for folder in folders)


def _with_schemas(text: str, changes: list[Change]) -> str:
    """Move the `$schema` comment of each converted document to the new version too.

    An indented line is left alone, since it may be a part of a value.
    """
    moves = {(c.old, c.new) for c in changes if c.new and c.new.group == c.old.group}
    documents = re.split(r"(?m)^(?=---)", text) if "$schema" in text else [text]
    for (old, new), (number, document) in product(moves, enumerate(documents)):
        comment = rf"(?im)^((?:--- *)?#.*\$schema[=:]\s*\S*\b{old.kind}[\w-]*?[_-]){old.version}\b"
        if "$schema" in document and not re.search(
            rf"apiVersion.*{old.group}/{old.version}", document
        ):
            documents[number] = re.sub(comment, rf"\g<1>{new.version}", documents[number])
    return "".join(documents)


def _unseen(found: Occurrence) -> Change:
    why = "it is not written in a way that can be edited; rewrite it by hand"
    return Change(
        found.line,
        found.object,
        found.kind,
        None,
        why,
        is_reference=found.is_reference or bool(found.mention),
    )


def _at_their_lines(changes: list[Change], found: list[Occurrence]) -> list[Change]:
    """Give the changes to what a template has rendered the lines of the template itself."""
    lines = {(use.kind, use.object.partition(" (")[0]): use.line for use in reversed(found)}
    placed = [c._replace(line=lines.get((c.old, c.title), found[0].line)) for c in changes]
    return placed or list(map(_unseen, found))
