"""CustomResourceDefinitions, as far as their versions matter."""

import re
from collections.abc import Iterable

from msgspec import Struct, field

from kube_discovery_proxy.apis.names import Api, GroupKind, Kind

CRDS = Api("apiextensions.k8s.io", "v1", "customresourcedefinitions")


class _Marks(
    Struct,
    frozen=True,
    rename={
        "release": "meta.helm.sh/release-name",
        "namespace": "meta.helm.sh/release-namespace",
        "policy": "helm.sh/resource-policy",
    },
):
    """Helm's annotations."""

    release: str = ""
    namespace: str = ""
    policy: str = ""


class _CrdMetadata(Struct, rename="camel"):
    uid: str = ""
    generation: int = 1
    resource_version: str = ""
    annotations: _Marks | None = None


class _Names(Struct):
    kind: str = ""
    plural: str = ""


class _Version(Struct):
    name: str
    served: bool = True
    storage: bool = False
    deprecated: bool = False


class _Conversion(Struct):
    strategy: str = "None"


class _Spec(Struct):
    group: str
    names: _Names
    versions: list[_Version]
    conversion: _Conversion = field(default_factory=_Conversion)


class _Condition(Struct):
    type: str = ""
    status: str = ""


class _Status(Struct, rename="camel"):
    conditions: list[_Condition] | None = None
    stored_versions: list[str] | None = None


class Crd(Struct):
    spec: _Spec
    status: _Status = field(default_factory=_Status)
    metadata: _CrdMetadata = field(default_factory=_CrdMetadata)

    @property
    def name(self) -> str:
        return f"{self.spec.names.plural}.{self.spec.group}"

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind(self.spec.group, self.spec.names.kind)

    @property
    def listed(self) -> list[str]:
        """Its versions, served or not."""
        return [version.name for version in self.spec.versions]

    @property
    def storage(self) -> str:
        return next((v.name for v in self.spec.versions if v.storage), "")

    @property
    def served(self) -> list[str]:
        return [v.name for v in self.spec.versions if v.served]

    @property
    def stored_before(self) -> list[str]:
        return [version for version in self.status.stored_versions or () if version != self.storage]

    @property
    def is_established(self) -> bool:
        """Whether the apiserver has ever served it."""
        return _Condition("Established", "True") in (self.status.conditions or ())

    @property
    def helm(self) -> _Marks:
        return self.metadata.annotations or _Marks()

    @property
    def has_webhook(self) -> bool:
        return self.spec.conversion.strategy == "Webhook"

    def kind(self, version: str) -> Kind:
        return Kind(self.spec.group, version, self.spec.names.kind)

    def api(self, version: str) -> Api:
        return Api(self.spec.group, version, self.spec.names.plural)


def deprecated_kinds(crds: Iterable[Crd]) -> frozenset[Kind]:
    """Find the kinds that their CRDs mark as deprecated."""
    return frozenset(
        crd.kind(version.name)
        for crd in crds
        for version in crd.spec.versions
        if version.deprecated
    )


def rank(version: str) -> tuple[int, ...]:
    """Give the key by which Kubernetes sorts versions. Higher is newer."""
    parts = re.fullmatch(r"v(\d{1,9})(?:(alpha|beta)(\d{1,9}))?", version)
    if not parts:
        return ()
    return ["alpha", "beta", None].index(parts[2]), int(parts[1]), int(parts[3] or 0)
