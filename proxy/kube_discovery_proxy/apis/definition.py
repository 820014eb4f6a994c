"""A CRD with all that decides what becomes of its objects."""

import zlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import msgspec

from kube_discovery_proxy.apis import keywords
from kube_discovery_proxy.apis.crds import Crd, rank
from kube_discovery_proxy.apis.keywords import PRESERVE, Keywords, MalformedError, SchemaNode


class FromChart(NamedTuple):
    """The chart that a CRD came from."""

    name: str
    # It is empty if the chart came already rendered.
    path: str
    # Whether the CRD is in a `crds/` folder, and not among the templates.
    is_in_crds: bool


class Settings(NamedTuple):
    """What a CRD's spec says besides its names, its versions and their schemas."""

    scope: str
    # Only a CRD from the time of apiextensions.k8s.io/v1beta1 can keep every unknown field.
    prunes: bool
    # Where the conversion webhook is called.
    webhook: dict[str, Any]
    # By version, and then by name.
    subresources: dict[str, dict[str, Any]]
    # Each keyword that is not understood, by its place.
    unknown: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Definition:
    crd: Crd
    schemas: dict[str, SchemaNode]
    settings: Settings
    # Whether it is what a cluster has now, and not a release that is to come.
    is_installed: bool
    # The file that it came from.
    origin: str = ""
    # All of it, as compressed JSON, unless it was read from the cluster.
    packed: bytes = b""
    chart: FromChart | None = None

    @classmethod
    def of(cls, document: Any, origin: str = "") -> Self:
        """Read a CRD of apiextensions.k8s.io/v1, or raise `MalformedError`."""
        keywords.METADATA.read(document.get("metadata") or {}, "metadata")
        schemas, settings = _Reading().spec(document.get("spec"))
        try:
            crd = msgspec.convert({key: part for key, part in document.items() if part}, Crd)
        except msgspec.ValidationError as error:
            raise MalformedError(str(error)) from None
        packed = zlib.compress(msgspec.json.encode(document), 1) if origin else b""
        return cls(crd, schemas, settings, bool(crd.metadata.uid), origin, packed)

    @property
    def document(self) -> Any:
        return msgspec.json.decode(zlib.decompress(self.packed))

    @property
    def newest_first(self) -> list[str]:
        """The versions that it serves."""
        return sorted(self.crd.served, key=rank, reverse=True)

    def is_like(self, other: "Definition") -> bool:
        own = (self.crd.spec, self.schemas, self.settings)
        return own == (other.crd.spec, other.schemas, other.settings)

    def with_only(self, version: str) -> Self:
        """Give the CRD as it would be with no other version, which is where a migration leads."""
        spec = self.crd.spec
        (entry,) = (entry for entry in spec.versions if entry.name == version)
        spec = msgspec.structs.replace(
            spec, versions=[msgspec.structs.replace(entry, storage=True)]
        )
        return replace(self, crd=Crd(spec), schemas={version: self.schemas[version]})


class _Reading:
    def __init__(self) -> None:
        self._unknown: dict[str, Any] = {}

    def spec(self, given: Any) -> tuple[dict[str, SchemaNode], Settings]:
        spec = self._part(keywords.SPEC, given, "spec")
        self._part(keywords.NAMES, spec.get("names"), "spec.names")
        schemas = {}
        subresources = {}
        for number, entry in enumerate(spec.get("versions", ())):
            place = f"spec.versions[{number}]"
            version = self._part(keywords.VERSION, entry, place)
            name = version.get("name", "")
            holder = self._part(keywords.HOLDER, version.get("schema", {}), f"{place}.schema")
            root = holder.get("openAPIV3Schema") or {PRESERVE: True}
            schemas[name] = keywords.read_schema(root, f"{place}.schema.openAPIV3Schema")
            subresources[name] = self._subresources(version, f"{place}.subresources")
        prunes = not spec.get("preserveUnknownFields")
        webhook = self._webhook(spec, "spec.conversion")
        return schemas, Settings(
            spec.get("scope", ""), prunes, webhook, subresources, self._unknown
        )

    def _subresources(self, version: dict[str, Any], place: str) -> dict[str, Any]:
        found = self._part(keywords.SUBRESOURCES, version.get("subresources", {}), place)
        self._part(keywords.SCALE, found.get("scale", {}), f"{place}.scale")
        return found

    def _webhook(self, spec: dict[str, Any], place: str) -> dict[str, Any]:
        conversion = self._part(keywords.CONVERSION, spec.get("conversion", {}), place)
        place += ".webhook"
        webhook = self._part(keywords.WEBHOOK, conversion.get("webhook", {}), place)
        client = self._part(
            keywords.CLIENT, webhook.get("clientConfig", {}), f"{place}.clientConfig"
        )
        return {"port": 443, **client["service"]} if "service" in client else client

    def _part(self, known: Keywords, given: Any, place: str) -> dict[str, Any]:
        part = known.read(given, place)
        self._unknown |= {f"{place}.{key}": value for key, value in known.unknown(part).items()}
        return part
