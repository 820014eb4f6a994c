"""Flux's HelmReleases and Kustomizations, as its controllers render them."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.gitops.applications import release_name
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.rendering import helm, kustomizations, kustomize
from kube_discovery_proxy.rendering.documents import Output, text_of, texts_of
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.fetching import HERE, Pin, Way
from kube_discovery_proxy.rendering.inputs import Inputs
from kube_discovery_proxy.rendering.kustomizations import Settings
from kube_discovery_proxy.rendering.recipes.argo import IsHere
from kube_discovery_proxy.rendering.recipes.recipe import Recipe, Unrenderable
from kube_discovery_proxy.rendering.renderer import Site
from kube_discovery_proxy.rendering.trees import Entry, Tree, join
from kube_discovery_proxy.text import clip

VARIABLE = re.compile(r"\$\$|\$\{([A-Za-z_]\w*)(?:(:?[=-])([^}]*))?\}", re.ASCII)
_NO_SUBSTITUTION = re.compile(r"kustomize\.toolkit\.fluxcd\.io/substitute\W+disabled")
_OVERLAY = ("namePrefix", "nameSuffix", "patches", "patchesStrategicMerge", "patchesJson6902")


class Reference(NamedTuple):
    kind: str
    namespace: str
    name: str

    @classmethod
    def at(cls, place: Cursor, namespace: str) -> "Reference":
        return cls(place["kind"].text, place["namespace"].text or namespace, place["name"].text)

    def __str__(self) -> str:
        return clip(f"{self.kind} {self.name}")


# It finds an object in the cluster or in the files. Its cursor is empty if there is none.
Lookup = Callable[[Reference], Cursor]


@dataclass(frozen=True)
class FluxRelease:
    pin: Pin
    path: str
    settings: helm.Settings
    # From the top of its source. They take the place of the chart's own.
    value_files: tuple[str, ...] = ()
    may_lack_files: bool = False
    post_renderers: tuple[Settings, ...] = ()
    lacking: tuple[str, ...] = ()
    # Whether an upgrade applies the chart's `crds/`. By default only an install does.
    upgrades_crds: bool = False

    def inputs(self, site: Site) -> Inputs:
        if self.pin != HERE:
            return Inputs(pins={self.pin})
        found = site.finder.named(self.value_files)
        found.add(site.finder.chart(self.path))
        return found

    def render(self, site: Site, offer: Offer) -> Output:
        tree = site.open(self.pin)
        files = filter(tree.is_file, self.value_files) if self.may_lack_files else self.value_files
        values = tuple(map(tree.read, files))
        settings = replace(
            self.settings, values=values + self.settings.values, has_defaults=not values
        )
        output = site.renderer.chart(tree, self.path, settings, offer)
        for overlay in self.post_renderers:
            kept = [document for document in output.documents if document.is_in_crds]
            given = [document for document in output.documents if not document.is_in_crds]
            built = site.renderer.kustomization(tree, self.path, overlay, offer, given)
            output.documents = kept + built.documents
        output.lacking += self.lacking
        return output


def release(item: Cursor, namespace: str, lookup: Lookup, is_here: IsHere) -> Recipe:
    spec = item["spec"]
    try:
        chart = _chart(item, namespace, lookup, is_here)
    except RenderError as error:
        return Unrenderable(str(error), [spec["chart"].value, spec["chartRef"].value])
    values = []
    skips = spec["install.crds"].text == "Skip" or spec["install.skipCRDs"].value
    flags = [] if skips and spec["upgrade.crds"].text in ("", "Skip") else ["--include-crds"]
    lacking = []
    for entry in spec["valuesFrom"]:
        reference = Reference.at(entry, namespace)
        value = data_of(lookup(reference)).get(entry["valuesKey"].text or "values.yaml")
        if value is None:
            lacking += [] if entry["optional"].value else [f"the values in {reference}"]
        elif entry["targetPath"].text:
            flags.append(_setting(entry, value))
        else:
            values.append(value.encode(errors="replace"))
    values.append(json.dumps(spec["values"].value or {}).encode())
    target = spec["targetNamespace"].text
    name = release_name(spec["releaseName"].text, target, item["metadata.name"].text)
    return replace(
        chart,
        settings=helm.Settings(name, target or namespace or "default", (*values,), (*flags,)),
        post_renderers=tuple(_overlay(entry["kustomize"]) for entry in spec["postRenderers"]),
        lacking=tuple(lacking),
        upgrades_crds=spec["upgrade.crds"].text == "CreateReplace",
    )


def _setting(entry: Cursor, value: str) -> str:
    path = entry["targetPath"].text
    if entry["literal"].value:
        return f"--set-literal={path}={value}"
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return f"--set-string={path}={value[1:-1]}"
    return f"--set={path}={value}"


def _chart(item: Cursor, namespace: str, lookup: Lookup, is_here: IsHere) -> FluxRelease:
    """Find a HelmRelease's chart, with no values yet. A live one tells the version that it has."""
    chart = item["spec.chart.spec"]
    reference = Reference.at(item["spec.chartRef"] or chart["sourceRef"], namespace)
    if reference.kind == "HelmChart":
        chart = lookup(reference)["spec"]
        reference = Reference.at(chart["sourceRef"], reference.namespace) if chart else reference
    source = lookup(reference)
    name = chart["chart"].text
    path = ""
    if reference.kind == "HelmRepository" and source:
        installed = next((entry["chartVersion"].text for entry in item["status.history"]), "")
        version = installed or text_of(chart["version"])
        pin = Pin(Way.CHART, source["spec.url"].text, version, name)
    else:
        pin = _pin(reference, source, name, is_here)
        path = "" if pin.way is Way.CHART else join("", name.lstrip("/"))
    files = tuple(join("", name.lstrip("/")) for name in texts_of(chart["valuesFiles"]))
    may_lack = bool(chart["ignoreMissingValuesFiles"].value)
    return FluxRelease(pin, path, helm.Settings(), files, may_lack)


