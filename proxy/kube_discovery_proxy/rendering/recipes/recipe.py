"""A recipe says how something is rendered. It is a value, so two commits can be compared by it."""

from dataclasses import dataclass
from typing import Protocol

from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.rendering import helm, kustomizations
from kube_discovery_proxy.rendering.documents import Document, Output
from kube_discovery_proxy.rendering.failures import NotFetchedError, RenderError
from kube_discovery_proxy.rendering.inputs import Inputs
from kube_discovery_proxy.rendering.renderer import Site


class Recipe(Protocol):
    def inputs(self, site: Site) -> Inputs:
        """Find what it is made of, with no fetch."""

    def render(self, site: Site, offer: Offer) -> Output: ...


@dataclass(frozen=True)
class LoneChart:
    """A chart that nothing is known to install."""

    path: str
    value_files: tuple[str, ...] = ()

    def inputs(self, site: Site) -> Inputs:
        return site.finder.chart(self.path)

    def render(self, site: Site, offer: Offer) -> Output:
        settings = helm.Settings(values=tuple(map(site.tree.read, self.value_files)))
        return site.renderer.chart(site.tree, self.path, settings, offer)


@dataclass(frozen=True)
class LoneKustomization:
    folder: str

    def inputs(self, site: Site) -> Inputs:
        return site.finder.kustomization(self.folder)

    def render(self, site: Site, offer: Offer) -> Output:
        settings = kustomizations.settings_of(site.tree, self.folder)
        return site.renderer.kustomization(site.tree, self.folder, settings, offer)


@dataclass(frozen=True)
class LoneFile:
    path: str

    def inputs(self, site: Site) -> Inputs:
        return site.finder.listed([self.path])

    def render(self, site: Site, offer: Offer) -> Output:
        return Output([Document(site.tree.text(self.path), site.tree, self.path)])


@dataclass(frozen=True)
class Several:
    """The sources of one Application."""

    parts: tuple[Recipe, ...]

    def inputs(self, site: Site) -> Inputs:
        found = Inputs()
        for part in self.parts:
            found.add(part.inputs(site))
        return found

    def render(self, site: Site, offer: Offer) -> Output:
        whole = Output()
        for part in self.parts:
            try:
                output = part.render(site, offer)
            except NotFetchedError as error:
                output = Output(not_fetched=[error.what])
            whole.take_in(output)
            whole.documents += output.documents
        return whole


@dataclass(frozen=True)
class Unrenderable:
    why: str
    # What it says, by which a change to it is seen.
    spec: object

    def inputs(self, site: Site) -> Inputs:
        return Inputs()

    def render(self, site: Site, offer: Offer) -> Output:
        raise RenderError(self.why)
