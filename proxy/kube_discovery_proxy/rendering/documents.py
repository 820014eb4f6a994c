"""What a render gives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.trees import Tree

# By this annotation Kustomize tells us where an object is from. It is not applied.
ORIGIN = "config.kubernetes.io/origin"
_IN_NO_NAMESPACE = ("CustomResourceDefinition", "Namespace", "Cluster", "StorageClass")


class Document(NamedTuple):
    """Some YAML, with the file or the template that it came from."""

    text: str
    tree: Tree
    file: str
    # The folder of the chart that has rendered it, if one has.
    chart: str | None = None
    # What a kustomization that only lists files would set.
    namespace: str = ""
    # Whether it is in a chart's `crds/`, which Helm neither upgrades nor deletes.
    is_in_crds: bool = False

    @property
    def template(self) -> str:
        return self.file.removeprefix(f"{self.chart}/")


class Identity(NamedTuple):
    """What stays the same of an object when its version changes."""

    group: str
    kind: str
    title: str


class Manifest(NamedTuple):
    kind: Kind
    namespace: str
    name: str
    value: Any
    document: Document

    @property
    def title(self) -> str:
        return object_name(self.namespace, self.name)

    @property
    def place(self) -> Cursor:
        return Cursor(self.value)

    @property
    def identity(self) -> Identity:
        api = lifecycle.BY_KIND.get(self.kind)
        group = lifecycle.TWINS.get(api, self.kind.group) if api else self.kind.group
        return Identity(group, self.kind.kind, self.title)


class Version(NamedTuple):
    """A chart or a remote base that has gone into a render."""

    name: str
    version: str


@dataclass
class Output:
    documents: list[Document] = field(default_factory=list)
    # Remote charts and bases that were not to be fetched.
    not_fetched: list[str] = field(default_factory=list)
    # Values and plugins that are not at hand, so that the real render may differ.
    lacking: list[str] = field(default_factory=list)
    versions: list[Version] = field(default_factory=list)
    # The text of each chart that has gone into it, and of its values.
    texts: list[str] = field(default_factory=list)

    def take_in(self, part: "Output") -> None:
        """Take over all that is known of a part, but for its documents."""
        self.not_fetched += part.not_fetched
        self.lacking += part.lacking
        self.versions += part.versions
        self.texts += part.texts

    @property
    def text(self) -> str:
        return "\n".join(self.texts)


def parsed(text: str, *, whole: bool = True) -> list[tuple[Kind, str, Any]]:
    """Give the kind, the title and the value of each object in a text."""
    try:
        items = [item for item in Text(text).each_object(whole=whole) if not item.ignored]
    except yaml.YAMLError:
        raise RenderError("it makes no valid YAML", text) from None
    for item in items:
        annotations = item.place["metadata.annotations"].value
        if isinstance(annotations, dict) and annotations.pop(ORIGIN, None) and not annotations:
            del item.place.value["metadata"]["annotations"]
    return [(item.kind, item.title, item.place.value) for item in items]


def manifests(document: Document, items: Iterable[tuple[Kind, str, Any]]) -> Iterator[Manifest]:
    for kind, title, value in items:
        namespace, _, name = title.rpartition("/")
        if document.namespace and not kind.kind.startswith(_IN_NO_NAMESPACE):
            namespace = document.namespace
        yield Manifest(kind, namespace, name, value, document)


def settings_in(text: str, what: str) -> dict[str, Any]:
    """Read a file of settings, as Go's programs do."""
    try:
        roots = Text(text).roots
    except yaml.YAMLError:
        raise RenderError(f"{what} is not valid YAML", text) from None
    value: Any = next((root.value for root in roots if root.value), {})
    if not isinstance(value, dict):
        raise RenderError(f"{what} holds no keys and values", text)
    return value


def text_of(place: Cursor) -> str:
    """Read a name or a version, which people also write as a number."""
    return str(place.value) if isinstance(place.value, str | int | float) else ""


def texts_of(place: Cursor) -> list[str]:
    return [entry.text for entry in place if entry.text]


def merge_patch(value: Any, patch: Any) -> Any:
    """Apply a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    old = value if isinstance(value, dict) else {}
    merged = old | {key: merge_patch(old.get(key), part) for key, part in patch.items()}
    return {key: part for key, part in merged.items() if patch.get(key, True) is not None}
