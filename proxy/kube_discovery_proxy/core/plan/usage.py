"""The uses of APIs that were found, wherever they were found, and what could not be read."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from kube_discovery_proxy.core.api import Kind
from kube_discovery_proxy.core.coverage import Coverage
from kube_discovery_proxy.core.gitops.applications import (
    NO_INVENTORY,
    AnyApplication,
    Application,
    HelmRelease,
    Object,
    Renderer,
    SourceState,
)
from kube_discovery_proxy.core.gitops.dependents import Dependents, Needs
from kube_discovery_proxy.core.gitops.destination import ClusterNames, Destination
from kube_discovery_proxy.core.plan.callers import RequestCount
from kube_discovery_proxy.core.plan.charts import ChartReading
from kube_discovery_proxy.core.plan.crds import Crd, StaleOwners
from kube_discovery_proxy.core.plan.invocation import Invocation


class Origin(StrEnum):
    APPLICATION = "application"
    RELEASE = "release"
    FILE = "file"
    # In a file too, where one object names or patches another.
    REFERENCE = "reference"


class Occurrence(NamedTuple):
    """One use of an API."""

    kind: Kind
    # As namespace/name.
    object: str
    # The application, the Helm release or the file.
    source: str
    origin: Origin = Origin.APPLICATION
    line: int = 0
    # Why a chart renders it, if that is not plain.
    note: str = ""


class Revision(NamedTuple):
    number: int
    kinds: frozenset[Kind]
    # Whether the next upgrade starts from it. The others matter only to a rollback.
    is_current: bool


class Charted(NamedTuple):
    title: str
    # Empty for a Flux HelmRelease.
    sources: list[SourceState]
    settings_namespace: str


@dataclass
class Usage:
    """It holds object names only for the kinds that `detailed` picks."""

    url: str
    detailed: Callable[[Kind], bool] = lambda kind: False
    invocation: Invocation = field(default_factory=Invocation)
    applications: int = 0
    # Every kind in use, with one source that uses it.
    kinds: dict[Kind, str] = field(default_factory=dict)
    objects: defaultdict[Kind, dict[str, list[str]]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    # Applications for another cluster, and those whose destination is only a name.
    remote: int = 0
    named: int = 0
    # Sentences about what could not be read, as 0.1.0 had them. `coverage` has them as values.
    gaps: list[str] = field(default_factory=list)
    # False if some applications could not be read in any namespace that was tried.
    complete: bool = True
    # The cluster that is judged, if it is not the one at `url` that holds the applications.
    names: ClusterNames | None = None
    # The same record of the applications that a sidecar keeps.
    dependents: Dependents = field(default_factory=Dependents)
    # As `objects`, for the stored manifests of Helm releases.
    releases: defaultdict[Kind, dict[str, list[str]]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    coverage: Coverage = field(default_factory=Coverage)
    # The namespace and name of each Helm release that was read.
    release_names: set[tuple[str, str]] = field(default_factory=set)
    # The same for each HelmRelease that has no inventory, so that its release must stand in.
    stand_ins: dict[str, tuple[str, str]] = field(default_factory=dict)
    # The HelmRelease that owns each such release, if it is not suspended.
    reconciled: dict[tuple[str, str], str] = field(default_factory=dict)
    # Every group that an application or a Helm release names.
    groups: set[str] = field(default_factory=set)
    crds: list[Crd] = field(default_factory=list)
    stale_owners: list[StaleOwners] = field(default_factory=list)
    # By the namespace and name of each Helm release: its revisions that have a detailed kind.
    revisions: dict[tuple[str, str], list[Revision]] = field(default_factory=dict)
    # For each release: whether it is stored in secrets, in configmaps, or in both.
    drivers: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    request_counts: list[RequestCount] = field(default_factory=list)
    # If it is a list, it gathers the applications that may render a chart.
    charted: list[Charted] | None = None
    # The namespaces whose argocd-cm shows that Kustomize renders no chart.
    without_helm: frozenset[str] = frozenset()
    # None unless charts were read.
    charts: ChartReading | None = None

    @property
    def cluster(self) -> ClusterNames:
        return self.names or ClusterNames.local(self.url)

    def add(self, page: Collection[AnyApplication]) -> None:
        for item in page:
            destination = item.destination
            if not isinstance(item, Application) and item.is_local(self.url):
                destination = Destination(self.url)  # Flux's are read there, even with a hub
            self.dependents.put(item, destination)
            ours = self.cluster.holds(destination)
            self.applications += ours is True and not item.error
            self.remote += ours is False
            self.named += ours is None
            if ours is False:
                continue
            title = item.title
            if isinstance(item, HelmRelease) and item.error == NO_INVENTORY:
                self.stand_ins[title] = item.release
            if isinstance(item, HelmRelease) and not item.spec.suspend:
                self.reconciled[item.release] = title
            if self.charted is not None and item.renderer is not Renderer.PLAIN:
                sources = list(item.sources()) if isinstance(item, Application) else []
                self.charted.append(Charted(title, sources, item.settings_namespace))
            for kind, namespace, name in dict.fromkeys(_manifests(item)):
                self.kinds.setdefault(kind, title)
                self.groups.add(kind.group)
                if ours and self.detailed(kind):
                    self.record(Occurrence(kind, object_name(namespace, name), title))

    def record(self, use: Occurrence) -> None:
        self.groups.add(use.kind.group)
        places = self.releases if use.origin is Origin.RELEASE else self.objects
        places[use.kind].setdefault(use.source, []).append(use.object)

    def may_render_chart(self, renderer: Renderer, settings_namespace: str) -> bool:
        if renderer is Renderer.KUSTOMIZE:
            return settings_namespace not in self.without_helm
        return renderer is Renderer.CHART

    def needs(self) -> Needs:
        return self.dependents.needs(self.cluster)

    def versions(self) -> dict[tuple[str, str], str]:
        return self.needs().versions()


def object_name(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def _manifests(item: AnyApplication) -> Iterator[Object]:
    """The status, and from the last sync what the status lacks, such as a hook."""
    """In error, Argo CD lists live objects. Flux's inventory is always what it last applied."""
    return chain(
        () if item.error and isinstance(item, Application) else item.objects(), item.last_synced()
    )
