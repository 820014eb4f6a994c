"""What an object's metadata tells of how it was written, and of who owns it."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from kube_discovery_proxy import NAME
from kube_discovery_proxy.kube.managed_fields import LAST_APPLIED

# `migrate crds` moves managedFields, and so notes here what they said: a version, and the time of
# Argo CD's last write. Any later write of Argo CD's makes it void.
WRITTEN_AS = f"{NAME}/written-as"
# The version of an object that has no trace of Argo CD's write. The apiserver erases such a trace
# once the version that it names is gone.
ERASED = "?"
# The annotations, each with its value, that keep Helm, Flux and Argo CD from deleting an object.
HELM_KEEP = ("helm.sh/resource-policy", "keep")
FLUX_KEEP = ("kustomize.toolkit.fluxcd.io/prune", "disabled")
ARGO_CD_KEEP = ("argocd.argoproj.io/sync-options", "Prune=false")

_TRACKING = "argocd.argoproj.io/tracking-id"


class Installer(NamedTuple):
    """A Helm release, or a Kustomization of Flux's."""

    kind: str
    namespace: str
    name: str

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class TrackedBy(NamedTuple):
    """The name of an Application. The namespace is empty if it is Argo CD's own."""

    namespace: str
    name: str


class Written(msgspec.Struct, rename="camel"):
    """The part of an object's metadata that tells how it was written."""

    annotations: dict[str, str] | None = None
    labels: dict[str, str] | None = None
    managed_fields: list[dict[str, Any]] | None = None
    deletion_timestamp: str | None = None
    name: str = ""
    namespace: str = ""

    @property
    def api_version(self) -> str:
        """The version in which Argo CD last wrote the object, or else `ERASED`."""
        entries = self._entries
        noted, _, time = self._annotation(WRITTEN_AS).partition(" ")
        if noted and (time == self.time or not entries):
            return noted
        if applied := [entry for entry in entries if entry.get("operation") == "Apply"]:
            return str(applied[-1].get("apiVersion") or ERASED)
        with suppress(KeyError, ValueError, TypeError, RecursionError):
            return str(json.loads(self._annotation(LAST_APPLIED))["apiVersion"])
        return str(entries[-1].get("apiVersion") or ERASED) if entries else ERASED

    @property
    def time(self) -> str:
        """When Argo CD last changed the object."""
        return str(self._entries[-1].get("time") or "") if self._entries else ""

    @property
    def is_hook(self) -> bool:
        """Whether Argo CD takes it for a hook, which it never prunes."""
        if own := self._annotation("argocd.argoproj.io/hook"):
            return own.strip() != "Skip"
        return self._annotation("helm.sh/hook") not in ("", "crd-install")

    @property
    def is_forced(self) -> bool:
        """Whether Argo CD may delete it in order to create it again."""
        return "Force=true" in self._sync_options

    @property
    def is_kept(self) -> bool:
        """Whether someone has asked Helm or Flux to leave it behind, if only in a wrong form."""
        marks = (self.labels or {}) | (self.annotations or {})
        return any(marks.get(key, "").lower() == value for key, value in (HELM_KEEP, FLUX_KEEP))

    @property
    def is_left_by_helm(self) -> bool:
        """Whether it outlives an upgrade that lacks it. Helm takes just this annotation."""
        key, value = HELM_KEEP
        return self._annotation(key) == value or bool(self._annotation("helm.sh/hook"))

    @property
    def is_left_by_flux(self) -> bool:
        """Whether a Kustomization never prunes it. Flux takes a label too, in any letter case."""
        key, value = FLUX_KEEP
        return value in (self._annotation(key).lower(), (self.labels or {}).get(key, "").lower())

    @property
    def is_left_by_argo_cd(self) -> bool:
        """Whether Argo CD never prunes it unasked."""
        return self.is_hook or not self._sync_options.isdisjoint({ARGO_CD_KEEP[1], "Prune=confirm"})

    @property
    def is_annotated(self) -> bool:
        """Whether Argo CD tracks it by an annotation, and not by a label."""
        return bool(self._annotation(_TRACKING))

    @property
    def installation_id(self) -> str:
        return self._annotation("argocd.argoproj.io/installation-id")

    @property
    def applications(self) -> list[TrackedBy]:
        """The Applications that may track it, the likeliest first.

        The label that tracks is the user's choice, so any label's value may be the name.
        """
        if self.is_annotated:
            names = [self._annotation(_TRACKING).partition(":")[0]]
        else:
            labels = self.labels or {}
            names = [labels[key] for key in sorted(labels, key=lambda key: "instance" not in key)]
        return [_tracked_by(name) for name in dict.fromkeys(names) if name]

    @property
    def helm_release(self) -> Installer | None:
        name = self._annotation("meta.helm.sh/release-name")
        namespace = self._annotation("meta.helm.sh/release-namespace")
        return Installer("Helm release", namespace, name) if name and namespace else None

    @property
    def kustomization(self) -> Installer | None:
        labels = self.labels or {}
        name = labels.get("kustomize.toolkit.fluxcd.io/name")
        namespace = labels.get("kustomize.toolkit.fluxcd.io/namespace")
        return Installer("Kustomization", namespace, name) if name and namespace else None

    @property
    def _entries(self) -> list[dict[str, Any]]:
        entries = self.managed_fields or ()
        own = [entry for entry in entries if str(entry.get("manager")).startswith("argocd")]
        return sorted(own, key=lambda entry: entry.get("time") or "")

    @property
    def _sync_options(self) -> set[str]:
        return {option.strip() for option in self._annotation(ARGO_CD_KEEP[0]).split(",")}

    def _annotation(self, key: str) -> str:
        return (self.annotations or {}).get(key, "")


class WrittenObject(msgspec.Struct):
    metadata: Written


def _tracked_by(instance_name: str) -> TrackedBy:
    namespace, _, name = instance_name.rpartition("_")
    return TrackedBy(namespace, name)
