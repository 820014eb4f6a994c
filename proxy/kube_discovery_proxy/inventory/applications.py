"""What one reading of a cluster's GitOps applications has shown."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.check.pausing import Holder
from kube_discovery_proxy.findings.finding import Place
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
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.text import clip, without_passwords


@dataclass
class Applications:
    # What Argo CD may call the cluster that is judged.
    cluster: ClusterNames
    # Object names are held only for the kinds that this picks.
    detailed: Callable[[Kind], bool] = lambda kind: False
    # If it is a list, it gathers the applications that may render a chart.
    charted: list[AnyApplication] | None = None
    read: int = 0
    # How many are for another cluster, and how many have a destination that is only a name.
    remote: int = 0
    named: int = 0
    # False if some could not be read in any namespace that was tried.
    complete: bool = True
    # Every kind in use, with one application that uses it.
    kinds: dict[Kind, str] = field(default_factory=dict)
    places: defaultdict[Kind, list[Place]] = field(default_factory=lambda: defaultdict(list))
    # The same record of them that a sidecar keeps.
    dependents: Dependents = field(default_factory=Dependents)
    # For each HelmRelease with no inventory: the Helm release that must stand in for it.
    stand_ins: dict[str, tuple[str, str]] = field(default_factory=dict)
    # The HelmRelease that owns each Helm release, if it is not suspended.
    reconciled: dict[tuple[str, str], str] = field(
        default_factory=dict
    )  # The applications that have each CRD, by its name.
    holders: defaultdict[str, list[Holder]] = field(default_factory=lambda: defaultdict(list))

    def add(self, page: Iterable[AnyApplication]) -> None:
        for item in page:
            destination, title = item.destination, item.title
            if not isinstance(item, Application) and item.is_local(""):
                destination = Destination(self.cluster.servers[0])  # even with a hub
            self.dependents.put(item, destination)
            ours = self.cluster.holds(destination)
            self.read += ours is True and not item.error
            self.remote += ours is False
            self.named += ours is None
            if ours is False:
                continue
            if isinstance(item, HelmRelease) and item.error == NO_INVENTORY:
                self.stand_ins[title] = item.release
            if isinstance(item, HelmRelease) and not item.spec.suspend:
                self.reconciled[item.release] = title
            if self.charted is not None and item.renderer is not Renderer.PLAIN:
                self.charted.append(item)
            place = place_of(item)
            for kind, namespace, name in dict.fromkeys(_manifests(item)):
                self.kinds.setdefault(kind, title)
                if kind.kind == "CustomResourceDefinition":
                    self.holders[name].append(Holder.of(item))
                if ours and self.detailed(kind):
                    self.places[kind].append(replace(place, object=object_name(namespace, name)))

    def needs(self) -> Needs:
        return self.dependents.needs(self.cluster)


def place_of(item: AnyApplication) -> Place:
    if not isinstance(item, Application):
        return Place(application=item.title)
    urls = dict.fromkeys(each.repo_url for each in item.spec.sources or [item.spec.source])
    repository = clip(without_passwords(", ".join(urls)))
    return Place(application=item.title, project=item.spec.project, repository=repository)


def _manifests(item: AnyApplication) -> Iterator[ObjectName]:
    """Name an application's manifests: its status, and what only its last sync has, as a hook.

    In error, Argo CD lists live objects. Flux's inventory is always what it last applied.
    """
    is_live = item.error and isinstance(item, Application)
    return chain(() if is_live else item.objects(), item.last_synced())
