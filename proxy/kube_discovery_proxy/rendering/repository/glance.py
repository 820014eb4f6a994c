"""Telling at a glance that some files can bear on no release. Most changes end here."""

import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.gitops import cluster_secret
from kube_discovery_proxy.rendering.documents import Document, Manifest
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.inputs import MANIFESTS
from kube_discovery_proxy.rendering.repository.index import Index, manifests_in
from kube_discovery_proxy.rendering.trees import Entry

# A text by which any file, or any field of an object, may come to matter.
_TAKES_ANYTHING = re.compile(r"plugin\W*:|replacements\W*:|vars\W*:|ReplacementTransformer")
_MATTER = ("CustomResourceDefinition", "Namespace", "PersistentVolumeClaim")


class Glance:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._charts = tuple(f"{folder}/".lstrip("/") for folder in index.charts)

    def is_inert(self, paths: Iterable[str]) -> bool:
        return all(map(self._is_inert, paths))

    def _is_inert(self, path: str) -> bool:
        entry = self._index.tree.entry(path)
        if entry is None:
            return True
        if entry is not Entry.FILE or path.startswith(self._charts) or path.endswith(".jsonnet"):
            return False
        if not path.endswith((*MANIFESTS, "Kustomization")):
            return (
                posixpath.basename(path) not in self._settings and "plugin:" not in self._settings
            )
        with suppress(RenderError):
            items = manifests_in(Document(self._index.tree.text(path), self._index.tree, path))
            return bool(items) and all(map(self._is_ordinary, items)) and not self._takes_anything
        return False

    def _is_ordinary(self, item: Manifest) -> bool:
        if item.kind not in lifecycle.STABLE or item.kind.kind in _MATTER:
            return False
        if item.kind.kind not in ("ConfigMap", "Secret"):
            return True
        is_cluster = bool(item.place["metadata.labels"].child(cluster_secret.LABEL))
        return not is_cluster and item.name not in self._with_values

    @cached_property
    def _texts(self) -> list[str]:
        index = self._index
        own = (path for path in index.paths if path.endswith((*MANIFESTS, "Kustomization", ".tpl")))
        return list(map(index.tree.text, own))

    @cached_property
    def _settings(self) -> str:
        return "\n".join(self._texts)

    @cached_property
    def _with_values(self) -> str:
        return "\n".join(
            text for text in self._texts if "valuesFrom" in text or "substituteFrom" in text
        )

    @cached_property
    def _takes_anything(self) -> bool:
        return bool(_TAKES_ANYTHING.search(self._settings))
