"""The recipes of a cluster's Applications and HelmReleases that may render a chart."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.gitops import listing
from kube_discovery_proxy.gitops.applications import AnyApplication, Application, Renderer
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.kube import objects
from kube_discovery_proxy.kube.lists import ApiError
from kube_discovery_proxy.kube.objects import Json, Ref
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.recipes import argo, flux
from kube_discovery_proxy.rendering.recipes.flux import Reference
from kube_discovery_proxy.rendering.recipes.recipe import Recipe, Unrenderable

_GROUPS = {"ConfigMap": "", "Secret": "", "HelmRelease": "helm.toolkit.fluxcd.io"}
_SOURCES = "source.toolkit.fluxcd.io"


class LiveChart(NamedTuple):
    item: AnyApplication
    recipe: Recipe
    # Whether it is a kustomization, most of which have no chart.
    is_kustomization: bool = False


async def read(inventory: Inventory) -> AsyncIterator[LiveChart]:
    charted = inventory.applications.charted
    namespaces = {item.settings_namespace for item in charted if isinstance(item, Application)}
    held = inventory.held
    plain = held.without_helm if held else await listing.without_helm(inventory.hub, namespaces)
    related = _Related(inventory)
    for item in charted:
        if not isinstance(item, Application):
            yield LiveChart(item, await related.recipe_of(item))
            continue
        try:
            for chart in of_application(item, may_inflate=item.settings_namespace not in plain):
                yield chart
        except RenderError as error:
            yield LiveChart(item, Unrenderable(str(error), None))


def of_application(item: Application, *, may_inflate: bool) -> list[LiveChart]:
    states = list(item.sources())
    written = [
        msgspec.to_builtins(state.source) | ({"plugin": {}} if state.type == "Plugin" else {})
        for state in states
    ]
    spec = msgspec.to_builtins(item.spec) | {"sources": written}
    own = item.metadata
    instance = (
        own.name if own.namespace == item.settings_namespace else f"{own.namespace}_{own.name}"
    )
    revisions = [state.revision for state in states]
    wanted = {Renderer.CHART, Renderer.KUSTOMIZE} if may_inflate else {Renderer.CHART}
    return [
        LiveChart(item, source, states[source.number].renderer is Renderer.KUSTOMIZE)
        for source in argo.sources(Cursor({"spec": spec}), instance, _is_never_here, revisions)
        if states[source.number].renderer in wanted
    ]


def _is_never_here(url: str, revision: str, paths: list[str]) -> bool:
    return False


class _Related:
    """The objects that HelmReleases name. Each is read once, and may be out of reach."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._known: dict[Reference, Json | None] = {}
        self._wanted: list[Reference] = []

    async def recipe_of(self, item: AnyApplication) -> Recipe:
        namespace = item.metadata.namespace
        whole = await self._get(Reference("HelmRelease", namespace, item.metadata.name))
        while True:
            recipe = flux.release(Cursor(whole), namespace, self._look_up, _is_never_here)
            if not self._wanted:
                return recipe
            while self._wanted:
                reference = self._wanted.pop()
                self._known[reference] = await self._get(reference)

    def _look_up(self, reference: Reference) -> Cursor:
        if reference not in self._known:
            self._wanted.append(reference)
        return Cursor(self._known.get(reference))

    async def _get(self, reference: Reference) -> Json | None:
        group = _GROUPS.get(reference.kind, _SOURCES)
        apis = (
            Api(group, version.name, name)
            for version in self._inventory.view.catalog.get(group, ())
            for name, resource in (version.resources or {}).items()
            if resource.kind == reference.kind
        )
        api = next(apis, None) if group else Api("", "v1", f"{reference.kind.lower()}s")
        with suppress(ApiError):
            if api and reference.name:
                ref = Ref(api, reference.namespace, reference.name)
                return await objects.get(self._inventory.upstream, ref)
        return None
