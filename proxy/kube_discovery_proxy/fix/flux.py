"""Which files Flux applies and prunes. All paths are resolved ones."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from kube_discovery_proxy.fix.kustomizations import Kustomizations
from kube_discovery_proxy.manifests.objects import Object, Text
from kube_discovery_proxy.manifests.walk import files_in

GROUP = "kustomize.toolkit.fluxcd.io"


class FluxScope:
    """The files that Flux prunes. It reads the work trees only once it is asked."""

    def __init__(self, trees: list[Path], kustomizations: Kustomizations) -> None:
        self._trees = trees
        self._kustomizations = kustomizations

    def prunes(self, file: Path, item: Object) -> bool:
        """Tell whether Flux prunes an object, by Flux's label on it or else by its file's path."""
        if item.place["metadata.labels"].child(f"{GROUP}/name"):
            return True
        return not self._places.isdisjoint((file, *file.parents))

    @cached_property
    def _places(self) -> set[Path]:
        folders = {folder for applying in self._applying() for folder in self._folders(*applying)}
        built = (path for folder in folders for path in self._kustomizations.under(folder))
        return folders | {file for path in built for file in self._kustomizations.scope(path)}

    def _applying(self) -> Iterator[tuple[Path, str]]:
        """Find the file and the path of each of Flux's Kustomizations that may prune."""
        for file in files_in(self._trees, lambda name: name.endswith((".yaml", ".yml", ".json"))):
            try:
                may_hold = file.is_file() and GROUP in Text.of(file.read_bytes()).text
            except OSError:
                continue
            for item in self._kustomizations.text(file).objects if may_hold else ():
                if item.kind.group == GROUP and item.place["spec.prune"].value is not False:
                    yield file, item.place["spec.path"].text

    def _folders(self, file: Path, path: str) -> list[Path]:
        """Resolve a path from its repository's root. One that leads nowhere may mean any file."""
        roots = [folder for folder in file.parents if any(map(folder.is_relative_to, self._trees))]
        found = [(root / path.lstrip("/")).resolve() for root in roots]
        return [folder for folder in found if folder.is_dir()] or self._trees
