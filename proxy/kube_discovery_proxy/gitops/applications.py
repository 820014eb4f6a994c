"""What the status of a GitOps application tells: Argo CD's Applications, and Flux's equivalents."""

import hashlib
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from kube_discovery_proxy import NAME
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.gitops.destination import LOCAL_SERVER, ClusterNames, Destination
from kube_discovery_proxy.kube import discovery
from kube_discovery_proxy.kube.metadata import Metadata

# With one of these, `status.resources` lists live objects as they are watched, not the manifests.
_COMPARISON_ERRORS = ("ComparisonError", "InvalidSpecError", "UnknownError")
_NOT_COMPARED = "not compared yet"
NO_INVENTORY = "no inventory"
SKIP_RECONCILE = "argocd.argoproj.io/skip-reconcile"
# It names the objects that the prune guard is to let go.
ALLOW_DELETE = f"{NAME}/allow-delete"
_MAX_RELEASE_NAME = 53

# An object's kind, namespace and name.
ObjectName = tuple[Kind, str, str]


class Renderer(Enum):
    """What makes an application's manifests. A chart can test for any entry in discovery."""

    PLAIN = auto()
    # It renders charts only if argocd-cm gives it --enable-helm.
    KUSTOMIZE = auto()
    # Helm, a plugin, or not known.
    CHART = auto()


class _Condition(Struct):
    type: str = ""
    status: str = ""
    reason: str = ""


class _Destination(Struct):
    server: str = ""
    name: str = ""
    namespace: str = ""


class ApplicationSource(Struct, rename="camel"):
    repo_url: str = field(default="", name="repoURL")
    path: str = ""
    chart: str = ""
    target_revision: str = ""
    ref: str = ""
    helm: dict[str, Any] | None = None
    kustomize: dict[str, Any] | None = None
    plugin: dict[str, Any] | None = None


class _SyncPolicy(Struct):
    automated: dict[str, object] | None = None


class _Annotations(Struct):
    skip: str = field(default="", name=SKIP_RECONCILE)
    allow_delete: str = field(default="", name=ALLOW_DELETE)


class _Owner(Struct):
    kind: str = ""
    name: str = ""


class _ArgoMetadata(Metadata):
    owners: list[_Owner] | None = field(default=None, name="ownerReferences")
    annotations: _Annotations = field(default_factory=_Annotations)


class _ArgoSpec(Struct, rename="camel"):
    project: str = ""
    sync_policy: _SyncPolicy | None = None
    destination: _Destination = field(default_factory=_Destination)
    source: ApplicationSource = field(default_factory=ApplicationSource)
    sources: list[ApplicationSource] | None = None


class ArgoResource(Struct, rename="camel", gc=False):
    group: str = ""
    version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    status: str = ""
    hook_type: str = ""
    requires_pruning: bool = False


class _Strategy(Struct):
    force: bool = False


class _SyncOperation(Struct, rename="camel"):
    # With these, the sync leaves all other objects alone.
    resources: list[ArgoResource] | None = None
    sync_options: list[str] | None = None
    sync_strategy: dict[str, _Strategy | None] | None = None

    @property
    def forces(self) -> bool:
        strategies = (self.sync_strategy or {}).values()
        by_strategy = any(strategy and strategy.force for strategy in strategies)
        return by_strategy or "Force=true" in (self.sync_options or ())


class _Initiator(Struct):
    automated: bool = False


class _Operation(Struct, rename="camel"):
    initiated_by: _Initiator = field(default_factory=_Initiator)
    sync: _SyncOperation = field(default_factory=_SyncOperation)


class _SyncResult(Struct):
    resources: list[ArgoResource] | None = None
    revision: str = ""
    revisions: list[str] | None = None


class _OperationState(Struct, rename="camel"):
    phase: str = ""
    operation: _Operation = field(default_factory=_Operation)
    sync_result: _SyncResult = field(default_factory=_SyncResult)


class _Sync(Struct):
    status: str = ""
    revision: str = ""
    revisions: list[str] | None = None