def _pin(reference: Reference, source: Cursor, path: str, is_here: IsHere) -> Pin:
    ref = source["spec.ref"]
    url = source["spec.url"].text
    # Such as `main@sha1:...` or `1.2.3@sha256:...`.
    fetched = source["status.artifact.revision"].text.rpartition("@")[2].removeprefix("sha1:")
    keys = "commit", "digest", "name", "semver", "tag", "branch"
    revision = fetched or next(filter(None, (text_of(ref[key]) for key in keys)), "")
    if reference.kind == "OCIRepository" and source and not path:
        return Pin(Way.CHART, url, revision)
    # `flux bootstrap` gives this name to the repository that it writes to.
    is_own = reference.name == "flux-system" and not fetched
    if reference.kind != "HelmRepository" and is_here("" if is_own else url, revision, [path]):
        return HERE
    if reference.kind == "GitRepository" and source:
        return Pin(Way.GIT, url, revision or "master")
    why = "cannot be fetched" if source else "is not there, or may not be read"
    raise RenderError(f"its source, {reference}, {why}")


def data_of(item: Cursor) -> dict[str, str]:
    """Read a ConfigMap or a Secret. One that SOPS has encrypted tells nothing."""
    if item["sops"]:
        return {}
    data = {str(entry.path[-1]): text_of(entry) for entry in item["data"]}
    if item["kind"].text == "Secret":
        try:
            data = {key: base64.b64decode(text).decode() for key, text in data.items()}
        except ValueError:
            data = {}
    return data | {str(entry.path[-1]): text_of(entry) for entry in item["stringData"]}


