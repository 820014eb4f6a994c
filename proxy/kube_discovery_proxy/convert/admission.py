"""Webhook configurations, and the bindings of admission policies."""

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.manifests.edits import Cursor, Edit, Set

FRAGILE = ("webhooks.sideEffects",)

_OLD_DEFAULTS = {
    "failurePolicy": "Ignore",
    "matchPolicy": "Exact",
    "timeoutSeconds": 30,
}


def convert(item: Cursor, old: Kind) -> list[Edit]:
    edits = []
    names = set()
    for webhook in item["webhooks"]:
        if webhook["sideEffects"].text not in ("None", "NoneOnDryRun"):
            raise webhook["sideEffects"].refuse(
                "must be None or NoneOnDryRun in v1; ask the webhook's author which is true"
            )
        if webhook["name"].text in names:
            raise webhook["name"].refuse("is there twice, which v1 does not allow")
        names.add(webhook["name"].text)
        for key, value in _OLD_DEFAULTS.items():
            edits += webhook[key].default(value)
        versions = webhook["admissionReviewVersions"]
        if not versions.value:
            edits.append(Set(versions.path, ["v1beta1"]))
    return edits


def binding(item: Cursor, old: Kind) -> list[Edit]:
    """Convert a ValidatingAdmissionPolicyBinding. Only v1alpha1 had a default here."""
    reference = item["spec.paramRef"]
    return reference["parameterNotFoundAction"].default("Deny") if reference else []
