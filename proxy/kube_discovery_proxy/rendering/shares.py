"""Parting a large build, since Kustomize takes the square of its size.

Each share has some of the files of objects, and the patches that can apply to those. That is done
only where nothing carries a name or a value from one object to another.
"""

import re
from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Any

from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.rendering import documents, kustomizations
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.kustomizations import Settings
from kube_discovery_proxy.rendering.trees import Files

FILES_IN_A_SHARE = 20
# Below this, one build is quicker.
MIN_FILES = 60
TOP = "k0"

_INPUTS = ("resources", "bases", "components")
_PATCHES = ("patches", "patchesJson6902", "patchesStrategicMerge")
_FOR_EACH_ALONE = {
    *_INPUTS,
    *_PATCHES,
    *("apiVersion", "kind", "metadata", "buildMetadata", "namespace", "images"),
    *("labels", "commonLabels", "commonAnnotations"),
}
_PLAIN = re.compile(r"[\w-]+")
_WORD = re.compile(r"[\w.-]+")
_RENAMES = re.compile(r"/metadata/name\b|/kind\b|allow(Name|Kind)Change")


def whole(levels: Mapping[str, Settings], files: Files) -> Files:
    """Give all files of a copy. `levels` has its kustomizations, by their folders."""
    return files | {_file_of(name): kustomizations.dumped(own) for name, own in levels.items()}


def of(levels: Mapping[str, Settings], files: Files, objects: list[str]) -> list[Files] | None:
    """Give the builds for some files of objects, or None if it can only be built whole."""
    with suppress(RenderError):  # the whole build then says what is wrong, if anything is
        if _keys(levels) <= _FOR_EACH_ALONE:
            return _Parting(levels, files, objects).shares() if objects else []
    return None


def changed(levels: Mapping[str, Settings], files: Files, objects: list[str]) -> list[str]:
    """Name the files of objects that may get more than a namespace, labels and images."""
    if not _keys(levels) <= _FOR_EACH_ALONE - {"commonAnnotations"}:
        return objects
    words: set[str] = set()
    for level, settings in levels.items():
        for _, entry in _entries(settings, _PATCHES):
            text = _text_of(entry, level, files)
            target = entry["target"]
            plain = (
                part.text
                for part in (target["name"], target["kind"])
                if _PLAIN.fullmatch(part.text)
            )
            own = list(plain)[:1] if target else re.findall(r"""name["']?: *["']?([\w.-]+)""", text)
            if not own or _RENAMES.search(f"{text} {entry['options'].value}"):
                return objects
            words.update(own)
    if not words:
        return []
    return [
        path for path in objects if not words.isdisjoint(_WORD.findall(Text.of(files[path]).text))
    ]


def _keys(levels: Mapping[str, Settings]) -> set[str]:
    return {key for settings in levels.values() for key, value in settings.items() if value}


def _entries(settings: Settings, keys: tuple[str, ...]) -> list[tuple[str, Cursor]]:
    return [(key, entry) for key in keys if settings.get(key) for entry in Cursor(settings[key])]


def _patch_file(entry: Cursor, level: str) -> str:
    return f"{level}/{entry.text or entry['path'].text}"


def _text_of(entry: Cursor, level: str, files: Files) -> str:
    file = _patch_file(entry, level)
    return Text.of(files[file]).text if file in files else entry["patch"].text or entry.text


def _file_of(level: str) -> str:
    return f"{level}/kustomization.yaml"


class _Parting:
    def __init__(self, levels: Mapping[str, Settings], files: Files, objects: list[str]) -> None:
        self._levels = levels
        self._files = files
        self._share_of = {path: n // FILES_IN_A_SHARE for n, path in enumerate(objects)}
        self._all = range(self._share_of[objects[-1]] + 1)
        self._by_name: dict[str, set[int]] = {}
        for path, share in self._share_of.items():
            for name in self._names(Text.of(files[path]).text):
                self._by_name.setdefault(name, set()).add(share)
        self._shares: list[Files] = [{} for _ in self._all]

    def shares(self) -> list[Files]:
        self._part(TOP)
        return self._shares

    def _part(self, level: str) -> set[int]:
        """Write a kustomization into each share that needs it, and name those."""
        settings = self._levels[level]
        lists: dict[int, dict[str, list[Any]]] = {}
        if settings.get("kind") == "Component":
            lists = {share: {} for share in self._all}
        for key, entry in _entries(settings, _INPUTS):
            path = f"{level}/{entry.text}"
            is_folder = entry.text.startswith("../")
            for share in (
                self._part(entry.text.removeprefix("../")) if is_folder else self._holding(path)
            ):
                lists.setdefault(share, {}).setdefault(key, []).append(entry.text)
                self._take(share, path)
        for key, entry in _entries(settings, _PATCHES):
            for share in self._patched_by(entry, level, lists.keys()):
                lists[share].setdefault(key, []).append(entry.value)
                self._take(share, _patch_file(entry, level))
        rest = {key: value for key, value in settings.items() if key not in (*_INPUTS, *_PATCHES)}
        for share, own in lists.items():
            self._shares[share][_file_of(level)] = kustomizations.dumped(
                rest | {"resources": []} | own
            )
        return set(lists)

    def _holding(self, path: str) -> list[int]:
        return [self._share_of[path]] if path in self._share_of else []

    def _patched_by(self, entry: Cursor, level: str, among: Set[int]) -> set[int]:
        text = _text_of(entry, level, self._files)
        if _RENAMES.search(f"{text} {entry['options'].value}"):
            raise RenderError("a patch renames its object")
        if entry["target"]:
            name = entry["target.name"].text
            return self._by_name.get(name, set()) & among if _PLAIN.fullmatch(name) else set(among)
        holders = [self._by_name.get(name, set()) & among for name in self._names(text)]
        if not holders or any(len(own) != 1 or own != holders[0] for own in holders):
            raise RenderError("a patch is not for the objects of one share")
        return holders[0]

    def _take(self, share: int, path: str) -> None:
        if path in self._files:
            self._shares[share][path] = self._files[path]

    def _names(self, text: str) -> list[str]:
        return [title.rpartition("/")[2] for _, title, _ in documents.parsed(text, whole=False)]
