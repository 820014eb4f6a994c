"""What a user can run to cure a finding. output/ spells each as a command."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from kube_discovery_proxy.apis.release import Release


@dataclass(frozen=True, order=True)
class Holder:
    """An application that has a CRD among its objects, and so may undo a change to it."""

    title: str
    namespace: str
    # As kubectl names it, such as `applications.argoproj.io/crds`.
    name: str
    is_argo_cds: bool
    is_paused: bool
    # Whether it syncs by itself now.
    is_active: bool
    # The name of the ApplicationSet that makes it, which takes off what its template lacks.
    generator: str = ""
    # The applications that have it or that ApplicationSet among their objects, the topmost first.
    above: tuple["Holder", ...] = ()

    def pauses(self) -> Iterator["Remedy"]:
        """Give the steps that stop it, in such an order that none is undone."""
        for holder in (*self.above, self) if self.is_active else ():
            if holder.is_active and holder.generator:
                yield AllowPause(holder.namespace, holder.generator)
            if holder.is_active:
                yield Pause(replace(holder, above=()))


@dataclass(frozen=True)
class Fix:
    """Run `fix` in a repository, with the cluster's own CRDs of these names."""

    target: Release | None
    crds: tuple[str, ...]
    # Whether it must call the cluster, since only a conversion webhook can convert some kind.
    needs_cluster: bool = False
    allows_group_change: bool = False


@dataclass(frozen=True)
class FixBump:
    """Run `fix` on the same files, for the bumps since this commit."""

    base: str


@dataclass(frozen=True)
class MigrateCrds:
    names: tuple[str, ...]
    # The version that is first to become the storage version, if one is.
    store: str = ""


@dataclass(frozen=True)
class MigrateReleases:
    target: Release | None
    drops_removed: bool = False


@dataclass(frozen=True)
class Pause:
    holder: Holder


@dataclass(frozen=True)
class AllowPause:
    """Have an ApplicationSet leave a pause on its Applications in place."""

    namespace: str
    name: str


@dataclass(frozen=True)
class Resume:
    holder: Holder


@dataclass(frozen=True)
class ScanForVendor:
    """Scan the same files again, for one release of a vendor's."""

    vendor: str
    release: str


@dataclass(frozen=True)
class Kubectl:
    """Run kubectl on the cluster, with these arguments."""

    arguments: tuple[str, ...]


@dataclass(frozen=True)
class ApplyChartCrds:
    """Apply what a chart has in `crds/`. Its path is empty if it came already rendered."""

    chart: str


@dataclass(frozen=True)
class DropWebhooks:
    """Take the conversion webhook out of these CRDs."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class OnCluster:
    """A remedy for one cluster of a fleet."""

    cluster: str
    remedy: "Remedy"


Remedy = (
    Fix
    | FixBump
    | OnCluster
    | MigrateCrds
    | MigrateReleases
    | AllowPause
    | Pause
    | Resume
    | ScanForVendor
    | Kubectl
    | ApplyChartCrds
    | DropWebhooks
)
