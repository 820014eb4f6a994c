"""One source of an Application, as Argo CD's repo server renders it."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain, repeat
from typing import Any, NamedTuple

from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.gitops import globs
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.rendering import helm, kustomizations, kustomize
from kube_discovery_proxy.rendering.charts import CHART_FILE
from kube_discovery_proxy.rendering.documents import (
    Document,
    Output,
    merge_patch,
    settings_in,
    text_of,
    texts_of,
)
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.fetching import DOWNLOAD, HERE, Pin, Way
from kube_discovery_proxy.rendering.inputs import MANIFESTS, Inputs
from kube_discovery_proxy.rendering.kustomizations import Settings
from kube_discovery_proxy.rendering.renderer import Site, overridden
from kube_discovery_proxy.rendering.trees import Tree, join
from kube_discovery_proxy.text import clip, without_passwords

# As Go's os.Expand reads one.
_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|([*#$@!?\d-])|(\w+))", re.ASCII)
_SKIP = "+argocd:skip-file-rendering"

# It tells whether a repository at a revision, in which these paths are used, is the tree at hand.
IsHere = Callable[[str, str, list[str]], bool]


class _Tool(Enum):
    HELM = auto()
    KUSTOMIZE = auto()
    DIRECTORY = auto()
    PLUGIN = auto()


class _File(NamedTuple):
    pin: Pin
    # It may be a glob.
    path: str

    @property
    def is_glob(self) -> bool:
        return bool(re.search(r"[*?\[]", self.path))


@dataclass(frozen=True)
class ArgoSource:
    pin: Pin
    source: Mapping[str, Any]
    # With its namespace and an underscore before it, if that is not Argo CD's own.
    instance: str
    namespace: str
    project: str
    # The other sources that hold value files, by their `$ref`.
    refs: Mapping[str, Pin]
    # Its place among the Application's sources.
    number: int = field(compare=False)

    def inputs(self, site: Site) -> Inputs:
        found = Inputs(pins={self.pin} - {HERE})
        source = Cursor(self.source)
        with suppress(RenderError, ValueError):
            if self.pin == HERE:
                found.add(site.finder.named(self._override_files))
                source = self._overridden(site.tree)
                found.add(self.own_inputs(site))
            parameters = (entry["path"].text for entry in source["helm.fileParameters"])
            names = [*texts_of(source["helm.valueFiles"]), *parameters]
            for file in map(self._file, names):
                if file.pin == HERE:
                    paths = site.tree.glob(file.path) if file.is_glob else [file.path]
                    found.add(site.finder.named(paths))
                else:
                    found.pins.add(file.pin)
        return found

    def render(self, site: Site, offer: Offer) -> Output:
        if "plugin" in self.source:
            raise RenderError("a plugin renders it")
        output = self._rendered(site, site.open(self.pin), offer)
        if self.pin.way is Way.GIT:
            output.versions.insert(0, kustomize.version_of(self.pin))
        return output

    def _rendered(self, site: Site, tree: Tree, offer: Offer) -> Output:
        source = self._overridden(tree)
        match self._tool(tree, source):
            case _Tool.HELM:
                settings = self._helm(site, source["helm"])
                own = overridden(offer, source["helm"])
                return site.renderer.chart(tree, self.path, settings, own)
            case _Tool.KUSTOMIZE:
                overlay = self._overlay(tree, source["kustomize"])
                written = kustomizations.settings_of(tree, self.path)
                whole = kustomizations.overlaid(written, overlay)
                own = overridden(offer, source["kustomize"])
                return site.renderer.kustomization(tree, self.path, whole, own)
            case _Tool.DIRECTORY:
                return self._directory(tree, source["directory"])
        raise RenderError("a plugin renders it")

    @property
    def path(self) -> str:
        return "" if self.pin.way is Way.CHART else join("", Cursor(self.source)["path"].text)

    @property
    def _override_files(self) -> list[str]:
        names = ".argocd-source.yaml", f".argocd-source-{self.instance}.yaml"
        return [join(self.path, name) for name in names]

    def _overridden(self, tree: Tree) -> Cursor:
        source = dict(self.source)
        for path in filter(tree.is_file, self._override_files):
            patch = settings_in(tree.text(path), "its .argocd-source.yaml")
            source = _read_into(source, merge_patch(source, patch))
        return Cursor(source)

    def _tool(self, tree: Tree, source: Cursor) -> _Tool:
        for tool in (_Tool.PLUGIN, _Tool.HELM, _Tool.KUSTOMIZE, _Tool.DIRECTORY):
            if source[tool.name.lower()]:
                return tool
        if kustomizations.file_in(tree, self.path):
            return _Tool.KUSTOMIZE
        return _Tool.HELM if tree.is_file(join(self.path, CHART_FILE)) else _Tool.DIRECTORY

    def own_inputs(self, site: Site) -> Inputs:
        """Find what its path is made of, given that the site's tree is its repository."""
        found = Inputs()
        source = self._overridden(site.tree)
        match self._tool(site.tree, source):
            case _Tool.HELM:
                found.add(site.finder.chart(self.path))
            case _Tool.KUSTOMIZE:
                overlay = self._overlay(site.tree, source["kustomize"])
                found.add(site.finder.kustomization(self.path))
                found.add(site.finder.settings(self.path, overlay))
            case _Tool.DIRECTORY:
                found.add(site.finder.listed(self._listed(site.tree, source["directory"])))
            case _Tool.PLUGIN:
                found.add(site.finder.named(site.tree.under(self.path)))
        return found

    def _expanded(self, text: str) -> str:
        source = Cursor(self.source)
        known = {
            "$": "$",
            "ARGOCD_APP_NAME": self.instance,
            "ARGOCD_APP_NAMESPACE": self.namespace,
            "ARGOCD_APP_PROJECT_NAME": self.project,
            "ARGOCD_APP_REVISION": self.pin.revision,
            "ARGOCD_APP_REVISION_SHORT": self.pin.revision[:7],
            "ARGOCD_APP_REVISION_SHORT_8": self.pin.revision[:8],
            "ARGOCD_APP_SOURCE_REPO_URL": source["repoURL"].text,
            "ARGOCD_APP_SOURCE_PATH": source["path"].text,
            "ARGOCD_APP_SOURCE_TARGET_REVISION": text_of(source["targetRevision"]),
        }
        return _VARIABLE.sub(lambda name: known.get(name[name.lastindex or 0], ""), text)

    def _file(self, name: str) -> _File:
        ref, _, rest = name.partition("/")
        if ref in self.refs:
            return _File(self.refs[ref], join("", self._expanded(rest).lstrip("/")))
        name = self._expanded(name)
        if "://" in name:
            return _File(Pin(Way.DOWNLOAD, name), DOWNLOAD)
        return _File(self.pin, join("" if name.startswith("/") else self.path, name.lstrip("/")))

    def _helm(self, site: Site, given: Cursor) -> helm.Settings:
        values = list(self._value_files(site, given))
        inline = given["valuesObject"]
        values.append((json.dumps(inline.value) if inline else given["values"].text).encode())
        flags = {}
        for entry in given["parameters"]:
            flag = "--set-string" if entry["forceString"].value else "--set"
            value = self._expanded(text_of(entry["value"]))
            is_list = value.startswith("{") and value.endswith("}")
            flags[f"{flag}={entry['name'].text}"] = (
                value if is_list else re.sub(r"(?<!\\),", r"\\,", value)
            )
        switches = [] if given["skipCrds"].value else ["--include-crds"]
        switches += ["--skip-tests"] if given["skipTests"].value else []
        files = {e["name"].text: self._file(e["path"].text) for e in given["fileParameters"]}
        return helm.Settings(
            given["releaseName"].text or self.instance.rpartition("_")[2],
            given["namespace"].text or self.namespace or "default",
            tuple(values),
            (*switches, *(f"{flag}={value}" for flag, value in flags.items())),
            tuple((key, site.open(file.pin).read(file.path)) for key, file in files.items()),
        )

    def _value_files(self, site: Site, given: Cursor) -> Iterator[bytes]:
        """Read each file at its first place. One that is named is no part of a glob."""
        for name in texts_of(Cursor(self.source)["helm.valueFiles"]) if self.refs else ():
            if name.startswith("$") and name.partition("/")[0] not in self.refs:
                raise RenderError(f"its value file {clip(name)} names no source's ref")
        files = {name: self._file(name) for name in texts_of(given["valueFiles"])}
        named = {
            _File(file.pin, site.open(file.pin).followed(file.path))
            for file in files.values()
            if not file.is_glob
        }
        chosen: dict[_File, None] = {}
        for name, file in files.items():
            tree = site.open(file.pin)
            if file.is_glob:
                found = [_File(file.pin, path) for path in tree.glob(file.path)]
                chosen |= dict.fromkeys(match for match in found if match not in named)
            else:
                found = [file] if tree.is_file(file.path) else []
                chosen |= {_File(pin, tree.followed(path)): None for pin, path in found}
            if not found and not given["ignoreMissingValueFiles"].value:
                raise RenderError(f"it has no value file {clip(without_passwords(name))}")
        return (site.open(file.pin).read(file.path) for file in chosen)

    def _overlay(self, tree: Tree, given: Cursor) -> Settings:
        """Give what Argo CD adds with `kustomize edit`."""
        keys = "namePrefix", "nameSuffix", "namespace", "commonAnnotations", "patches"
        overlay = {key: given[key].value for key in keys}
        overlay["components"] = [
            name
            for name in texts_of(given["components"])
            if not given["ignoreMissingComponents"].value or tree.is_folder(join(self.path, name))
        ]
        overlay["images"] = [_image(self._expanded(text)) for text in texts_of(given["images"])]
        overlay["replicas"] = [
            {"name": entry["name"].text, "count": int(text_of(entry["count"]))}
            for entry in given["replicas"]
            if text_of(entry["count"]).isdecimal()
        ]
        if pairs := {label.path[-1]: self._expanded(label.text) for label in given["commonLabels"]}:
            scope = {
                "includeSelectors": not given["labelWithoutSelector"].value,
                "includeTemplates": bool(given["labelIncludeTemplates"].value),
            }
            overlay["labels"] = [{"pairs": pairs} | scope]
        return overlay

    def _listed(self, tree: Tree, given: Cursor) -> Iterator[str]:
        include = given["include"].text or "*"
        for path in tree.under(self.path, 100 if given["recurse"].value else 1):
            name = path.removeprefix(f"{self.path}/")
            if name.endswith((*MANIFESTS, ".jsonnet")) and not (
                globs.matches(given["exclude"].text, name) or not globs.matches(include, name)
            ):
                yield path

    def _directory(self, tree: Tree, given: Cursor) -> Output:
        if not tree.is_folder(self.path):
            raise RenderError(f"there is no folder {clip(self.path)}")
        try:
            paths = list(self._listed(tree, given))
        except ValueError as error:
            raise RenderError(str(error)) from None
        documents = (Document(tree.text(path), tree, path) for path in paths)
        return Output(
            [d for d in documents if d.file.endswith(MANIFESTS) and _SKIP not in d.text],
            lacking=[f"the jsonnet in {clip(path)}" for path in paths if path.endswith(".jsonnet")],
        )


