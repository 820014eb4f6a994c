"""CustomResourceDefinitions, as far as their versions matter."""

import re

from msgspec import Struct, field

from kube_discovery_proxy.apis.names import Api, Kind


class _CrdMetadata(Struct, rename="camel"):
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
    metadata: _CrdMetadata = field(default_factory=_CrdMetadata)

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

    def kind(self, version: str) -> Kind:
        return Kind(self.spec.group, version, self.spec.names.kind)

    def api(self, version: str) -> Api:
        return Api(self.spec.group, version, self.spec.names.plural)


def rank(version: str) -> tuple[int, ...]:
    """Higher is newer, as Kubernetes sorts versions."""
    if not (parts := re.fullmatch(r"v(\d{1,9})(?:(alpha|beta)(\d{1,9}))?", version)):
        return ()
    return ["alpha", "beta", None].index(parts[2]), int(parts[1]), int(parts[3] or 0)
