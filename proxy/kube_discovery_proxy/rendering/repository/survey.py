"""Finding all deployments of a tree, from the topmost down."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.gitops import cluster_secret
from kube_discovery_proxy.gitops.destination import LOCAL_NAME, LOCAL_SERVER
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.rendering import kustomizations
from kube_discovery_proxy.rendering.charts import CHART_FILE
from kube_discovery_proxy.rendering.documents import Manifest, Output
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.inputs import MANIFESTS, Inputs
from kube_discovery_proxy.rendering.recipes import argo, flux
from kube_discovery_proxy.rendering.recipes.application_sets import ANY_CLUSTER, Generating
from kube_discovery_proxy.rendering.recipes.flux import FluxBuild, Lookup, Reference
from kube_discovery_proxy.rendering.recipes.recipe import (
    LoneChart,
    LoneFile,
    LoneKustomization,
    Recipe,
    Several,
    Unrenderable,
)
from kube_discovery_proxy.rendering.renderer import Renderer, Site
from kube_discovery_proxy.rendering.repository.deployments import Cluster, Deployment, Installer
from kube_discovery_proxy.rendering.repository.index import Index, manifests_in
from kube_discovery_proxy.rendering.trees import join

# Of applications within applications.
MAX_LEVELS = 12

# A text that may hold an Application, an ApplicationSet or a Kustomization of Flux's.
_DECLARES = re.compile(r"kustomize\.toolkit\.fluxcd\.io/v|argoproj\.io/v1alpha1")
_RELEASES = re.compile(r"helm\.toolkit\.fluxcd\.io/v")
_CLUSTER_SECRET = re.compile(re.escape(cluster_secret.LABEL))


class Rendered(NamedTuple):
    output: Output
    # After an error, they are its files as they are written.
    manifests: list[Manifest]
    error: RenderError | None = None


class Survey:
    """The deployments of a tree. Only those are rendered that may declare others.

    Nothing is fetched, but for the generators of the ApplicationSets in the files `fetches_for`.
    """

    def __init__(
        self, renderer: Renderer, index: Index, offer: Offer, fetches_for: Container[str] = ()
    ) -> None:
        self.site = Site(renderer.offline, index.tree)
        self.fetching_site = Site(renderer, index.tree)
        self._fetches_for = fetches_for
        self.index = index
        self.inputs = cache(self._find_inputs)
        self.releases_of = cache(self._find_releases)
        self._offer = offer
        self._running: dict[tuple[Deployment, bool], Future[Output | RenderError]] = {}
        self._rendered: dict[tuple[Deployment, bool], Rendered] = {}
        self._built = cache(self._find_built)
        self._written = cache(self._find_written)

    @cached_property
    def declared(self) -> list[Deployment]:
        """Those that stand in the files, with no patch applied to them. Nothing is built."""
        files = [path for path in self.index.manifests if path in self._declaring]
        return [
            deployment
            for path in files
            for deployment in self._declared_among(list(self.index.objects([path])), None)
        ]

    @cached_property
    def deployments(self) -> list[Deployment]:
        """All but the HelmReleases, which `releases_of` gives."""
        own = [d for d in self.declared if d.file in self.inputs(d).files]
        tops = [d for d in self._lone(self.declared) if self._may_declare(d)]
        found = self._descended([*own, *tops])
        return found + self._descended(self._lone(found))

    def holding(self, paths: Iterable[str]) -> list[Deployment]:
        """Find the deployments that take any of these files."""
        return list(dict.fromkeys(d for path in paths for d in self._by_file.get(path, ())))

    @cached_property
    def with_releases(self) -> list[Deployment]:
        """The deployments that may have a HelmRelease among their objects."""
        return self.mentioning(_RELEASES)

    def mentioning(self, pattern: re.Pattern[str]) -> list[Deployment]:
        """Find the deployments that take a manifest or a template in which this is found."""
        return self.holding(self.index.holding(pattern, self._texts))

    def start(self, deployments: Iterable[Deployment], *, fetches: bool = False) -> None:
        """Begin to render these side by side. `rendered` then waits for each."""
        site = self.fetching_site if fetches else self.site
        for deployment in deployments:
            if (deployment, fetches) not in self._running:
                future = site.renderer.pool.submit(self._run, deployment, site)
                self._running[deployment, fetches] = future

    def rendered(self, deployment: Deployment, *, fetches: bool = False) -> Rendered:
        if (deployment, fetches) not in self._rendered:
            self.start([deployment], fetches=fetches)
            result = self._running[deployment, fetches].result()
            self._rendered[deployment, fetches] = self._parsed(deployment, result)
        return self._rendered[deployment, fetches]

    def _run(self, deployment: Deployment, site: Site) -> Output | RenderError:
        try:
            return deployment.recipe.render(site, self._offer)
        except RenderError as error:
            return error

    def _parsed(self, deployment: Deployment, result: Output | RenderError) -> Rendered:
        try:
            if isinstance(result, RenderError):
                raise result
            return Rendered(result, [item for d in result.documents for item in manifests_in(d)])
        except RenderError as error:
            written = self.index.objects(sorted(self.inputs(deployment).objects))
            return Rendered(Output(), list(written), error)

    def _find_inputs(self, deployment: Deployment) -> Inputs:
        return deployment.recipe.inputs(self.site)

    @cached_property
    def _texts(self) -> list[str]:
        """The manifests and the templates."""
        return [path for path in self.index.paths if path.endswith((*MANIFESTS, ".tpl"))]

    @cached_property
    def _declaring(self) -> set[str]:
        return set(self.index.holding(_DECLARES, self._texts))

    @cached_property
    def _by_file(self) -> dict[str, list[Deployment]]:
        found = defaultdict[str, list[Deployment]](list)
        for deployment in self.deployments:
            for path in self.inputs(deployment).files:
                found[path].append(deployment)
        return found

    def _may_declare(self, deployment: Deployment) -> bool:
        return not self._declaring.isdisjoint(self.inputs(deployment).files)

    def _lone(self, others: Sequence[Deployment]) -> list[Deployment]:
        """Find the kustomizations, charts and files that neither these nor one another take."""
        taken = {path for other in others for path in self.inputs(other).files}
        tops = [
            Deployment(
                LoneKustomization(posixpath.dirname(path)), posixpath.dirname(path) or ".", path
            )
            for path in self.index.kustomizations
            if path not in taken
        ]
        tops += (
            Deployment(LoneChart(folder), folder or ".", join(folder, CHART_FILE))
            for folder in self.index.charts
            if join(folder, CHART_FILE) not in taken
        )
        taken |= {path for top in tops for path in self.inputs(top).files - {top.file}}
        taken_alone = [top for top in tops if top.file not in taken and not self._is_part(top)]
        taken |= {top.file for top in tops}
        files = (path for path in self.index.manifests if path not in taken)
        return [*taken_alone, *(Deployment(LoneFile(path), path, path) for path in files)]

    def _is_part(self, top: Deployment) -> bool:
        with suppress(RenderError):
            if isinstance(top.recipe, LoneKustomization):
                settings = kustomizations.settings_of(self.site.tree, top.recipe.folder)
                return settings.get("kind") == "Component"
        return False

    def _descended(self, level: list[Deployment]) -> list[Deployment]:
        """Give these deployments, and those that they declare at any depth, each once."""
        found = []
        seen = defaultdict[tuple[str, str, Cluster], list[Recipe]](list)
        for _ in range(MAX_LEVELS):
            parents = []
            for deployment in level:
                same = seen[deployment.title, deployment.file, deployment.cluster]
                if deployment.recipe not in same:
                    same.append(deployment.recipe)
                    found.append(deployment)
                    parents += [deployment] if self._may_declare(deployment) else []
            self.start(parents)
            level = [
                child
                for parent in parents
                for child in self._declared_among(self.rendered(parent).manifests, parent)
                if child.title not in parent.line
            ]
        return found

    def _declared_among(
        self, items: list[Manifest], parent: Deployment | None
    ) -> Iterator[Deployment]:
        siblings = _by_name(items)
        for item in items:
            new = self._start(item, parent)
            if item.kind.group_kind == ("argoproj.io", "Application"):
                yield self._application(new, item.place)
            elif item.kind.group_kind == ("argoproj.io", "ApplicationSet"):
                yield from self._generated(new, item)
            elif item.kind.group_kind == ("kustomize.toolkit.fluxcd.io", "Kustomization"):
                lookup = _first(partial(_among, siblings), partial(self._nearest, new.file))
                yield self._flux_build(new, item, lookup)

    def _start(self, item: Manifest, parent: Deployment | None) -> Deployment:
        """Begin a deployment with what all kinds have in common."""
        is_here = item.document.tree is self.site.tree or not parent
        file = item.document.file if is_here or not parent else parent.file
        cluster = parent.home if parent else Cluster.of_file(file)
        if secret := item.place["spec.kubeConfig"].value:
            cluster = Cluster(server=f"by {secret}")
        title = f"{item.kind.kind} {item.title}"
        return Deployment(Several(()), title, file, cluster=cluster, parent=parent)

    def _application(self, start: Deployment, item: Cursor) -> Deployment:
        # Only a file that is named for it shows that its namespace is not Argo CD's own.
        instance = start.title.rpartition(" ")[2].replace("/", "_")
        if f".argocd-source-{instance}.yaml" not in self.index.file_names:
            instance = start.name
        try:
            recipe: Recipe = Several((*argo.sources(item, instance, self.index.is_here),))
        except RenderError as error:
            recipe = Unrenderable(str(error), item["spec"].value)
        return replace(
            start,
            recipe=recipe,
            installer=Installer.ARGO_CD,
            cluster=self._destination(item["spec.destination"], start.cluster),
            prunes=bool(item["spec.syncPolicy.automated.prune"].value),
            project=item["spec.project"].text,
        )

    def _generated(self, start: Deployment, item: Manifest) -> list[Deployment]:
        spec = item.place["spec"]
        site = self.fetching_site if start.file in self._fetches_for else self.site
        generating = Generating(site, spec, self.index.is_here, lambda: self._cluster_secrets)
        try:
            made = list(map(Cursor, generating.applications()))
        except RenderError as error:
            sources = [spec["template.spec"][key].value for key in ("source", "sources")]
            recipe = Unrenderable(str(error), [spec["generators"].value, sources])
            return [replace(start, recipe=recipe, installer=Installer.ARGO_CD, cluster=Cluster())]
        prefix = f"Application {item.namespace}/" if item.namespace else "Application "
        return [
            self._application(replace(start, title=prefix + each["metadata.name"].text), each)
            for each in made
        ]

    def _destination(self, given: Cursor, hub: Cluster) -> Cluster:
        server = given["server"].text.rstrip("/")
        name = given["name"].text
        if ANY_CLUSTER in (server, name) or "{{" in server + name:
            return Cluster()
        known = map(flux.data_of, self._cluster_secrets if name else ())
        server = next(
            (data.get("server", "") for data in known if data.get("name") == name), server
        )
        if server == LOCAL_SERVER or name == LOCAL_NAME:
            return Cluster(hub.folder, LOCAL_SERVER)
        return Cluster(server=server, name=name)

    @cached_property
    def _cluster_secrets(self) -> list[Cursor]:
        items = self.index.objects(self.index.holding(_CLUSTER_SECRET, self.index.manifests))
        return [
            item.place
            for item in items
            if item.place["metadata.labels"].child(cluster_secret.LABEL).text == "cluster"
            and flux.data_of(item.place).get("server")
        ]

    def _flux_build(self, start: Deployment, item: Manifest, lookup: Lookup) -> Deployment:
        recipe = flux.build(item.place, item.namespace, lookup, self.index.is_here)
        cluster = start.cluster
        if isinstance(recipe, FluxBuild):
            if item.name == "flux-system" and cluster == Cluster():
                cluster = Cluster(recipe.path)
            recipe = self._with_used_variables(recipe)
        prunes = item.place["spec.prune"].value is not False
        return replace(
            start, recipe=recipe, installer=Installer.FLUX, cluster=cluster, prunes=prunes
        )

    def _with_used_variables(self, recipe: FluxBuild) -> FluxBuild:
        """Drop the variables that it does not use, so that a change to them is none to it."""
        if not recipe.variables:
            return recipe
        inputs = recipe.inputs(self.site)
        if inputs.pins:
            return recipe
        texts = [str(recipe.overlay), *map(self.site.tree.text, inputs.files)]
        used = {match[1] for text in texts for match in flux.VARIABLE.finditer(text)}
        return replace(recipe, variables={k: v for k, v in recipe.variables.items() if k in used})

    def _find_releases(self, parent: Deployment) -> list[Deployment]:
        items = self.rendered(parent).manifests
        siblings = _by_name(items)
        found = []
        for item in items:
            if item.kind.group_kind == ("helm.toolkit.fluxcd.io", "HelmRelease"):
                start = self._start(item, parent)
                lookup = _first(partial(_among, siblings), partial(self._built, parent.home))
                recipe = flux.release(item.place, item.namespace, lookup, self.index.is_here)
                found.append(replace(start, recipe=recipe, installer=Installer.HELM, prunes=True))
        return found

    def _find_built(self, cluster: Cluster, reference: Reference) -> Cursor:
        """Find an object as another deployment of the same cluster renders it."""
        files = {item.document.file for item in self._written(reference)}
        files |= set(self.index.naming(reference.name)).intersection(self.index.kustomizations)
        holders = (d for d in self.holding(sorted(files)) if d.home.may_be(cluster))
        for holder in sorted(holders, key=lambda holder: holder.home != cluster):
            if found := _among(_by_name(self.rendered(holder).manifests), reference):
                return found
        return self._nearest("", reference)

    def _nearest(self, file: str, reference: Reference) -> Cursor:
        """Find an object as it is written. Of several, take the one whose path is most alike."""

        def likeness(item: Manifest) -> int:
            return len(set(file.split("/")) & set(item.document.file.split("/")))

        best = max(self._written(reference), key=likeness, default=None)
        return best.place if best else Cursor(None)

    def _find_written(self, reference: Reference) -> list[Manifest]:
        defines = re.compile(
            rf"""(?m)(^|[{{,] *|^ *")kind["']?: *["']?{re.escape(reference.kind)}\b"""
        )
        items = self.index.objects(self.index.holding(defines, self.index.naming(reference.name)))
        return [item for item in items if _is(item, reference)]


def _by_name(items: Iterable[Manifest]) -> dict[str, list[Manifest]]:
    found = defaultdict[str, list[Manifest]](list)
    for item in items:
        found[item.name].append(item)
    return found


def _is(item: Manifest, reference: Reference) -> bool:
    is_there = not (item.namespace and reference.namespace) or item.namespace == reference.namespace
    return (item.kind.kind, item.name) == (reference.kind, reference.name) and is_there


def _among(by_name: dict[str, list[Manifest]], reference: Reference) -> Cursor:
    items = by_name.get(reference.name, ())
    return next((item.place for item in items if _is(item, reference)), Cursor(None))


def _first(one: Lookup, other: Lookup) -> Lookup:
    return lambda reference: one(reference) or other(reference)