def sources(
    application: Cursor, instance: str, is_here: IsHere, revisions: list[str] | None = None
) -> list[ArgoSource]:
    """Read the sources that render something. `revisions` has the one that each is synced to."""
    spec = application["spec"]
    written = list(spec["sources"]) or [spec["sourceHydrator.drySource"] or spec["source"]]
    value_files = [name for source in written for name in texts_of(source["helm.valueFiles"])]
    pins = []
    for number, source in enumerate(written):
        url = source["repoURL"].text
        revision = revisions[number] if revisions else text_of(source["targetRevision"])
        ref = f"${source['ref'].text}/"
        used = [name.removeprefix(ref) for name in value_files if name.startswith(ref)]
        if source["chart"].text or url.startswith("oci://"):
            pins.append(Pin(Way.CHART, url, revision, source["chart"].text))
        elif is_here(url, revision, [source["path"].text, *used]):
            pins.append(HERE)
        else:
            pins.append(Pin(Way.GIT, url, revision))
    pinned = list(zip(pins, written, strict=True))
    refs = {f"${source['ref'].text}": pin for pin, source in pinned if source["ref"].text}
    namespace = spec["destination.namespace"].text
    return [
        ArgoSource(
            pin,
            {key: value for key, value in source.value.items() if value is not None},
            instance,
            namespace,
            spec["project"].text,
            refs,
            number,
        )
        for number, (pin, source) in enumerate(pinned)
        if isinstance(source.value, dict)
        and (source["path"].text or pin.way is Way.CHART or not source["ref"].text)
    ]


def _read_into(old: Any, new: Any) -> Any:
    """Read JSON as Go does into a struct that is filled already. What it lacks keeps its value.

    So a null in an override clears no setting, and a parameter keeps the `forceString` of the one
    that had its place. Only `valuesObject` is taken whole.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {
            k: v if k == "valuesObject" else _read_into(old.get(k), v) for k, v in new.items()
        }
    if isinstance(old, list) and isinstance(new, list):
        return list(map(_read_into, chain(old, repeat(None)), new))
    return new


def _image(text: str) -> dict[str, str]:
    """Read `name=other:tag` or `name@digest`."""
    name, _, new = text.rpartition("=")
    new, _, digest = new.partition("@")
    tagged = re.fullmatch(r"(.*):([^/:]+)", new)
    new, tag = tagged.groups() if tagged else (new, "")
    parts = {"name": name or new, "newName": name and new, "newTag": tag, "digest": digest}
    return {key: value for key, value in parts.items() if value}
