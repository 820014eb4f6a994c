"""What the user asked for."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from kube_discovery_proxy.core.api import Catalog
from kube_discovery_proxy.core.policy.rules import Rule
from kube_discovery_proxy.core.release import Release


class Mode(StrEnum):
    PREFERRED = "preferred"
    STRICT = "strict"
    COMPATIBLE = "compatible"
    OBSERVE = "observe"


class Deny(StrEnum):
    NONE = "none"
    REMOVED = "removed"
    HIDDEN = "hidden"


@dataclass(frozen=True, slots=True)
class Removal:
    """A vendor's coming removal, which counts as one of the target release."""

    api: Rule
    replacement: str = ""


@dataclass(frozen=True, slots=True)
class Policy:
    mode: Mode = Mode.PREFERRED
    target_version: Release | None = None
    exclude: tuple[Rule, ...] = ()
    keep: tuple[Rule, ...] = ()
    keep_in_use: bool = True
    deny: Deny = Deny.NONE
    removals: tuple[Removal, ...] = ()
    protect_charts: bool = True
    # Globs on the name or the server of a cluster Secret.
    remote_clusters: tuple[str, ...] = ()
    # The entries that `for_cluster` has set aside.
    elsewhere: tuple[Rule, ...] = ()
    conversion_fallback: bool = True

    @property
    def protects_charts(self) -> bool:
        """For Helm and Flux it softens only `preferred`, by which `observe` flags too."""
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
        """Without the entries whose `clusters` name only others."""
        return replace(
            self,
            exclude=tuple(rule for rule in self.exclude if rule.applies_to(urls)),
            keep=tuple(rule for rule in self.keep if rule.applies_to(urls)),
            elsewhere=tuple(r for r in (*self.keep, *self.exclude) if not r.applies_to(urls)),
        )

    def excluding(self, group: str, version: str) -> Rule | None:
        """The rule that hides all of this version, so that it need never be read."""
        if any(rule.touches(group, version) for rule in self.keep):
            return None
        return next((rule for rule in self.exclude if rule.covers(group, version)), None)

    def unmatched(self, catalog: Catalog) -> Iterator[Rule]:
        """The rules that match nothing on this cluster."""
        return (rule for rule in self.rules if not _matches_any(rule, catalog))


def _matches_any(rule: Rule, catalog: Catalog) -> bool:
    return any(
        version.resources is None
        or any(rule.matches(group, version.name, n, r.kind) for n, r in version.resources.items())
        for group, versions in catalog.items()
        for version in versions
        if rule.touches(group, version.name)
    )
