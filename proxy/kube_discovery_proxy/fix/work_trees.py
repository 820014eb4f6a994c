"""The work trees that hold the files, and what they deploy. All paths are resolved ones."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.manifests.objects import Object
from kube_discovery_proxy.rendering.renderer import Renderer
from kube_discovery_proxy.rendering.repository.deployments import Deployment, Installer
from kube_discovery_proxy.rendering.repository.index import Index, remotes_of
from kube_discovery_proxy.rendering.repository.survey import Survey
from kube_discovery_proxy.rendering.trees import Edited, Folder, Tree

_BY_FLUX = "kustomize.toolkit.fluxcd.io/name"
_BY_ARGO_CD = "argocd.argoproj.io/tracking-id"


class WorkTrees:
    """Each is read only once it is asked about."""

    def __init__(self, tops: list[Path], renderer: Renderer, offer: Offer) -> None:
        self.tops = tops
        self.survey = cache(lambda top: self._survey(top, Folder(top)))
        self._renderer = renderer.exact
        self._offer = offer

    def edited(self, top: Path, files: dict[str, bytes]) -> Survey:
        return self._survey(top, Edited(self.survey(top).site.tree, files))

    def who_may_delete(self, file: Path, item: Object) -> str | None:
        """Name who would delete an object that changes its group. It is "" if nothing tells."""
        metadata = item.place["metadata"]
        holders = [d for d in self._holders(file) if d.installer is not Installer.UNKNOWN]
        by_flux = any(d.installer is Installer.FLUX and d.prunes for d in holders)
        if by_flux or metadata["labels"].child(_BY_FLUX):
            return "Flux"
        return None if holders or metadata["annotations"].child(_BY_ARGO_CD) else ""

    def _holders(self, file: Path) -> Iterator[Deployment]:
        for top in filter(file.is_relative_to, self.tops):
            yield from self.survey(top).holding([str(file.relative_to(top))])

    def _survey(self, top: Path, tree: Tree) -> Survey:
        return Survey(self._renderer, Index(tree, remotes_of(top)), self._offer)
