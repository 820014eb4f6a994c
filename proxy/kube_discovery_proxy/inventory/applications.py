"""What one reading of a cluster's GitOps applications has shown."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from msgspec.structs import replace

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import GroupKind, Kind
from kube_discovery_proxy.findings.finding import Place
from kube_discovery_proxy.findings.remedies import Holder
from kube_discovery_proxy.gitops.applications import (
    NO_INVENTORY,
    AnyApplication,
    Application,
    HelmRelease,
    ObjectName,
    Renderer,
)
from kube_discovery_proxy.gitops.dependents import Dependents, Needs
from kube_discovery_proxy.gitops.destination import ClusterNames, Destination
from kube_discovery_proxy.inventory.helm_releases import ReleaseName
from kube_discovery_proxy.inventory.holders import Holders
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.text import clip, without_passwords

_FOUND_BY_THEMSELVES = ("apiextensions.k8s.io", "admissionregistration.k8s.io")


@dataclass(frozen=True)
class Applications:
    # What Argo CD may call the cluster that is judged.
    cluster: ClusterNames
    # Object names are held only for the kinds that this picks.
    is_detailed: Callable[[Kind], bool]
    # False if some could not be read in any namespace that was tried.
    is_complete: bool
    read: int
    # How many are for another cluster, and how many have a destination that is only a name.
    remote: int
    named: int
    # The names of Argo CD's Applications that are for this cluster, or may be.
    names: Set[str]
    # The project of each of those, by its title.
    projects: Mapping[str, str]
    # Who applies each object that a check may find by itself: all but the usual built-in ones.
    owners: Mapping[tuple[GroupKind, str], Place]
    # Every kind in use, with one application that uses it.
    kinds: Mapping[Kind, str]
    places: Mapping[Kind, Sequence[Place]]
    # Those that may render a chart, if they were asked for.
    charted: Sequence[AnyApplication]
    # The same record of them that a sidecar keeps.
    dependents: Dependents
    # For each HelmRelease with no inventory: the Helm release that must stand in for it.
    stand_ins: Mapping[str, ReleaseName]
    # The HelmRelease that owns each Helm release, if it is not suspended.
    reconciled: Mapping[ReleaseName, str]
    # The applications that have each CRD, by its name.
    holders: Mapping[str, Sequence[Holder]]
    # The applications whose last sync could not apply each CRD, by its name.
    failed_crds: Mapping[str, Sequence[Place]]

    @cached_property
    def needs(self) -> Needs:
        return self.dependents.needs(self.cluster)

    def holders_of(self, crd: str) -> Sequence[Holder]:
        return self.holders.get(crd, ())


class Gathering:
    """It takes applications a page at a time, and keeps of each only what a check may want."""

    def __init__(
        self, cluster: ClusterNames, is_detailed: Callable[[Kind], bool], *, keeps_charted: bool
    ) -> None:
        self.read = 0
        self._cluster = cluster
        self._is_detailed = is_detailed
        self._keeps_charted = keeps_charted
        self._remote = 0
        self._named = 0
        self._names: set[str] = set()
        self._projects: dict[str, str] = {}
        self._owners: dict[tuple[GroupKind, str], Place] = {}
        self._kinds: dict[Kind, str] = {}
        self._places: defaultdict[Kind, list[Place]] = defaultdict(list)
        self._charted: list[AnyApplication] = []
        self._dependents = Dependents()
        self._stand_ins: dict[str, ReleaseName] = {}
        self._reconciled: dict[ReleaseName, str] = {}
        self._holders = Holders()
        self._failed_crds: defaultdict[str, list[Place]] = defaultdict(list)

    def add(self, item: AnyApplication) -> None:
        destination = item.destination
        if not isinstance(item, Application) and item.is_local(""):
            destination = Destination(self._cluster.servers[0])  # even with a hub
        self._dependents.put(item, destination)
        self._holders.add_children(item)
        is_ours = self._cluster.holds(destination)
        if is_ours is False:
            self._remote += 1
            return
        if is_ours is None:
            self._named += 1
        elif not item.error:
            self.read += 1
        if isinstance(item, HelmRelease):
            self._add_release(item)
        if isinstance(item, Application):
            self._names.add(item.metadata.name)
            self._projects[item.title] = item.spec.project
        if self._keeps_charted and item.renderer is not Renderer.PLAIN:
            self._charted.append(item)
        self._add_objects(item, is_known_to_be_ours=is_ours is True)

    def add_elsewhere(self, number: int, parents: Iterable[AnyApplication]) -> None:
        """Take in some Applications of another cluster, of which only the parents matter."""
        self._remote += number
        for item in parents:
            self._holders.add_children(item)

    def result(self, *, is_complete: bool) -> Applications:
        return Applications(
            cluster=self._cluster,
            is_detailed=self._is_detailed,
            is_complete=is_complete,
            read=self.read,
            remote=self._remote,
            named=self._named,
            names=self._names,
            projects=self._projects,
            owners=self._owners,
            kinds=self._kinds,
            places=dict(self._places),
            charted=self._charted,
            dependents=self._dependents,
            stand_ins=self._stand_ins,
            reconciled=self._reconciled,
            holders=self._holders.by_crd(),
            failed_crds=dict(self._failed_crds),
        )

    def _add_release(self, item: HelmRelease) -> None:
        release = ReleaseName(*item.release)
        if item.error == NO_INVENTORY:
            self._stand_ins[item.title] = release
        if not item.spec.suspend:
            self._reconciled[release] = item.title

    def _add_objects(self, item: AnyApplication, *, is_known_to_be_ours: bool) -> None:
        title = item.title
        place = place_of(item)
        for name in item.failed_crds if isinstance(item, Application) else ():
            self._failed_crds[name].append(place)
        for kind, namespace, name in item.objects():
            if kind.group in _FOUND_BY_THEMSELVES or lifecycle.is_custom(kind.group):
                self._owners[kind.group_kind, object_name(namespace, name)] = place
        for kind, namespace, name in dict.fromkeys(_manifests(item)):
            self._kinds.setdefault(kind, title)
            if kind.kind == "CustomResourceDefinition":
                self._holders.add_crd(item, name)
            if is_known_to_be_ours and self._is_detailed(kind):
                self._places[kind].append(replace(place, object=object_name(namespace, name)))


def place_of(item: AnyApplication) -> Place:
    if not isinstance(item, Application):
        return Place(application=item.title)
    urls = dict.fromkeys(source.repo_url for source in item.spec.sources or [item.spec.source])
    repository = clip(without_passwords(", ".join(urls)))
    return Place(application=item.title, project=item.spec.project, repository=repository)


def _manifests(item: AnyApplication) -> Iterator[ObjectName]:
    """Name an application's manifests: its status, and what only its last sync has, as a hook.

    In error, Argo CD lists live objects. Flux's inventory is always what it last applied.
    """
    is_live = item.error and isinstance(item, Application)
    return chain(() if is_live else item.objects(), item.last_synced())
