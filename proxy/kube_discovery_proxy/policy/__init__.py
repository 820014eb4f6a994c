"""What the user asked for."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self, TypeVar

from kube_discovery_proxy.apis.names import Catalog
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.apis.removals import Removal
from kube_discovery_proxy.apis.rules import Rule
from kube_discovery_proxy.apis.upgrade import NO_UPGRADE, Upgrade

T = TypeVar("T")


class Mode(StrEnum):
    PREFERRED = "preferred"
    STRICT = "strict"
    COMPATIBLE = "compatible"
    OBSERVE = "observe"


class Deny(StrEnum):
    NONE = "none"
    REMOVED = "removed"
    HIDDEN = "hidden"


def _key(default: T, flag_help: str = "", flag: str = "") -> T:
    """Declare a key of the policy file. With a help text it has a flag too, by default its name."""
    return field(default=default, metadata={"help": flag_help, "flag": flag})


@dataclass(frozen=True, slots=True)
class Policy:
    """The settings of a policy. The file's keys and the flags both come from these fields."""

    mode: Mode = _key(Mode.PREFERRED, "Which versions stay. Default: preferred.")
    target_version: Release | None = _key(
        None, "The release to get ready for. Default: the one after the server's."
    )
    exclude: tuple[Rule, ...] = _key((), "Hide group[/version[/kind]]. Repeats.")
    keep: tuple[Rule, ...] = _key((), "Never hide or deny this. Repeats.")
    keep_in_use: bool = _key(
        default=True, flag_help="Keep what Argo CD and Flux applications depend on. Default: on."
    )
    protect_charts: bool = _key(
        default=True, flag_help="Let Helm charts find the APIs that the policy hides. Default: on."
    )
    deny: Deny = _key(Deny.NONE, "Which calls get a 403. Default: none.")
    removals: tuple[Removal, ...] = _key(())
    remote_clusters: tuple[str, ...] = _key(
        (), "Also cover Argo CD's clusters with this name or server. Repeats.", "remote-cluster"
    )
    conversion_fallback: bool = _key(
        default=True,
        flag_help="List for Argo CD in another version while a conversion webhook fails. "
        "Default: on.",
    )
    prune_guard: bool = _key(
        default=True,
        flag_help="Refuse the deletes by which an upgrade would lose objects. Default: on.",
    )
    # The entries that `for_cluster` has set aside.
    elsewhere: tuple[Rule, ...] = ()
    # What --crds and --upgrade ask about. A file says the same by `removals`.
    upgrade: Upgrade = NO_UPGRADE

    @property
    def shows_helm_every_version(self) -> bool:
        """Whether protectCharts softens the mode for Helm. `observe` flags as `preferred`."""
        return self.protect_charts and self.mode in (Mode.PREFERRED, Mode.OBSERVE)

    @property
    def filters(self) -> bool:
        return self.mode is not Mode.OBSERVE

    @property
    def denies(self) -> bool:
        return self.filters and self.deny is not Deny.NONE

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (*self.keep, *self.exclude, *(removal.api for removal in self.removals))

    def for_cluster(self, urls: Collection[str]) -> Self:
        """Set aside the entries whose `clusters` name only others."""
        return replace(
            self,
            exclude=tuple(rule for rule in self.exclude if rule.applies_to(urls)),
            keep=tuple(rule for rule in self.keep if rule.applies_to(urls)),
            elsewhere=tuple(r for r in (*self.keep, *self.exclude) if not r.applies_to(urls)),
        )

    def excluding(self, group: str, version: str) -> Rule | None:
        """Give the rule that hides all of this version, so that it need never be read."""
        if any(rule.touches(group, version) for rule in self.keep):
            return None
        return next((rule for rule in self.exclude if rule.covers(group, version)), None)

    def unmatched(self, catalog: Catalog) -> Iterator[Rule]:
        """Give the rules that match nothing on this cluster."""
        return (rule for rule in self.rules if not _matches_any(rule, catalog))


def _matches_any(rule: Rule, catalog: Catalog) -> bool:
    return any(
        version.resources is None
        or any(rule.matches(group, version.name, n, r.kind) for n, r in version.resources.items())
        for group, versions in catalog.items()
        for version in versions
        if rule.touches(group, version.name)
    )
