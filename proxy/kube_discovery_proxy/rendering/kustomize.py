"""Building a kustomization with the user's kustomize, or kubectl's.

Kustomize is given a copy in which every name leads to a file beside its kustomization. So it
fetches nothing, reads nothing else and runs nothing. Remote bases are fetched beforehand, and
charts are rendered, so that each fetch is made once and each chart is told of the cluster.
"""

import json
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.rendering import failures, helm, kustomizations, shares, trees
from kube_discovery_proxy.rendering.documents import (
    ORIGIN,
    Document,
    Output,
    Version,
    text_of,
    texts_of,
)
from kube_discovery_proxy.rendering.failures import NotFetchedError, RenderError
from kube_discovery_proxy.rendering.fetching import Fetcher, Pin, Way
from kube_discovery_proxy.rendering.inputs import MAX_DEPTH
from kube_discovery_proxy.rendering.kustomizations import Role, Settings
from kube_discovery_proxy.rendering.trees import Files, Tree, join
from kube_discovery_proxy.system import programs
from kube_discovery_proxy.system.programs import ProgramError
from kube_discovery_proxy.text import clip, without_passwords

# How often one build may take in a kustomization. Bases that share bases can double it each time.
MAX_KUSTOMIZATIONS = 20_000

_FROM = re.compile(rf"{re.escape(ORIGIN)}: \|\n\s+path: (?:\.\./k\d+/)?(f\d+)/")
_CHART_KEYS = {"helmCharts", "helmGlobals", "helmChartInflationGenerator"}
_CHART_FLAGS = {
    "includeCRDs": "--include-crds",
    "skipTests": "--skip-tests",
    "skipHooks": "--no-hooks",
}

# It renders the chart at a path of a tree. The cursor may have its own kubeVersion and apiVersions.
RenderChart = Callable[[Tree, str, helm.Settings, Cursor], Output]


class Copy:
    """The copy of one kustomization, with all that it takes."""

    def __init__(self, fetcher: Fetcher, render_chart: RenderChart) -> None:
        self._files: Files = {}
        self._levels: dict[str, Settings] = {}
        self._objects: dict[str, Document] = {}
        # All but the documents.
        self.output = Output()
        self._needs_building = False
        self._fetcher = fetcher
        self._render_chart = render_chart
        self._folders = count()
        self._names = count()
        self._origins: dict[str, Document] = {}

    def add(
        self,
        tree: Tree,
        folder: str,
        settings: Settings,
        given: list[Document] | None = None,
        above: tuple[str, ...] = (),
    ) -> str:
        """Copy a kustomization, and name its folder. `above` has its includers' namespaces."""
        number = next(self._folders)
        if len(above) > MAX_DEPTH or number > MAX_KUSTOMIZATIONS:
            raise RenderError("its bases include each other, or are too many")
        level = _Level(
            self, tree, folder, f"k{number}", (*above, Cursor(settings)["namespace"].text)
        )
        self._needs_building |= not kustomizations.only_lists(settings)
        own = {key: value for key, value in settings.items() if key not in _CHART_KEYS}
        own = kustomizations.with_names(own, level.visit)
        for entry in kustomizations.charts_in(settings):
            level.inflate(entry)
        level.made += (level.save(document) for document in given or ())
        more: Settings = {"resources": level.made}
        if not above:
            more["buildMetadata"] = ["originAnnotations"]
        # Kustomize refuses one with nothing in it, which is what one of remote bases may come to.
        own = kustomizations.overlaid({"resources": [], "namePrefix": ""} | own, more)
        self._levels[level.name] = own
        return level.name

    def builds(self, *, is_exact: bool) -> tuple[list[Files], list[Document]]:
        """Give the builds to make, and the documents that need none.

        Unless it `is_exact`, an object that would only get labels or images stays as it is written.
        """
        if not self._needs_building:
            return [], list(self._objects.values())
        every = list(self._objects)
        wanted = every if is_exact else shares.changed(self._levels, self._files, every)
        is_small = wanted == every and len(every) < shares.MIN_FILES
        parted = None if is_small else shares.of(self._levels, self._files, wanted)
        if parted is None:
            return [shares.whole(self._levels, self._files)], []
        built = set(wanted)
        return parted, [document for path, document in self._objects.items() if path not in built]

    def documents(self, built: str, otherwise: Document) -> Iterator[Document]:
        """Part what Kustomize has printed, and give each part its file."""
        for text in filter(None, re.split(r"(?m)^---\n", built)):
            origin = _FROM.search(text)
            known = self._origins[origin[1]] if origin and origin[1] in self._origins else otherwise
            yield known._replace(text=text, namespace="")

    def put(self, folder: str, name: str, content: bytes, origin: Document | None = None) -> str:
        """Add a file under its own last name, which a generator takes for a key."""
        own = f"f{next(self._names)}"
        path = f"{own}/{posixpath.basename(name)}"
        self._files[f"{folder}/{path}"] = content
        if origin:
            self._objects[f"{folder}/{path}"] = origin
            self._origins[own] = origin
        return path

    def fetched(self, pin: Pin) -> Tree | None:
        try:
            return self._fetcher.tree(pin)
        except NotFetchedError as error:
            self.output.not_fetched.append(error.what)
            return None

    def chart(
        self, tree: Tree, path: str, settings: helm.Settings, entry: Cursor
    ) -> list[Document]:
        rendered = self._render_chart(tree, path, settings, entry)
        self.output.take_in(rendered)
        return rendered.documents


