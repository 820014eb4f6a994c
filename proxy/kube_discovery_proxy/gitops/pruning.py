"""What an object's metadata tells of how Argo CD has written it, and of who owns it."""

import json
from contextlib import suppress
from typing import Any

import msgspec

from kube_discovery_proxy import NAME

# `migrate crds` moves managedFields, and so notes here what they said: a version, and the time of
# Argo CD's last write. Any later write of Argo CD's makes it void.
WRITTEN_AS = f"{NAME}/written-as"
# Of an object with no managedFields at all. They are erased once a version that they name is gone.
ERASED = "?"
# With tracking by a label of the user's choice, each label's value may be the Application's name.
MAX_LABELS = 16

_TRACKING = "argocd.argoproj.io/tracking-id"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_HOOKS = ("argocd.argoproj.io/hook", "helm.sh/hook")


class Written(msgspec.Struct, rename="camel"):
    """The part of an object's metadata that tells how it was written."""

    annotations: dict[str, str] | None = None
    labels: dict[str, str] | None = None
    managed_fields: list[dict[str, Any]] | None = None

    @property
    def api_version(self) -> str:
        """The version in which Argo CD last wrote the object. It is empty if Argo CD has not."""
        annotations, entries = self.annotations or {}, self._entries
        noted, _, time = annotations.get(WRITTEN_AS, "").partition(" ")
        if noted and (time == self.time or not entries):
            return noted
        if applied := [each for each in entries if each.get("operation") == "Apply"]:
            return str(applied[-1].get("apiVersion", ""))
        with suppress(KeyError, ValueError, TypeError, RecursionError):
            return str(json.loads(annotations[_LAST_APPLIED])["apiVersion"])
        if entries:
            return str(entries[-1].get("apiVersion", ""))
        return "" if self.managed_fields else ERASED

    @property
    def time(self) -> str:
        """When Argo CD last changed the object."""
        return str(self._entries[-1].get("time") or "") if self._entries else ""

    @property
    def is_deleted_to_be_made_again(self) -> bool:
        """Whether it is a hook, or is synced with Force."""
        annotations = self.annotations or {}
        options = annotations.get("argocd.argoproj.io/sync-options", "").replace(" ", "").split(",")
        return "Force=true" in options or any(key in annotations for key in _HOOKS)

    @property
    def is_annotated(self) -> bool:
        """Whether Argo CD tracks it by an annotation, and not by a label."""
        return _TRACKING in (self.annotations or {})

    @property
    def applications(self) -> list[tuple[str, str]]:
        """The Applications that may track it. The namespace is empty if it is Argo CD's own."""
        tracked = (self.annotations or {}).get(_TRACKING, "").partition(":")[0]
        labels = sorted((self.labels or {}).items(), key=lambda each: "instance" not in each[0])
        names = [tracked] if tracked else [value for _, value in labels[:MAX_LABELS] if value]
        return [name.rpartition("_")[::2] for name in dict.fromkeys(names)]

    @property
    def _entries(self) -> list[dict[str, Any]]:
        own = (e for e in self.managed_fields or () if str(e.get("manager")).startswith("argocd"))
        return sorted(own, key=lambda each: each.get("time") or "")


class RefusedDelete(msgspec.Struct, frozen=True):
    """A delete of Argo CD's that the prune guard has refused."""

    # `prune` or `crd`.
    rule: str
    api: str
    object: str
    application: str
    message: str
    next_step: str
