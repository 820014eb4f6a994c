"""What a user can run to cure a finding. output/ spells each as a command."""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class Fix:
    """Run `fix` in a repository, with the cluster's own CRDs of these names."""

    target: Release | None
    crds: tuple[str, ...]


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


# These begin the install of a release, so they do harm while something else blocks it.
Installing = ApplyChartCrds | DropWebhooks
Remedy = Fix | MigrateCrds | MigrateReleases | Pause | Resume | ScanForVendor | Kubectl | Installing
