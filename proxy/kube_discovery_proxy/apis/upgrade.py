"""The vendor's release that a user asks about, by `--crds` or by `--upgrade`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from kube_discovery_proxy.apis import vendors
from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.vendors import VendorRemoval
from kube_discovery_proxy.text import clip, count, suggest


class Dropped(NamedTuple):
    """A version of a kind that the release does not serve."""

    # Who no longer serves it, such as "Flux 2.8". It is empty for CRDs that were given.
    release: str
    # What the release serves in its place, the best one first.
    replacements: list[Kind]


@dataclass(frozen=True, eq=False)
class Upgrade:
    # Every CRD that was given. Of those with one name, the installed ones come first, and the
    # newest last.
    definitions: Sequence[Definition] = ()
    # The release of each vendor in the table, by its key.
    releases: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # The bumps that it stands for, if `--base` has asked. They may have no CRD.
    named: str = ""

    def __bool__(self) -> bool:
        return bool(self.definitions or self.releases or self.named)

    @cached_property
    def targets(self) -> list[Definition]:
        """The CRDs of the release."""
        newest = {
            definition.crd.name: definition
            for definition in self.definitions
            if not definition.is_installed
        }
        return list(newest.values())

    @cached_property
    def rows(self) -> list[VendorRemoval]:
        """The rows of the table that the asked releases have reached."""
        return list(filter(self._has_reached, vendors.TABLE))

    @cached_property
    def groups(self) -> set[str]:
        asked = {parse_kind(row.api).group for row in vendors.TABLE if row.key in self.releases}
        return asked | {definition.crd.spec.group for definition in self.targets}

    @property
    def title(self) -> str:
        if self.named:
            return self.named
        names = {row.key: row.vendor for row in vendors.TABLE}
        parts = [f"{names[key]} {major}.{minor}" for key, (major, minor) in self.releases.items()]
        if self.targets:
            parts.append(count(len(self.targets), "new CRD"))
        return " and ".join(parts)

    def target(self, group: str, name: str) -> Definition | None:
        """Find the release's CRD of a kind or a resource."""
        return self._by_name.get((group, name))

    def drops(self, group: str, version: str, name: str) -> Dropped | None:
        """Tell whether the release is without a version. A CRD that was not given is unknown."""
        if not self:
            return None
        if target := self.target(group, name):
            if version in target.crd.served:
                return None
            return Dropped("", [target.crd.kind(version) for version in target.newest_first])
        row = next(filter(self._has_reached, vendors.rows(group, version, name)), None)
        if not row:
            return None
        hops = vendors.hops(Kind(group, version, name), self._has_reached)
        return Dropped(row.release, [kind for _, kind in hops][-1:])

    @cached_property
    def _by_name(self) -> dict[tuple[str, str], Definition]:
        return {
            (definition.crd.spec.group, name): definition
            for definition in self.targets
            for name in (definition.crd.spec.names.kind, definition.crd.spec.names.plural)
        }

    def _has_reached(self, row: VendorRemoval) -> bool:
        return vendors.release_number(row.removed_in) <= self.releases.get(row.key, ())


NO_UPGRADE = Upgrade()


def parse_release(text: str) -> tuple[str, tuple[int, ...]]:
    """Read VENDOR=RELEASE, or raise ValueError."""
    vendor, _, release = text.partition("=")
    known = dict.fromkeys(row.key for row in vendors.TABLE)
    number = vendors.release_number(release)
    if not number:
        raise ValueError(f"{clip(text)!r} names no release; write it like flux=2.8")
    key = vendors.key_of(vendor)
    if key not in known:
        raise ValueError(
            f"the table has no vendor {clip(vendor)!r}; pass its CRDs with --crds, or "
            f"{suggest(key, known)}"
        )
    return key, number
