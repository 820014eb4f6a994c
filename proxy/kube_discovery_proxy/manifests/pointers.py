"""The places at which a manifest names another object by its version, or patches it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

import yaml

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind, api_version
from kube_discovery_proxy.manifests.edits import Cursor, Edit, Set
from kube_discovery_proxy.manifests.objects import Text


class Item(Protocol):
    """An object, as it is written or as it is rendered."""

    @property
    def kind(self) -> Kind: ...
    @property
    def place(self) -> Cursor: ...


class Selector(NamedTuple):
    """An empty part matches all. `place` is the mapping that spells it."""

    group: str
    version: str
    kind: str
    name: str
    place: Cursor

    @classmethod
    def at(cls, place: Cursor) -> "Selector":
        group, _, version = place["apiVersion"].text.rpartition("/")
        name = place["name"].text or place["metadata.name"].text
        return cls(
            group or place["group"].text,
            version or place["version"].text,
            place["kind"].text,
            name,
            place,
        )

    def takes(self, kind: Kind) -> bool:
        return all(map(_matches, (self.group, self.version, self.kind), kind))

    def may_name(self, name: str) -> bool:
        """Tell whether it may mean this name. A base may have added a prefix or a suffix."""
        return name in self.name or _matches(self.name, name)

    def old_kinds(self) -> Iterator[Kind]:
        """List the kinds that it could be meant for, if it names a version that has an end."""
        if self.version and self.group and self.kind:
            yield Kind(self.group, self.version, self.kind)
        elif self.version or self.group == "extensions":
            known = (kind for kind in lifecycle.BY_KIND if self.takes(kind))
            yield from known if self.kind or self.group else ()

    def moved_to(self, new: Kind) -> list[Edit]:
        if self.place["apiVersion"]:
            return [Set(self.place["apiVersion"].path, api_version(new.group, new.version))]
        parts = {"group": (self.group, new.group), "version": (self.version, new.version)}
        return [
            Set(self.place[key].path, n) for key, (old, n) in parts.items() if not _matches(old, n)
        ]


class Patch(NamedTuple):
    """An entry that applies something to the objects that it selects."""

    # None for a merge patch, which then names its own object.
    target: Selector | None
    # The patch as text, as a value, or as the name of a file.
    inline: Cursor | None = None
    file: str = ""
    # The fields that it reads or writes, where it is no patch.
    fields: tuple[str, ...] = ()


def references(item: Item) -> Iterator[Selector]:
    """Find the selectors by which an object looks up another in the cluster."""
    spec = item.place["spec"]
    places = [spec["scaleTargetRef"], spec["targetRef"]]
    if item.kind.group == "kustomize.toolkit.fluxcd.io":
        places += spec["healthChecks"]
    return (Selector.at(place) for place in places if place["apiVersion"] and place["kind"])


def selectors(patches: Iterable[Patch]) -> Iterator[Selector]:
    """Their targets, and what the merge patches that are written in place call themselves."""
    for patch in patches:
        if patch.target:
            yield patch.target
        elif patch.inline and patch.inline.text:
            with suppress(yaml.YAMLError):
                for item in Text(patch.inline.text).objects:
                    yield Selector.at(item.place)._replace(place=patch.inline)
        elif patch.inline:
            yield Selector.at(patch.inline)


def patches_of(item: Item) -> Iterator[Patch]:
    return (patch for settings, _ in builds_of(item) for patch in patches_in(settings))


def builds_of(item: Item) -> list[tuple[Cursor, str | None]]:
    """Find the Kustomize settings in an object of Flux's or Argo CD's.

    Each has the path that it builds, from its repository's root, or None for what a chart renders.
    """
    spec = item.place["spec"]
    if item.kind.group == "kustomize.toolkit.fluxcd.io":
        return [(spec, spec["path"].text)]
    if item.kind.group == "helm.toolkit.fluxcd.io":
        return [(renderer["kustomize"], None) for renderer in spec["postRenderers"]]
    if item.kind.group == "argoproj.io":
        spec = spec["template.spec"] or spec
        sources = spec["source"], spec["sourceHydrator.drySource"], *spec["sources"]
        return [
            (source["kustomize"], source["path"].text) for source in sources if source["kustomize"]
        ]
    return []


def patches_in(kustomization: Cursor) -> Iterator[Patch]:
    for key in ("patches", "patchesStrategicMerge", "patchesJson6902"):
        for entry in kustomization[key]:
            if entry.text:
                yield Patch(None, entry) if "\n" in entry.text else Patch(None, file=entry.text)
            elif entry["kind"]:
                yield Patch(None, entry)
            else:
                yield _entry(entry)
    for variable in kustomization["vars"]:
        yield _reader(
            variable["objref"], variable["fieldref.fieldpath"], variable["fieldref.fieldPath"]
        )
    for replacement in kustomization["replacements"]:
        yield from _replacement(replacement)


def patches_among(settings: Cursor) -> Iterator[Patch]:
    """Find the patches in a file of transformers, replacements or field specifications."""
    if settings["target"]:
        yield _entry(settings)
    elif settings["source"] and settings["targets"]:
        yield from _replacement(settings)
    elif settings["path"].text and settings["kind"]:
        yield _reader(settings, settings["path"])
    else:
        for field in settings:
            yield from patches_among(field)


def _entry(entry: Cursor) -> Patch:
    target = Selector.at(entry["target"]) if entry["target"] else None
    return Patch(target, entry["patch"] or entry["jsonOp"] or None, entry["path"].text)


def _replacement(replacement: Cursor) -> Iterator[Patch]:
    if source := replacement["source"]:
        yield _reader(source, source["fieldPath"])
    for target in replacement["targets"]:
        for selector in (target["select"], *target["reject"]):
            yield _reader(selector, *target["fieldPaths"])


def _reader(selector: Cursor, *paths: Cursor) -> Patch:
    return Patch(Selector.at(selector), fields=tuple(field_of(path.text) for path in paths if path))


def field_of(path: str) -> str:
    """Spell any of Kustomize's paths with dots, and with no index of a list."""
    steps = re.split(r"[./]", re.sub(r"\[[^]]*\]", "", path))
    return ".".join(step for step in steps if step.strip("0123456789-*"))


def _matches(pattern: str, text: str) -> bool:
    """Kustomize takes each part as a regular expression. Only its usual forms are read here."""
    globs = pattern.strip("^$()").replace(".*", "*").replace(".+", "*").replace("\\", "").split("|")
    return not pattern or any(fnmatchcase(text, glob) for glob in globs)
