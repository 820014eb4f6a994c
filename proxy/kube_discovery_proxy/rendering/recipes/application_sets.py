"""The Applications that an ApplicationSet makes, where the inputs of its generators are at hand.

Its Go templates are rendered by helm, which has the same functions but for a few.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import yaml

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.gitops.destination import LOCAL_NAME, LOCAL_SERVER
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.rendering import helm, trees
from kube_discovery_proxy.rendering.documents import merge_patch, settings_in, text_of, texts_of
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.fetching import HERE, Pin, Way
from kube_discovery_proxy.rendering.recipes.argo import IsHere
from kube_discovery_proxy.rendering.recipes.flux import data_of
from kube_discovery_proxy.rendering.renderer import Site
from kube_discovery_proxy.rendering.trees import Listed, Tree
from kube_discovery_proxy.text import clip

MAX_APPLICATIONS = 10_000
# It stands for the clusters of a generator whose Secrets are not in the tree.
ANY_CLUSTER = "any-cluster"

_TAG = re.compile(r"\{\{\s*(.*?)\s*\}\}")
_OF_A_CLUSTER = re.compile(r"\{\{[^}]*(?<![\w\])])\.?(metadata|name|nameNormalized|server)\b")

Parameters = dict[str, Any]


@dataclass(frozen=True)
class Generating:
    site: Site
    spec: Cursor
    is_here: IsHere
    # The cluster Secrets of the tree.
    clusters: Callable[[], Sequence[Cursor]]

    def applications(self) -> Iterator[Any]:
        for generator in self.spec["generators"]:
            sets = self._generated(generator)
            own: Any = next(
                (entry["template"].value for entry in generator if entry["template"]), {}
            )
            template = merge_patch(self.spec["template"].value, _without_blanks(own))
            whole = {"template": template, "patch": self.spec["templatePatch"].text}
            if any(ANY_CLUSTER in parameters.values() for parameters in sets):
                _check_is_for_any_cluster(whole)
            for made in self._filled(whole, sets):
                patch = settings_in(made["patch"], "its templatePatch")
                yield merge_patch(made["template"], patch)

    @property
    def _is_go(self) -> bool:
        return bool(self.spec["goTemplate"].value)

    def _generated(self, generator: Cursor) -> list[Parameters]:
        if generator["list"]:
            sets = self._list(generator["list"])
        elif generator["matrix"]:
            sets = self._matrix(list(generator["matrix.generators"]))
        elif generator["clusters"]:
            sets = self._with_values(generator["clusters"], self._clusters(generator["clusters"]))
        elif generator["git"]:
            sets = self._with_values(generator["git"], list(self._git(generator["git"])))
        else:
            names = ", ".join(str(entry.path[-1]) for entry in generator)
            raise RenderError(f"its generator {clip(names)} is not rendered")
        if len(sets) > MAX_APPLICATIONS:
            raise RenderError(f"it makes over {MAX_APPLICATIONS} Applications")
        return [found for found in sets if _selects(generator["selector"], dict(_flat(found)))]

    def _list(self, given: Cursor) -> list[Parameters]:
        elements = [*given["elements"], *_documents(given["elementsYaml"].text)]
        return [entry.value for entry in elements if isinstance(entry.value, dict)]

    def _matrix(self, generators: list[Cursor]) -> list[Parameters]:
        if len(generators) != 2:
            raise RenderError("its matrix has not two generators")
        firsts = self._generated(generators[0])
        sets: list[Parameters] = []
        for first, second in zip(firsts, self._second(generators[1], firsts), strict=True):
            sets += (merge_patch(other, first) for other in self._generated(Cursor(second)))
            if len(sets) > MAX_APPLICATIONS:
                break
        return sets

    def _second(self, generator: Cursor, firsts: list[Parameters]) -> list[Any]:
        """Let the second generator of a matrix use what the first has made."""
        kind = next((str(entry.path[-1]) for entry in generator if entry["values"]), None)
        if not kind:
            return self._filled(generator.value, firsts)
        # Its `values` are filled in later, from its own parameters.
        values = {kind: {"values": generator.child(kind)["values"].value}}
        bare = merge_patch(generator.value, {kind: {"values": None}})
        return [merge_patch(filled, values) for filled in self._filled(bare, firsts)]

    def _clusters(self, given: Cursor) -> list[Parameters]:
        secrets = self.clusters()
        if not secrets:
            return [_cluster({"name": ANY_CLUSTER, "server": ANY_CLUSTER}, Cursor(None))]
        selector = given["selector"]
        sets = [
            _cluster(data_of(secret), secret["metadata"])
            for secret in secrets
            if _selects(selector, dict(_flat(secret["metadata.labels"].value)))
        ]
        has_local = any(found["server"] == LOCAL_SERVER for found in sets)
        if not (has_local or selector["matchLabels"].value or selector["matchExpressions"].value):
            sets.append(_cluster({"name": LOCAL_NAME, "server": LOCAL_SERVER}, Cursor(None)))
        return sets

    def _git(self, given: Cursor) -> Iterator[Parameters]:
        url = given["repoURL"].text
        revision = text_of(given["revision"])
        entries = [*given["directories"], *given["files"]]
        starts = [re.split(r"/?[^/]*[*?\[{]", entry["path"].text)[0] for entry in entries]
        is_here = self.is_here(url, revision, starts)
        tree = self.site.open(HERE if is_here else Pin(Way.GIT, url, revision))
        files = list(dict.fromkeys(p for s in starts for p in tree.under(s, follows=False)))
        for folder in _chosen(given["directories"], _folders(files), trees.matching):
            yield self._with_path(given, {}, folder, "")
        for file in _chosen(given["files"], files, _like_git):
            for entry in _content(tree, file):
                yield self._with_path(given, entry, *posixpath.split(file))

    def _with_path(self, given: Cursor, found: Parameters, folder: str, file: str) -> Parameters:
        folder = folder or "."
        name = posixpath.basename(folder)
        parts: Parameters = {"basename": name, "basenameNormalized": _normalized(name)}
        if file:
            parts |= {"filename": file, "filenameNormalized": _normalized(file)}
        own: Parameters = {"path": parts | {"path": folder, "segments": folder.split("/")}}
        if not self._is_go:
            own = {f"path[{number}]": step for number, step in enumerate(folder.split("/"))}
            own |= {"path": folder} | dict(_flat({"path": parts}))
            found = dict(_flat(found))
        prefix = given["pathParamPrefix"].text
        return found | ({prefix: own} if prefix else own)

    def _with_values(self, given: Cursor, sets: list[Parameters]) -> list[Parameters]:
        if not given["values"].value:
            return sets
        if any(ANY_CLUSTER in found.values() for found in sets):
            _check_is_for_any_cluster(given["values"].value)
        filled = self._filled(given["values"].value, sets)
        return [found | {"values": values} for found, values in zip(sets, filled, strict=True)]

    def _filled(self, template: Any, sets: list[Parameters]) -> list[Any]:
        """Fill in each text of a value, once for each set of parameters."""
        texts = list(dict.fromkeys(text for text in _texts(template) if "{{" in text))
        if self._is_go and texts and sets:
            rows = self._by_helm(texts, sets)
        else:
            rows = [[_replaced(text, dict(_flat(found))) for text in texts] for found in sets]
        return [_mapped(template, dict(zip(texts, row, strict=True))) for row in rows]

    def _by_helm(self, texts: list[str], sets: list[Parameters]) -> list[list[str]]:
        defined = (f'{{{{ define "{n}" }}}}{text}{{{{ end }}}}' for n, text in enumerate(texts))
        calls = " ".join(f'(include "{number}" .)' for number in range(len(texts)))
        rows = f"rows:{{{{ range .Values.sets }}}}\n- {{{{ list {calls} | toJson }}}}{{{{ end }}}}"
        files = {
            "Chart.yaml": b"{apiVersion: v2, name: set, version: 0.0.0}",
            "templates/_texts.tpl": "".join(defined).encode(errors="replace"),
            "templates/rows.yaml": rows.encode(),
        }
        settings = helm.Settings(values=(json.dumps({"sets": sets}).encode(),))
        try:
            offer = Offer.of(lifecycle.NEWEST, ())
            output = self.site.renderer.chart(Listed.of(files), "", settings, offer)
        except RenderError as error:
            cause = str(error).partition(" at ")[0]
            raise RenderError(f"its Go template is not rendered: {cause}") from None
        filled: list[list[str]] = settings_in(output.documents[0].text, "its template")["rows"]
        return filled


def _check_is_for_any_cluster(template: Any) -> None:
    """Refuse a template whose sources depend on clusters that are not known."""
    place = Cursor(template)
    spec = place["template.spec"]
    parts = (
        [spec["source"].value, spec["sources"].value, place["patch"].value] if spec else template
    )
    if any(map(_OF_A_CLUSTER.search, _texts(parts))):
        raise RenderError("it depends on its clusters, whose Secrets are not in the repository")


def _cluster(data: dict[str, str], metadata: Cursor) -> Parameters:
    name = data.get("name", "")
    return {
        "name": name,
        "nameNormalized": _normalized(name),
        "server": data.get("server", ""),
        "project": data.get("project", ""),
        "metadata": {key: metadata[key].value or {} for key in ("labels", "annotations")},
    }


def _normalized(name: str) -> str:
    return re.sub(r"[^-a-z0-9.]", "-", name.lower())[:253].strip("-.")


def _folders(files: list[str]) -> list[str]:
    """Name the folders that hold these files, but for hidden ones."""
    parts = [file.split("/") for file in files]
    found = {"/".join(steps[:end]) for steps in parts for end in range(1, len(steps))}
    return sorted(folder for folder in found if "/." not in f"/{folder}")


def _chosen(
    entries: Cursor, paths: list[str], matching: Callable[[str, list[str]], list[str]]
) -> list[str]:
    matched = {True: set[str](), False: set[str]()}
    for entry in entries:
        matched[bool(entry["exclude"].value)].update(matching(entry["path"].text, paths))
    return sorted(matched[False] - matched[True])


def _like_git(pattern: str, paths: list[str]) -> list[str]:
    """Match as `git ls-files` does, to which `*` crosses a slash."""
    return [path for path in paths if fnmatchcase(path, pattern)]


def _content(tree: Tree, file: str) -> list[Parameters]:
    entries = _documents(tree.text(file))
    return [entry.value for entry in entries if isinstance(entry.value, dict)] or [{}]


def _documents(text: str) -> list[Cursor]:
    """Read one mapping, or a list of them."""
    try:
        value = next((root.value for root in Text(text).roots), None)
    except yaml.YAMLError:
        raise RenderError("an input of its generator is not valid YAML") from None
    return list(Cursor(value if isinstance(value, list) else [value]))


def _selects(selector: Cursor, labels: dict[str, str]) -> bool:
    def holds(rule: Cursor) -> bool:
        operator = rule["operator"].text
        value = labels.get(rule["key"].text)
        is_met = value is not None if "Exist" in operator else value in texts_of(rule["values"])
        return is_met != ("Not" in operator)

    wanted = dict(_flat(selector["matchLabels"].value))
    return wanted.items() <= labels.items() and all(map(holds, selector["matchExpressions"]))


def _flat(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for entry in Cursor(value):
            yield from _flat(
                entry.value, f"{name}.{entry.path[-1]}" if name else str(entry.path[-1])
            )
    elif name:
        yield name, value if isinstance(value, str) else json.dumps(value)


def _replaced(text: str, parameters: dict[str, str]) -> str:
    return _TAG.sub(lambda tag: parameters.get(tag[1], tag[0]), text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    yield from value if isinstance(value, dict) else ()
    for entry in Cursor(value):
        yield from _texts(entry.value)


def _mapped(value: Any, texts: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {texts.get(key, key): _mapped(part, texts) for key, part in value.items()}
    if isinstance(value, list):
        return [_mapped(part, texts) for part in value]
    return texts.get(value, value) if isinstance(value, str) else value


def _without_blanks(value: Any) -> Any:
    """Drop what a generator's own template has only because the schema requires it."""
    if not isinstance(value, dict):
        return value
    return {key: _without_blanks(part) for key, part in value.items() if part not in ("", None)}
