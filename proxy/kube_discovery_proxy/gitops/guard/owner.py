"""What the guard needs to know of an Argo CD Application."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from kube_discovery_proxy.gitops.applications import (
    ALLOW_DELETE,
    Application,
    ArgoResource,
    Renderer,
)
from kube_discovery_proxy.gitops.destination import Destination


class ObjectKey(NamedTuple):
    """An object as Argo CD names it, whatever its version."""

    group: str
    kind: str
    namespace: str
    name: str

    @property
    def spelled(self) -> str:
        """The object as the annotation `allow-delete` takes it."""
        return "/".join(part for part in (self.kind, self.namespace, self.name) if part)


class Listed(NamedTuple):
    """What an Application's status says of one object."""

    version: str
    requires_pruning: bool = False
    is_synced: bool = False


@dataclass(frozen=True)
class Owner:
    namespace: str
    name: str
    destination: Destination
    # The namespace of its Argo CD.
    settings_namespace: str
    renderer: Renderer
    listed: Mapping[ObjectKey, Listed] = field(default_factory=dict)
    is_being_deleted: bool = False
    # False while `listed` has the live objects, and not those of the manifests.
    is_compared: bool = True
    # The entries of the annotation `allow-delete`, in lower case.
    allowed: frozenset[str] = frozenset()
    # The objects of a sync under way that somebody has started to prune just those.
    chosen: frozenset[ObjectKey] = frozenset()
    # Whether the whole sync under way has Force.
    forces: bool = False
    last_sync_succeeded: bool = False
    # Whether the last sync was an automatic one, and such syncs no longer prune.
    has_stopped_pruning: bool = False

    @classmethod
    def of(cls, application: Application) -> Self:
        status = application.status
        listed = {
            _key(entry): Listed(entry.version, entry.requires_pruning, entry.status == "Synced")
            for entry in status.resources or ()
        }
        annotation = application.metadata.annotations.allow_delete
        last_sync = status.operation_state
        return cls(
            namespace=application.metadata.namespace,
            name=application.metadata.name,
            destination=application.destination,
            settings_namespace=application.settings_namespace,
            renderer=application.renderer,
            listed=listed,
            is_being_deleted=bool(application.metadata.deletion_timestamp),
            is_compared=not application.error,
            allowed=frozenset(annotation.lower().replace(",", " ").split()),
            chosen=_chosen(application, listed),
            forces=application.operation.sync.forces,
            last_sync_succeeded=last_sync.phase == "Succeeded",
            has_stopped_pruning=(
                last_sync.operation.initiated_by.automated and not application.prunes_itself
            ),
        )

    @property
    def title(self) -> str:
        return f"Application {self.namespace}/{self.name}"

    def prunes(self, key: ObjectKey) -> bool:
        return key in self.listed and self.listed[key].requires_pruning

    def lets_go(self, key: ObjectKey) -> bool:
        """Whether somebody has asked for this very delete, by the annotation or by a sync."""
        spellings = (key.spelled.lower(), f"{key.kind}/{key.name}".lower())
        return key in self.chosen or not self.allowed.isdisjoint(spellings)

    def still_deletes(self, key: ObjectKey) -> bool:
        """Whether a delete that was refused is still in this Application's way."""
        if key not in self.listed or self.last_sync_succeeded:
            return False
        if self.prunes(key):
            return not self.has_stopped_pruning
        return not self.listed[key].is_synced


def ways_to_let_go(key: ObjectKey) -> str:
    """Word the two ways that need neither kubectl nor a right on the cluster."""
    return (
        "sync only this resource with Prune, or annotate the Application with "
        f"{ALLOW_DELETE}: {key.spelled} and sync again"
    )


SYNC_THE_REST = (
    "To keep it and sync the rest, sync without Prune, or set prune: false in the Application's "
    "syncPolicy.automated."
)


def _key(entry: ArgoResource) -> ObjectKey:
    return ObjectKey(entry.group, entry.kind, entry.namespace, entry.name)


def _chosen(application: Application, listed: Mapping[ObjectKey, Listed]) -> frozenset[ObjectKey]:
    """Find the objects of a manual sync that names nothing but objects to prune.

    A sync of everything proves no intent, since CI starts those too.
    """
    operation = application.operation
    if operation.initiated_by.automated:
        return frozenset()
    named = {_key(entry) for entry in operation.sync.resources or ()}
    # A name with no namespace stands for the objects of that name in all of them.
    chosen = {key for key in listed if key in named or key._replace(namespace="") in named}
    if all(listed[key].requires_pruning for key in chosen):
        return frozenset(chosen)
    return frozenset()
