"""A work tree's kustomizations, and the files that each builds. All paths are resolved ones."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path

import yaml

from kube_discovery_proxy.manifests import kustomization, pointers
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.manifests.walk import files_in


class Kustomizations:
    def __init__(self, read: Callable[[Path], bytes]) -> None:
        # The files that hold patches, and so no object.
        self.patch_files: set[Path] = set()
        self.text = lru_cache(8)(self._parse)
        self._read = read
        self._by_folder: dict[Path, Path] = {}
        self._inputs: dict[Path, list[Path]] = {}
        self._includers: defaultdict[Path, set[Path]] = defaultdict(set)

    def __contains__(self, path: Path) -> bool:
        return self._by_folder.get(path.parent) == path

    def read(self, paths: Iterable[Path]) -> None:
        self._by_folder = {path.parent: path for path in paths if path.name in kustomization.NAMES}
        for folder, path in self._by_folder.items():
            settings = self.settings(path)
            names = kustomization.inputs(settings)
            self._inputs[folder] = [(folder / name).resolve() for name in names]
            for each in self._inputs[folder]:
                self._includers[each].add(folder)
            files = (patch.file for patch in pointers.patches_in(settings) if patch.file)
            self.patch_files |= {(folder / name).resolve() for name in files}

    def settings(self, path: Path) -> Cursor:
        roots = self.text(path).roots
        return Cursor(roots[0].value if roots else None)

    def naming(self, file: Path) -> list[Path]:
        """Give the kustomizations that take this file directly."""
        return [self._by_folder[folder] for folder in self._includers[file]]

    def built_from(self, folder: Path) -> list[Path]:
        """List the files that Flux or Argo CD build from a folder, kustomization or not."""
        if folder in self._by_folder:
            return self.scope(self._by_folder[folder])
        files = list(files_in([folder], lambda name: name.endswith((".yaml", ".yml", ".json"))))
        inner = (path for file in files if file in self for path in self.scope(file))
        return sorted({*files, *inner})

    def scope(self, path: Path) -> list[Path]:
        """Find the files whose objects it can patch. Those of a component are its includers'."""
        is_component = self.settings(path)["kind"].text == "Component"
        seen = set()
        stack = list(self._includers[path.parent]) if is_component else [path.parent]
        while stack:
            each = stack.pop()
            if each not in seen:
                seen.add(each)
                stack += self._inputs.get(each, ())
        return sorted(seen - self._inputs.keys())

    def _parse(self, path: Path) -> Text:
        """Parse a file, or take it as empty. The scan reports it, and Kustomize fails on it."""
        try:
            return or_empty(Text.of(self._read(path)))
        except (OSError, yaml.YAMLError):
            return Text("")


def or_empty(text: Text) -> Text:
    try:
        return text if text.roots else Text("")
    except yaml.YAMLError:
        return Text("")
