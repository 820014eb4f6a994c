"""Which APIs the GitOps applications of a cluster use, by the objects that their status lists."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import msgspec

from kube_discovery_proxy.core.api import Kind

LOCAL_SERVER = "https://kubernetes.default.svc"

T = TypeVar("T")


class _Metadata(msgspec.Struct):
    name: str = ""
    namespace: str = ""


class _Destination(msgspec.Struct):
    server: str = ""
    name: str = ""


class _ArgoSpec(msgspec.Struct):
    destination: _Destination = msgspec.field(default_factory=_Destination)


class _ArgoResource(msgspec.Struct):
    group: str = ""
    version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""


class _ArgoStatus(msgspec.Struct):
    resources: list[_ArgoResource] | None = None


class Application(msgspec.Struct):
    """Argo CD's."""

    metadata: _Metadata
    spec: _ArgoSpec = msgspec.field(default_factory=_ArgoSpec)
    status: _ArgoStatus = msgspec.field(default_factory=_ArgoStatus)

    def is_local(self, url: str) -> bool | None:
        """None for a destination's name, which only a Secret can resolve."""
        destination = self.spec.destination
        if server := destination.server.rstrip("/").removesuffix(":443"):
            return server in (
                LOCAL_SERVER,
                f"{LOCAL_SERVER}.cluster.local",
                url.removesuffix(":443"),
            )
        return destination.name == "in-cluster" or None

    def objects(self) -> Iterator[tuple[Kind, str, str]]:
        for item in self.status.resources or ():
            yield Kind(item.group, item.version, item.kind), item.namespace, item.name


class _FluxSpec(msgspec.Struct, rename="camel"):
    kube_config: dict[str, object] | None = None


class _FluxEntry(msgspec.Struct):
    id: str
    v: str


class _Inventory(msgspec.Struct):
    entries: list[_FluxEntry] | None = None


class _FluxStatus(msgspec.Struct):
    inventory: _Inventory = msgspec.field(default_factory=_Inventory)


class Kustomization(msgspec.Struct):
    """Flux's."""

    metadata: _Metadata
    spec: _FluxSpec = msgspec.field(default_factory=_FluxSpec)
    status: _FluxStatus = msgspec.field(default_factory=_FluxStatus)

    def is_local(self, url: str) -> bool | None:
        return not self.spec.kube_config

    def objects(self) -> Iterator[tuple[Kind, str, str]]:
        for entry in self.status.inventory.entries or ():
            # namespace_name_group_kind, where the name has "__" for each colon
            if entry.id.count("_") >= 3:
                namespace, rest = entry.id.split("_", 1)
                name, group, kind = rest.rsplit("_", 2)
                yield Kind(group, entry.v, kind), namespace, name.replace("__", ":")


class _ListMetadata(msgspec.Struct, rename={"next": "continue", "remaining": "remainingItemCount"}):
    next: str = ""
    remaining: int = 0


class Page(msgspec.Struct, Generic[T]):
    metadata: _ListMetadata
    items: list[T]


@dataclass
class Usage:
    """What a scan found. It holds object names only for the kinds that `detailed` picks."""

    url: str
    detailed: Callable[[Kind], bool] = lambda kind: False
    applications: int = 0
    # Every kind in use, with one application that uses it.
    kinds: dict[Kind, str] = field(default_factory=dict)
    objects: defaultdict[Kind, dict[str, list[str]]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    # Applications for another cluster, and those whose destination is only a name.
    remote: int = 0
    named: int = 0
    # What could not be read, in sentences.
    gaps: list[str] = field(default_factory=list)
    # False if some applications could not be read in any namespace that was tried.
    complete: bool = True

    def add(self, page: Collection[Application | Kustomization]) -> None:
        for item in page:
            local = item.is_local(self.url)
            self.applications += local is True
            self.remote += local is False
            self.named += local is None
            if local is False:
                continue
            name = f"{type(item).__name__} {item.metadata.namespace}/{item.metadata.name}"
            for kind, namespace, object_name in item.objects():
                # A name may stand for this cluster. To keep too much is harmless.
                self.kinds.setdefault(kind, name)
                if local and self.detailed(kind):
                    found = f"{namespace}/{object_name}" if namespace else object_name
                    self.objects[kind].setdefault(name, []).append(found)

    def versions(self) -> dict[tuple[str, str], str]:
        return {(kind.group, kind.version): name for kind, name in reversed(self.kinds.items())}
