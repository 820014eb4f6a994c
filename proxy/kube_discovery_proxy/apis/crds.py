"""CustomResourceDefinitions, as far as their versions matter."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import msgspec
from msgspec import Struct, field

from kube_discovery_proxy.apis.names import Api, GroupKind, Kind

CRDS = Api("apiextensions.k8s.io", "v1", "customresourcedefinitions")

SchemaNode = dict[str, Any]
PRESERVE = "x-kubernetes-preserve-unknown-fields"
_PROSE = ("description", "title", "example", "externalDocs")
_NESTED = {"items", "additionalProperties", "anyOf", "allOf", "oneOf", "not"}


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
    def has_webhook(self) -> bool:
        return self.spec.conversion.strategy == "Webhook"

    def kind(self, version: str) -> Kind:
        return Kind(self.spec.group, version, self.spec.names.kind)

    def api(self, version: str) -> Api:
        return Api(self.spec.group, version, self.spec.names.plural)


@dataclass(frozen=True, eq=False)
class Definition:
    """A CRD with the schema of each of its versions."""

    crd: Crd
    schemas: dict[str, SchemaNode]
    # Whether it is what a cluster has now, and not a release that is to come.
    is_installed: bool
    # The file that it came from.
    origin: str = ""

    @classmethod
    def of(cls, document: Any, origin: str = "", *, is_installed: bool = False) -> Self:
        """Read a CRD of apiextensions.k8s.io/v1, or raise `msgspec.ValidationError`."""
        crd = msgspec.convert({k: v for k, v in document.items() if v}, Crd)
        schemas = {}
        for version in document["spec"]["versions"]:
            holder = msgspec.convert(version.get("schema") or {}, dict[str, dict[str, Any]])
            schemas[version["name"]] = _slim(holder.get("openAPIV3Schema") or {PRESERVE: True})
        return cls(crd, schemas, is_installed or bool(crd.metadata.uid), origin)

    @property
    def newest_first(self) -> list[str]:
        """The versions that it serves."""
        return sorted(self.crd.served, key=rank, reverse=True)

    def is_like(self, other: "Definition") -> bool:
        return (self.crd.spec, self.schemas) == (other.crd.spec, other.schemas)


def deprecated_kinds(crds: Iterable[Crd]) -> frozenset[Kind]:
    """Find the kinds that their CRDs mark as deprecated."""
    return frozenset(
        crd.kind(version.name)
        for crd in crds
        for version in crd.spec.versions
        if version.deprecated
    )


def _slim(schema: Any) -> Any:
    """Leave out of a schema its descriptions, which are most of its size."""
    if isinstance(schema, list):
        return list(map(_slim, schema))
    if not isinstance(schema, dict):
        return schema
    slim = {k: v for k, v in schema.items() if k not in _PROSE and v is not None}
    for key in slim.keys() & _NESTED:
        slim[key] = _slim(slim[key])
    if isinstance(slim.get("properties"), dict):
        slim["properties"] = {key: _slim(field or {}) for key, field in slim["properties"].items()}
    return slim


def rank(version: str) -> tuple[int, ...]:
    """Give the key by which Kubernetes sorts versions. Higher is newer."""
    parts = re.fullmatch(r"v(\d{1,9})(?:(alpha|beta)(\d{1,9}))?", version)
    if not parts:
        return ()
    return ["alpha", "beta", None].index(parts[2]), int(parts[1]), int(parts[3] or 0)
