"""The files, folders and URLs that a kustomization names."""

import json
import re
from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qs

import yaml

from kube_discovery_proxy.manifests import kustomization
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.rendering.documents import settings_in, text_of
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.fetching import DOWNLOAD, Pin, Way
from kube_discovery_proxy.rendering.trees import Tree, join
from kube_discovery_proxy.text import clip

Settings = dict[str, Any]

# The keys of a kustomization that only lists objects, so that there is nothing to build.
_LISTING = {"apiVersion", "kind", "metadata", "resources", "bases", "namespace"}
# Go takes a key in any case. These are the ones that we read or add to.
_OURS = "components patches images helmCharts helmGlobals helmChartInflationGenerator buildMetadata"
_SPELLINGS = {key.lower(): key for key in (*_LISTING, *_OURS.split(), "namePrefix")}
_GIT = re.compile(
    r"(?:git::)?(?P<host>file://|\w+://[^/]+/|[\w.-]+@[\w.-]+[:/]|[\w-]+(?:\.[\w-]+)+[/:])"
    r"(?P<path>[^?]*)(?:\?(?P<query>.*))?"
)
_FORGES = re.compile(r"https?://(github\.com|gitlab\.com|bitbucket\.org)/(?!.*/(releases|raw)/)")
_OLD_CHART_KEYS = {
    "chartName": "name",
    "chartVersion": "version",
    "chartRepoUrl": "repo",
    "releaseNamespace": "namespace",
    "values": "valuesFile",
    "valuesLocal": "valuesInline",
}


class Role(Enum):
    # A file of objects, or another kustomization.
    INPUT = auto()
    # The settings of generators or transformers, in a file or written in place.
    PLUGIN = auto()
    FILE = auto()


# It is given each name, and gives the one to write in its place, or None to leave it out.
Visit = Callable[[Role, str], str | None]


class Remote(NamedTuple):
    pin: Pin
    path: str


def file_in(tree: Tree, folder: str) -> str | None:
    paths = (f"{folder}/{name}" if folder else name for name in kustomization.NAMES)
    return next(filter(tree.is_file, paths), None)


def settings_of(tree: Tree, folder: str) -> Settings:
    file = file_in(tree, folder)
    if file is None:
        raise RenderError(f"there is no kustomization in {clip(folder or 'its top')}")
    return _parsed(tree.text(file))


@lru_cache(8192)
def _parsed(text: str) -> Settings:
    written = settings_in(text, "a kustomization")
    return {_SPELLINGS.get(key.lower(), key): value for key, value in written.items()}


def only_lists(settings: Settings) -> bool:
    return all(key in _LISTING or not value for key, value in settings.items())


def overlaid(settings: Settings, more: Settings) -> Settings:
    """Change a kustomization as Argo CD and Flux do: a list grows, and a value is replaced."""
    merged = dict(settings)
    for key, value in more.items():
        old = settings.get(key)
        if value:
            merged[key] = old + value if isinstance(old, list) and type(value) is list else value
    return merged


def with_names(settings: Settings, visit: Visit) -> Settings:
    """Visit all that Kustomize would load for a kustomization or a plugin. Go ignores key case."""
    return {key: _visited(key.lower(), value, visit) for key, value in settings.items()}


def _visited(key: str, value: Any, visit: Visit) -> Any:
    def one(entry: Any, role: Role) -> Any:
        if isinstance(entry, dict):
            return with_names(entry, visit)
        if not isinstance(entry, str) or not entry or (role is Role.FILE and is_inline(entry)):
            return entry
        if key == "files" and "=" in entry:
            name, _, path = entry.partition("=")
            return f"{name}={visit(role, path)}"
        return visit(role, entry)

    role = _ROLES.get(key)
    if not role:
        return value
    if isinstance(value, list):
        return [new for new in (one(entry, role) for entry in value) if new is not None]
    return one(value, role)


_ROLES = {
    **dict.fromkeys(("resources", "bases", "components"), Role.INPUT),
    **dict.fromkeys(("generators", "transformers", "validators"), Role.PLUGIN),
    **dict.fromkeys(("patches", "patchesjson6902", "patchesstrategicmerge"), Role.FILE),
    **dict.fromkeys(("configmapgenerator", "secretgenerator", "files", "envs", "env"), Role.FILE),
    **dict.fromkeys(("crds", "configurations", "openapi", "replacements"), Role.FILE),
    **dict.fromkeys(("path", "paths", "targetfilepath"), Role.FILE),
}


def is_inline(entry: str) -> bool:
    return "\n" in entry or entry.startswith("{")


def plugins_in(text: str) -> list[Settings]:
    try:
        return [item.place.value for item in Text(text).objects]
    except yaml.YAMLError:
        raise RenderError("a generator or a transformer is not valid YAML") from None


def charts_in(settings: Settings) -> list[Cursor]:
    """Find the charts of a kustomization or a plugin, in the form that `helmCharts` has."""
    place = Cursor(settings)
    if place["kind"].text == "HelmChartInflationGenerator":
        return [place]
    old = (
        {_OLD_CHART_KEYS.get(key, key): value for key, value in entry.value.items()}
        for entry in place["helmChartInflationGenerator"]
        if isinstance(entry.value, dict)
    )
    entries = [*(entry.value for entry in place["helmCharts"]), *old]
    home = {"chartHome": place["helmGlobals.chartHome"].value}
    return [Cursor(home | entry) for entry in entries if isinstance(entry, dict)]


def chart_of(tree: Tree, folder: str, entry: Cursor) -> str | Pin:
    """Give the folder of an entry's chart if the tree has it, and else its pin."""
    name, version, url = (text_of(entry[key]) for key in ("name", "version", "repo"))
    home = join(folder, entry["chartHome"].text or "charts")
    path = join(home, f"{name}-{version}/{name}" if url and version else name)
    return path if tree.is_folder(path) or not url else Pin(Way.CHART, url, version, name)


def remote(tree: Tree, folder: str, name: str) -> Remote | None:
    """Read a name as a URL, in the forms that Kustomize takes, unless the tree has that path."""
    parts = _GIT.fullmatch(name)
    if not parts or ("://" not in name and tree.resolve(join(folder, name))[1]):
        return None
    host = parts["host"]
    path = parts["path"]
    query = parse_qs(parts["query"] or "")
    revision = (query.get("ref") or query.get("version") or [""])[0]
    marked = re.match(r"(.*?_git/[^/]+|.*?\.git(?=/|$)|.+?(?=//))/*(.*)", path)
    is_file = path.endswith((".yaml", ".yml", ".json")) or not _FORGES.match(name)
    if name.startswith("http") and is_file and not (marked or revision):
        return Remote(Pin(Way.DOWNLOAD, name), DOWNLOAD)
    if "://" not in host and "@" not in host:
        host = f"https://{host[:-1]}/"
    steps = path.split("/")
    top = len(steps) if host == "file://" else 2
    repository, inner = marked.groups() if marked else map("/".join, (steps[:top], steps[top:]))
    return Remote(Pin(Way.GIT, host + repository, revision), join("", inner))


def dumped(settings: Settings) -> bytes:
    return json.dumps(settings, ensure_ascii=False).encode(errors="replace")