@dataclass(frozen=True)
class FluxBuild:
    pin: Pin
    path: str
    overlay: Mapping[str, Any]
    may_lack_components: bool = False
    # None if nothing is substituted.
    variables: Mapping[str, str] | None = None
    # Whether some are not at hand. One that has no value then stays as it is written.
    lacks_variables: bool = field(default=False, compare=False)

    def inputs(self, site: Site) -> Inputs:
        if self.pin != HERE:
            return Inputs(pins={self.pin})
        found = Inputs()
        with suppress(RenderError):
            if kustomizations.file_in(site.tree, self.path):
                found.add(site.finder.kustomization(self.path))
                found.add(site.finder.settings(self.path, dict(self.overlay)))
            else:
                found.add(site.finder.settings(self.path, self._settings(site.tree)))
        return found

    def render(self, site: Site, offer: Offer) -> Output:
        tree = site.open(self.pin)
        output = site.renderer.kustomization(tree, self.path, self._settings(tree), offer)
        if self.pin != HERE:
            output.versions.insert(0, kustomize.version_of(self.pin))
        if self.variables is not None:
            output.documents = [
                document._replace(text=self._substituted(document.text))
                for document in output.documents
            ]
        return output

    def _settings(self, tree: Tree) -> Settings:
        if not tree.is_folder(self.path):
            raise RenderError(f"there is no folder {clip(self.path)}")
        overlay = dict(self.overlay)
        if self.may_lack_components:
            names = overlay["components"]
            overlay["components"] = [n for n in names if tree.is_folder(join(self.path, n))]
        if kustomizations.file_in(tree, self.path):
            return kustomizations.overlaid(kustomizations.settings_of(tree, self.path), overlay)
        names = [path.removeprefix(f"{self.path}/") for path in _found_in(tree, self.path)]
        return kustomizations.overlaid({"resources": names}, overlay)

    def _substituted(self, text: str) -> str:
        variables = self.variables or {}

        def value(match: re.Match[str]) -> str:
            name, operator, default = match.groups()
            if not name:
                return "$"
            if variables.get(name) or (name in variables and ":" not in (operator or "")):
                return variables[name].replace("\n", "")
            return default or (match[0] if self.lacks_variables else "")

        parts = re.split(r"(?m)^(?=---)", text)
        return "".join(p if _NO_SUBSTITUTION.search(p) else VARIABLE.sub(value, p) for p in parts)


def build(item: Cursor, namespace: str, lookup: Lookup, is_here: IsHere) -> Recipe:
    spec = item["spec"]
    reference = Reference.at(spec["sourceRef"], namespace)
    source = lookup(reference)
    try:
        path = join("", spec["path"].text.lstrip("/"))
        pin = _pin(reference, source, path or ".", is_here)
    except RenderError as error:
        return Unrenderable(
            str(error), [spec["path"].value, source["spec.url"].value, source["spec.ref"].value]
        )
    overlay = _overlay(spec)
    overlay["namespace"] = spec["targetNamespace"].text
    overlay["components"] = texts_of(spec["components"])
    recipe = FluxBuild(pin, path, overlay, bool(spec["ignoreMissingComponents"].value))
    if not spec["postBuild"].value:
        return recipe
    entries = spec["postBuild.substituteFrom"]
    given = [data_of(lookup(Reference.at(entry, namespace))) for entry in entries]
    variables = {name: value for data in given for name, value in data.items()}
    variables |= {str(entry.path[-1]): text_of(entry) for entry in spec["postBuild.substitute"]}
    return replace(recipe, variables=variables, lacks_variables=not all(given))


def _overlay(settings: Cursor) -> Settings:
    return {key: settings[key].value for key in (*_OVERLAY, "images") if settings[key].value}


def _found_in(tree: Tree, folder: str, depth: int = 0) -> Iterator[str]:
    """Find what Flux lists in the kustomization that it makes for a folder with none."""
    for name in sorted(tree.names(tree.resolve(folder)[0])) if depth < 50 else ():
        path = join(folder, name)
        if tree.entry(path) is Entry.FOLDER and not name.startswith("."):
            is_built = kustomizations.file_in(tree, path)
            yield from [path] if is_built else _found_in(tree, path, depth + 1)
        elif name.endswith((".yaml", ".yml")) and "apiVersion" in tree.text(path):
            yield path
