"""What a chart or a kustomization is made of. It is found with no program and no fetch."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.rendering import charts, kustomizations
from kube_discovery_proxy.rendering.documents import texts_of
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.fetching import Pin, Way
from kube_discovery_proxy.rendering.kustomizations import Role, Settings
from kube_discovery_proxy.rendering.trees import Tree, join

MANIFESTS = (".yaml", ".yml", ".json")
# Of kustomizations within kustomizations.
MAX_DEPTH = 50


@dataclass
class Inputs:
    # All that is named in the tree at hand, even if it is not there.
    files: set[str] = field(default_factory=set)
    # Those among them that hold whole objects, as against patches, values and templates.
    objects: set[str] = field(default_factory=set)
    charts: set[str] = field(default_factory=set)
    pins: set[Pin] = field(default_factory=set)
    # Whether Kustomize does more than to list objects.
    is_transformed: bool = False

    def add(self, other: "Inputs") -> None:
        self.files |= other.files
        self.objects |= other.objects
        self.charts |= other.charts
        self.pins |= other.pins
        self.is_transformed |= other.is_transformed


class Finder:
    """It finds inputs in one tree. What it cannot follow, it leaves for the render to report."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._found: dict[tuple[str, str], Inputs] = {}

    def named(self, paths: Iterable[str]) -> Inputs:
        """Take some files, each by its name and by the one that its links lead to."""
        found = Inputs(set(paths))
        for path in list(found.files):
            with suppress(RenderError):
                found.files.add(self._tree.resolve(path)[0])
        return found

    def listed(self, paths: Iterable[str]) -> Inputs:
        found = self.named(paths)
        found.objects = set(found.files)
        return found

    def chart(self, folder: str) -> Inputs:
        if ("chart", folder) not in self._found:
            found = self._found["chart", folder] = Inputs(charts={folder})
            with suppress(RenderError):
                found.add(self.named([join(folder, charts.CHART_FILE), *self._tree.under(folder)]))
                for dependency in charts.dependencies(self._tree, folder):
                    if dependency.folder is not None:
                        found.add(self.chart(join(folder, dependency.folder)))
                    elif dependency.url:
                        name, version, url = dependency
                        found.pins.add(Pin(Way.CHART, url, version, name))
        return self._found["chart", folder]

    def kustomization(self, folder: str, depth: int = 0) -> Inputs:
        if ("kustomization", folder) not in self._found:
            found = self._found["kustomization", folder] = Inputs()
            with suppress(RenderError):
                found.add(self.named(filter(None, [kustomizations.file_in(self._tree, folder)])))
                settings = kustomizations.settings_of(self._tree, folder)
                found.add(self.settings(folder, settings, depth))
        return self._found["kustomization", folder]

    def settings(self, folder: str, settings: Settings, depth: int = 0) -> Inputs:
        """Find what the settings of a kustomization, or of one of its plugins, name."""
        found = Inputs(is_transformed=not kustomizations.only_lists(settings))

        def visit(role: Role, name: str) -> None:
            with suppress(RenderError):
                found.add(self._entry(folder, role, name, depth + 1))

        if depth < MAX_DEPTH:
            kustomizations.with_names(settings, visit)
        for entry in kustomizations.charts_in(settings):
            with suppress(RenderError):
                found.add(self._inflated(folder, entry, depth))
        return found

    def _entry(self, folder: str, role: Role, name: str, depth: int) -> Inputs:
        tree = self._tree
        found = Inputs()
        text = name
        if not kustomizations.is_inline(name):
            if remote := kustomizations.remote(tree, folder, name):
                return Inputs(pins={remote.pin})
            path = join(folder, name)
            if tree.is_folder(path):
                return self.kustomization(tree.resolve(path)[0], depth)
            found = self.listed([path]) if role is Role.INPUT else self.named([path])
            text = tree.text(path) if role is Role.PLUGIN else ""
        for plugin in kustomizations.plugins_in(text) if role is Role.PLUGIN else ():
            found.add(self.settings(folder, plugin, depth))
        return found

    def _inflated(self, folder: str, entry: Cursor, depth: int) -> Inputs:
        found = Inputs()
        chart = kustomizations.chart_of(self._tree, folder, entry)
        found.add(Inputs(pins={chart}) if isinstance(chart, Pin) else self.chart(chart))
        for name in filter(
            None, [entry["valuesFile"].text, *texts_of(entry["additionalValuesFiles"])]
        ):
            found.add(self._entry(folder, Role.FILE, name, depth))
        return found