class _ArgoStatus(Struct, rename="camel"):
    resources: list[ArgoResource] | None = None
    conditions: list[_Condition] | None = None
    sync: _Sync = field(default_factory=_Sync)
    operation_state: _OperationState = field(default_factory=_OperationState)
    source_type: str = ""
    source_types: list[str] | None = None
    controller_namespace: str = ""


class SourceState(NamedTuple):
    source: ApplicationSource
    renderer: Renderer
    # The revision that is synced, else the target revision.
    revision: str
    # As the status has it, or empty.
    type: str


class _Base(Struct):
    metadata: Metadata

    @property
    def title(self) -> str:
        return f"{type(self).__name__} {self.metadata.namespace}/{self.metadata.name}"

    @property
    def destination(self) -> Destination:
        return Destination(LOCAL_SERVER)

    @property
    def settings_namespace(self) -> str:
        """The namespace of the argocd-cm that applies to it."""
        return self.metadata.namespace

    def is_local(self, url: str) -> bool | None:
        """Whether it deploys to the cluster that holds it. None if only a Secret could tell."""
        return ClusterNames.local(url).holds(self.destination)

    def last_synced(self) -> Iterator[ObjectName]:
        return iter(())


class Application(_Base):
    """An Application of Argo CD's."""

    metadata: _ArgoMetadata
    spec: _ArgoSpec = field(default_factory=_ArgoSpec)
    status: _ArgoStatus = field(default_factory=_ArgoStatus)
    # The sync that is under way. Argo CD removes it when it ends.
    operation: _Operation = field(default_factory=_Operation)

    @property
    def destination(self) -> Destination:
        return Destination(self.spec.destination.server, self.spec.destination.name)

    @property
    def settings_namespace(self) -> str:
        return self.status.controller_namespace or self.metadata.namespace

    @property
    def error(self) -> str:
        """Why its status does not tell what its manifests hold. Empty if it does."""
        status = self.status
        for condition in status.conditions or ():
            if condition.type in _COMPARISON_ERRORS:
                return condition.type
        compared = status.sync.status != "Unknown" and (status.sync.status or status.resources)
        return "" if compared else _NOT_COMPARED

    @property
    def is_paused(self) -> bool:
        return self.metadata.annotations.skip == "true"

    @property
    def generator(self) -> str:
        """The name of the ApplicationSet that makes it, if one does."""
        owners = self.metadata.owners or ()
        return next((owner.name for owner in owners if owner.kind == "ApplicationSet"), "")

    @property
    def failed_crds(self) -> list[str]:
        """The CRDs that its last sync could not apply, and that are still out of sync."""
        behind = {r.name for r in self.status.resources or () if r.status == "OutOfSync"}
        return [
            resource.name
            for resource in self._last_sync.resources or ()
            if (resource.kind, resource.status) == ("CustomResourceDefinition", "SyncFailed")
            and resource.name in behind
        ]

    @property
    def syncs_itself(self) -> bool:
        automated = self.spec.sync_policy.automated if self.spec.sync_policy else None
        return automated is not None and automated.get("enabled") is not False

    @property
    def prunes_itself(self) -> bool:
        automated = self.spec.sync_policy.automated if self.spec.sync_policy else None
        return self.syncs_itself and bool(automated and automated.get("prune"))

    @property
    def renderer(self) -> Renderer:
        return max(
            (state.renderer for state in self.sources()), key=lambda renderer: renderer.value
        )

    def sources(self) -> Iterator[SourceState]:
        status = self.status
        several = self.spec.sources
        sources = several or [self.spec.source]
        synced = status.sync if status.sync.status == "Synced" else self._last_sync
        types = status.source_types if several else [status.source_type]
        revisions = synced.revisions if several else [synced.revision]
        for source, kind, revision in zip(
            sources, _one_each(types, sources), _one_each(revisions, sources), strict=True
        ):
            yield SourceState(
                source, _renderer(source, kind), revision or source.target_revision, kind
            )

    def objects(self) -> Iterator[ObjectName]:
        return _objects(self.status.resources or [])

    def last_synced(self) -> Iterator[ObjectName]:
        """Name what the last sync applied or failed to apply, and the status lacks.

        A change of version alone starts no sync, so this result can be older than the manifests.
        Only it shows hooks that have gone, and the manifests' versions while a comparison fails.
        """
        synced = [
            resource for resource in self._last_sync.resources or () if resource.status != "Pruned"
        ]
        if synced and not self.error:
            listed = {
                (resource.kind, resource.namespace, resource.name)
                for resource in self.status.resources or ()
            }
            # A live hook with a generated name is listed as it is watched, not as it is written.
            # And a sync result gives a namespace to an object that has none.
            synced = [
                resource
                for resource in synced
                if resource.hook_type
                or (
                    resource.status != "Synced"
                    and listed.isdisjoint(
                        (resource.kind, n, resource.name) for n in (resource.namespace, "")
                    )
                )
            ]
        return _objects(synced)

    @property
    def _last_sync(self) -> _SyncResult:
        return self.status.operation_state.sync_result


