"""The names of APIs, and what a cluster serves."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple


def api_version(group: str, version: str) -> str:
    """Spell a version as a manifest does: `apps/v1`, and `v1` for the core group."""
    return f"{group}/{version}" if group else version


@lru_cache(256)
def is_ranked(version: str) -> bool:
    """Whether Kubernetes can tell how new a version is. Other names sort as mere text."""
    return bool(re.fullmatch(r"v\d+((alpha|beta)\d+)?", version))


class GroupVersion(NamedTuple):
    group: str
    version: str

    @classmethod
    def parse(cls, api_version: str) -> "GroupVersion":
        group, _, version = api_version.rpartition("/")
        return cls(group, version)

    def __str__(self) -> str:
        return api_version(self.group, self.version)


class GroupKind(NamedTuple):
    """A kind in whatever version. All its versions show the same objects."""

    group: str
    kind: str

    def __str__(self) -> str:
        return f"{self.kind}.{self.group}" if self.group else self.kind


class Api(NamedTuple):
    """One resource of one version. The core group is the empty string."""

    group: str
    version: str
    resource: str

    def __str__(self) -> str:
        return f"{self.group_version}/{self.resource}"

    @property
    def group_version(self) -> GroupVersion:
        return GroupVersion(self.group, self.version)

    def kind(self, kind: str) -> "Kind":
        return Kind(self.group, self.version, kind)


class Kind(NamedTuple):
    """An API as manifests name it."""

    group: str
    version: str
    kind: str

    @classmethod
    def of(cls, api_version: str, kind: str) -> "Kind":
        return cls(*GroupVersion.parse(api_version), kind)

    def __str__(self) -> str:
        return f"{self.api_version}/{self.kind}"

    @property
    def api_version(self) -> str:
        return api_version(self.group, self.version)

    @property
    def group_version(self) -> GroupVersion:
        return GroupVersion(self.group, self.version)

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind(self.group, self.kind)

    @property
    def spelled(self) -> str:
        """The kind as the apiserver's warnings spell it: `apps/v1 Deployment`."""
        return f"{self.api_version} {self.kind}"


class Resource(NamedTuple):
    kind: str
    # A sweep passes by whatever lacks `list` or `watch`.
    watchable: bool


@dataclass(frozen=True, slots=True)
class Version:
    name: str
    # By plural; None where they were not read. A subresource with no parent counts as a resource.
    resources: Mapping[str, Resource] | None


# A group's versions in the order in which clients pick from them: the preferred one first.
Group = tuple[Version, ...]
Catalog = Mapping[str, Group]


def resources_of(catalog: Catalog, group: str, version: str) -> Mapping[str, Resource] | None:
    return next((v.resources for v in catalog.get(group, ()) if v.name == version), None)


def fill_unread(fresh: Catalog, known: Catalog) -> dict[str, Group]:
    """Give the fresh groups, with the last good reading in place of each version that has none."""
    return {
        name: tuple(
            Version(v.name, resources_of(known, name, v.name)) if v.resources is None else v
            for v in group
        )
        for name, group in fresh.items()
    }