class _Level:
    """One kustomization while it is copied."""

    def __init__(
        self, copy: Copy, tree: Tree, folder: str, name: str, namespaces: tuple[str, ...]
    ) -> None:
        self.name = name
        # The files of objects that its charts have made.
        self.made: list[str] = []
        self._copy = copy
        self._tree = tree
        self._folder = folder
        self._namespaces = namespaces

    def visit(self, role: Role, name: str) -> str | None:
        if role is Role.PLUGIN and kustomizations.is_inline(name):
            return self._plugins(name)
        found = self._find(name)
        if not found:
            return None
        tree, path = found
        if role is Role.INPUT and tree.is_folder(path):
            folder = tree.resolve(path)[0]
            settings = kustomizations.settings_of(tree, folder)
            return f"../{self._copy.add(tree, folder, settings, above=self._namespaces)}"
        if tree.is_folder(path):
            raise RenderError(f"it takes a generator or a transformer from the folder {clip(path)}")
        if role is Role.INPUT and tree.text(path):
            return self.save(Document(tree.text(path), tree, path))
        content = tree.read(path)
        if role is Role.PLUGIN:
            return self._plugins(Text.of(content).text)
        return self._copy.put(self.name, path, content)

    def save(self, document: Document) -> str:
        namespace = next(filter(None, self._namespaces), "")
        content = document.text.encode(errors="replace")
        return self._copy.put(self.name, "o.yaml", content, document._replace(namespace=namespace))

    def inflate(self, entry: Cursor) -> None:
        """Render an entry of `helmCharts`, with the flags that Kustomize gives to helm."""
        chart = kustomizations.chart_of(self._tree, self._folder, entry)
        tree = self._copy.fetched(chart) if isinstance(chart, Pin) else self._tree
        path = "" if isinstance(chart, Pin) else chart
        if not tree:
            return
        defaults = join(path, "values.yaml")
        own = self._values(entry["valuesFile"].text) or [tree.text(defaults).encode()]
        inline = [json.dumps(entry["valuesInline"].value or {}).encode()]
        orders = {"merge": inline + own, "replace": inline if entry["valuesInline"].value else own}
        values = orders.get(entry["valuesMerge"].text, own + inline)
        for name in texts_of(entry["additionalValuesFiles"]):
            values += self._values(name)
        settings = helm.Settings(
            text_of(entry["releaseName"]) or "release-name",
            entry["namespace"].text or next(filter(None, self._namespaces[::-1]), "default"),
            tuple(values),
            tuple(flag for key, flag in _CHART_FLAGS.items() if entry[key].value),
        )
        self.made += map(self.save, self._copy.chart(tree, path, settings, entry))

    def _values(self, name: str) -> list[bytes]:
        found = self._find(name) if name else None
        return [found[0].read(found[1])] if found else []

    def _find(self, name: str) -> tuple[Tree, str] | None:
        remote = kustomizations.remote(self._tree, self._folder, name)
        if not remote:
            return self._tree, join(self._folder, name)
        tree = self._copy.fetched(remote.pin)
        self._copy.output.versions.append(version_of(remote.pin))
        return (tree, remote.path) if tree else None

    def _plugins(self, text: str) -> str | None:
        """Keep the plugins that are a part of Kustomize. Any other would be a program to run."""
        kept = []
        for plugin in kustomizations.plugins_in(text):
            if charts := kustomizations.charts_in(plugin):
                for entry in charts:
                    self.inflate(entry)
            elif plugin.get("apiVersion") == "builtin":
                kept.append(kustomizations.dumped(kustomizations.with_names(plugin, self.visit)))
            else:
                self._copy.output.lacking.append(f"the plugin {clip(str(plugin.get('kind')))}")
        return self._copy.put(self.name, "p.yaml", b"\n---\n".join(kept)) if kept else None


def version_of(pin: Pin) -> Version:
    """Name a remote base by its repository. The URL of a download has its version in it."""
    url = without_passwords(pin.url)
    steps = url.removesuffix(".git").rstrip("/").split("/")
    if pin.revision or pin.way is not Way.DOWNLOAD:
        return Version(pin.chart or steps[-1], pin.revision)
    versions = re.findall(
        r"v?\d+\.\d+(?:\.\d+)?(?:-(?:rc|alpha|beta)[.\d]*\d)?", "/".join(steps[3:])
    )
    is_on_github = "github" in "".join(steps[2:3]) and len(steps) > 4
    name = steps[4] if is_on_github else re.sub(r"[-_]?v?\d+\.\d+.*|\.\w+$", "", steps[-1])
    return Version(name or steps[-1], "".join(versions[:1]))


def build(files: Files, scratch: Path) -> str:
    has_own = shutil.which("kustomize") or not shutil.which("kubectl")
    command = ("kustomize", "build") if has_own else ("kubectl", "kustomize")
    env = {"KUBECONFIG": os.devnull, "KUBERC": "off", "GOGC": "400"}
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        top = trees.write(files, Path(folder)) / shares.TOP
        try:
            return programs.run(*command, top, env=env).decode(errors="replace")
        except ProgramError as error:
            text = "\n".join(content.decode(errors="replace") for content in files.values())
            raise failures.of_rendering(error, text) from None
