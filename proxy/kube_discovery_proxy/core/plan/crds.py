"""CRDs: the versions that they deprecate, and those that their objects still depend on."""

import re
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct, field

from kube_discovery_proxy.core.api import Api, Kind
from kube_discovery_proxy.core.lifecycle import Lifecycle
from kube_discovery_proxy.core.plan.invocation import Invocation
from kube_discovery_proxy.core.policy.verdicts import Judge
from kube_discovery_proxy.core.traffic import flagging
from kube_discovery_proxy.core.traffic.flagging import Flag

STORE_ANOTHER = "Install a release of the vendor's that stores a newer version, and plan again."


class _Metadata(Struct, rename="camel"):
    uid: str = ""
    generation: int = 1
    resource_version: str = ""


class _Names(Struct):
    kind: str = ""
    plural: str = ""


class _Version(Struct):
    name: str
    served: bool = True
    storage: bool = False
    deprecated: bool = False


class _Conversion(Struct):
    strategy: str = ""


class _Spec(Struct):
    group: str
    names: _Names
    versions: list[_Version]
    conversion: _Conversion = field(default_factory=_Conversion)


class _Status(Struct, rename="camel"):
    stored_versions: list[str] | None = None


class Crd(Struct):
    spec: _Spec
    status: _Status = field(default_factory=_Status)
    metadata: _Metadata = field(default_factory=_Metadata)

    @property
    def name(self) -> str:
        return f"{self.spec.names.plural}.{self.spec.group}"

    @property
    def storage(self) -> str:
        return next((v.name for v in self.spec.versions if v.storage), "")

    @property
    def served(self) -> list[str]:
        return [v.name for v in self.spec.versions if v.served]

    @property
    def stored_before(self) -> list[str]:
        return [version for version in self.status.stored_versions or () if version != self.storage]

    def api(self, version: str) -> Api:
        return Api(self.spec.group, version, self.spec.names.plural)

    def ending(self, judge: Judge, version: str) -> Flag | None:
        """The flag of a version that is known to go."""
        marked = any(v.name == version and v.deprecated for v in self.spec.versions)
        kind = self.spec.names.kind
        flag = flagging.flag(judge, self.api(version), Lifecycle(kind) if marked else None, kind)
        return flag if flag and (marked or flag.removed_by or flag.vendor_release) else None

    def blocks(self, judge: Judge, versions: Iterable[str]) -> bool:
        """Whether an owner in one of these versions breaks server-side apply, now or soon."""
        return any(
            version not in [each.name for each in self.spec.versions]
            or judge.is_removed(self.api(version), self.spec.names.kind)
            for version in versions
        )

    def lasting(self, judge: Judge) -> list[str]:
        """The versions that an owner in `managedFields` may go on naming."""
        return [v for v in self.served if v == self.storage or not self.ending(judge, v)]


class StoredVersion(msgspec.Struct):
    """The apiserver refuses to drop a version from a CRD while `status.storedVersions` has it."""

    crd: str
    version: str
    # True if `removals` lists the version. Otherwise its vendor is only known to remove it.
    blocks: bool
    message: str
    # Commands, or a sentence where the vendor's release must come first.
    steps: list[str]
    needs_vendor: bool = False


class StaleOwners(msgspec.Struct):
    """Once a version that `managedFields` name is gone, each server-side apply gets a 500."""

    crd: str
    versions: list[str]
    objects: int
    # Whether one of them is gone already.
    broken: bool
    steps: list[str]
    # True if one is gone, or if `removals` lists it.
    blocks: bool = False
    # The first of those objects, each with the managers who wrote it in such a version.
    writers: dict[str, list[str]] = {}


def deprecated_kinds(crds: Iterable[Crd]) -> set[Kind]:
    specs = (crd.spec for crd in crds)
    return {Kind(s.group, v.name, s.names.kind) for s in specs for v in s.versions if v.deprecated}


def stored_versions(
    judge: Judge, crds: Iterable[Crd], invocation: Invocation
) -> Iterator[StoredVersion]:
    for crd in crds:
        for version in crd.status.stored_versions or ():
            if flag := crd.ending(judge, version):
                message = f"{flag.finding}, and the CRD's status.storedVersions still holds it"
                waits = crd.storage == version
                steps = [STORE_ANOTHER if waits else invocation.migrate_crd(crd.name)]
                yield StoredVersion(crd.name, version, bool(flag.removed_by), message, steps, waits)


def rank(version: str) -> tuple[int, ...]:
    """Higher is newer, as Kubernetes sorts versions."""
    if not (parts := re.fullmatch(r"v(\d{1,9})(?:(alpha|beta)(\d{1,9}))?", version)):
        return ()
    return ["alpha", "beta", None].index(parts[2]), int(parts[1]), int(parts[3] or 0)