def _objects(resources: list[ArgoResource]) -> Iterator[ObjectName]:
    return ((Kind(r.group, r.version, r.kind), r.namespace, r.name) for r in resources)


def _one_each(values: list[str] | None, sources: list[ApplicationSource]) -> list[str]:
    """Give one value for each source. A status with another number of them is outdated."""
    return values if values and len(values) == len(sources) else [""] * len(sources)


def _renderer(source: ApplicationSource, source_type: str) -> Renderer:
    if source.ref and not (source.path or source.chart):
        return Renderer.PLAIN  # it only holds value files for another source
    if source.chart or source.helm or source.plugin is not None:
        return Renderer.CHART  # even if the status has not caught up
    known = {"Directory": Renderer.PLAIN, "Kustomize": Renderer.KUSTOMIZE}
    return known.get(source_type, Renderer.CHART)


class _FluxSpec(Struct, rename="camel"):
    kube_config: dict[str, object] | None = None
    release_name: str = ""
    target_namespace: str = ""
    storage_namespace: str = ""
    suspend: bool = False


class _FluxEntry(Struct, gc=False):
    id: str
    v: str


class _Inventory(Struct):
    entries: list[_FluxEntry] | None = None


class _FluxStatus(Struct):
    inventory: _Inventory | None = None
    conditions: list[_Condition] | None = None


class _Flux(_Base):
    spec: _FluxSpec = field(default_factory=_FluxSpec)
    status: _FluxStatus = field(default_factory=_FluxStatus)

    @property
    def destination(self) -> Destination:
        return Destination("another cluster" if self.spec.kube_config else LOCAL_SERVER)

    @property
    def error(self) -> str:
        for condition in self.status.conditions or ():
            if (condition.type, condition.status) == ("Ready", "False"):
                return condition.reason or "not ready"
        return "" if self.status.inventory else NO_INVENTORY

    def objects(self) -> Iterator[ObjectName]:
        for entry in (self.status.inventory and self.status.inventory.entries) or ():
            # namespace_name_group_kind, where the name has "__" for each colon
            if entry.id.count("_") >= 3:
                namespace, rest = entry.id.split("_", 1)
                name, group, kind = rest.rsplit("_", 2)
                yield Kind(group, entry.v, kind), namespace, name.replace("__", ":")


class Kustomization(_Flux):
    """A Kustomization of Flux's."""

    renderer = Renderer.PLAIN


class HelmRelease(_Flux):
    """A HelmRelease of Flux's."""

    renderer = Renderer.CHART

    @property
    def release(self) -> tuple[str, str]:
        """The namespace and the name of its Helm release."""
        spec = self.spec
        name = release_name(spec.release_name, spec.target_namespace, self.metadata.name)
        return spec.storage_namespace or self.metadata.namespace, name


def release_name(given: str, target_namespace: str, own_name: str) -> str:
    """Name the Helm release of a HelmRelease, as helm-controller does."""
    name = given or "-".join(filter(None, (target_namespace, own_name)))
    if len(name) > _MAX_RELEASE_NAME:
        return f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    return name


AnyApplication = Application | Kustomization | HelmRelease


def decode(data: bytes | msgspec.Raw, shape: type[AnyApplication]) -> AnyApplication:
    """One of an unknown shape counts as having no status, and does not stop the others."""
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, RecursionError):
        metadata = msgspec.to_builtins(discovery.parse(data, _Base))
        bare: AnyApplication = msgspec.convert(metadata, shape)
        return bare
