"""Converting an object to the version that replaces its own. It keeps its meaning, or is refused.

A converter takes a value and gives edits, in one module for each family of kinds. `find` is the one
way to them, and `manifests.splice` makes the edits to a text.
"""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.convert import (
    admission,
    autoscaling,
    crds,
    devices,
    ingress,
    others,
    vendors,
    workloads,
)
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.manifests.edits import Cursor, Edit, RefusedError


class Converter(NamedTuple):
    convert: Callable[[Cursor, Kind], list[Edit]]
    # The fields that a patch cannot set in the same way before and after, with no list indexes.
    fragile: tuple[str, ...] = ()


_SAME = Converter(others.nothing)
_ROLES = "Role ClusterRole"
_BINDINGS = "RoleBinding ClusterRoleBinding"
_CLAIMS = "ResourceClaim ResourceClaimTemplate"
_WORKLOAD = Converter(workloads.convert, workloads.FRAGILE)
_INGRESS = Converter(ingress.convert, ingress.FRAGILE)

# By group, without its ".k8s.io"; then versions, and kinds.
_TABLE: list[tuple[str, str, str, Converter]] = [
    ("extensions", "v1beta1", "Ingress", _INGRESS),
    ("extensions", "v1beta1", "Deployment DaemonSet ReplicaSet", _WORKLOAD),
    ("extensions", "v1beta1", "NetworkPolicy", _SAME),
    ("apps", "v1beta1", "Deployment StatefulSet ReplicaSet", _WORKLOAD),
    ("apps", "v1beta1 v1beta2", "ControllerRevision", _SAME),
    ("apps", "v1beta2", "Deployment DaemonSet ReplicaSet StatefulSet", _SAME),
    ("networking", "v1beta1", "Ingress", _INGRESS),
    ("networking", "v1beta1", "IngressClass IPAddress ServiceCIDR", _SAME),
    (
        "admissionregistration",
        "v1beta1",
        "MutatingWebhookConfiguration ValidatingWebhookConfiguration",
        Converter(admission.convert, admission.FRAGILE),
    ),
    ("admissionregistration", "v1alpha1 v1beta1", "ValidatingAdmissionPolicy", _SAME),
    (
        "admissionregistration",
        "v1alpha1 v1beta1",
        "ValidatingAdmissionPolicyBinding",
        Converter(admission.binding, ("spec.paramRef",)),
    ),
    (
        "admissionregistration",
        "v1beta1",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding",
        _SAME,
    ),
    ("certificates", "v1beta1", "ClusterTrustBundle", _SAME),
    ("apiextensions", "v1beta1", "CustomResourceDefinition", Converter(crds.convert, crds.FRAGILE)),
    ("apiregistration", "v1beta1", "APIService", _SAME),
    ("authentication", "v1alpha1 v1beta1", "TokenReview SelfSubjectReview", _SAME),
    ("authorization", "v1beta1", "SelfSubjectAccessReview SelfSubjectRulesReview", _SAME),
    (
        "authorization",
        "v1beta1",
        "SubjectAccessReview LocalSubjectAccessReview",
        Converter(others.access_review, ("spec.group",)),
    ),
    (
        "autoscaling",
        "v2beta1",
        "HorizontalPodAutoscaler",
        Converter(autoscaling.convert, autoscaling.FRAGILE),
    ),
    ("autoscaling", "v2beta2", "HorizontalPodAutoscaler", _SAME),
    ("batch", "v1beta1", "CronJob", _SAME),
    (
        "certificates",
        "v1beta1",
        "CertificateSigningRequest",
        Converter(others.signing_request, ("spec.signerName",)),
    ),
    ("coordination", "v1beta1", "Lease", _SAME),
    (
        "discovery",
        "v1beta1",
        "EndpointSlice",
        Converter(others.endpoint_slice, ("endpoints.topology",)),
    ),
    ("events", "v1beta1", "Event", Converter(others.event)),
    ("flowcontrol.apiserver", "v1beta1 v1beta2 v1beta3", "FlowSchema", _SAME),
    (
        "flowcontrol.apiserver",
        "v1beta1 v1beta2 v1beta3",
        "PriorityLevelConfiguration",
        Converter(others.priority_level, ("spec.limited",)),
    ),
    ("node", "v1alpha1", "RuntimeClass", Converter(others.alpha_runtime_class, ("spec",))),
    ("node", "v1beta1", "RuntimeClass", _SAME),
    (
        "policy",
        "v1beta1",
        "PodDisruptionBudget",
        Converter(others.disruption_budget, ("spec.selector",)),
    ),
    (
        "rbac.authorization",
        "v1alpha1",
        _BINDINGS,
        Converter(others.alpha_binding, ("subjects.apiVersion",)),
    ),
    ("rbac.authorization", "v1alpha1 v1beta1", _ROLES, _SAME),
    ("rbac.authorization", "v1beta1", _BINDINGS, _SAME),
    ("resource", "v1alpha3 v1beta1", _CLAIMS, Converter(devices.claim, ("spec",))),
    ("resource", "v1alpha3 v1beta1 v1beta2", "DeviceClass", Converter(devices.device_class)),
    ("resource", "v1beta1", "ResourceSlice", Converter(devices.resource_slice, ("spec.devices",))),
    ("resource", "v1beta2", f"{_CLAIMS} ResourceSlice", _SAME),
    ("scheduling", "v1alpha1 v1beta1", "PriorityClass", _SAME),
    (
        "storage",
        "v1alpha1 v1beta1",
        "StorageClass CSIDriver CSINode CSIStorageCapacity VolumeAttachment VolumeAttributesClass",
        _SAME,
    ),
]
CONVERTERS = {
    kind: converter
    for group, versions, kinds, converter in _TABLE
    for kind in lifecycle.BY_KIND
    if kind.group.removesuffix(".k8s.io") == group
    and kind.version in versions.split()
    and kind.kind in kinds.split()
}


# Why each of the other removed APIs that have a replacement has no converter, by a glob.
NOT_CONVERTED = {
    "*/v?alpha?/*": "an alpha API may change in any release, so its fields prove no meaning",
    "extensions/v1beta1/PodSecurityPolicy": "its replacement has been removed too",
    "*/PodCertificateRequest": "only a kubelet makes one",
    "*/DeviceTaintRule": "its two versions have not been compared",
    "*/StorageVersionMigration": "it is a request that is carried out once; make a new one",
}


def find(
    old: Kind, target: Release, picks: Callable[[Kind], bool], known: KnownCrds
) -> tuple[Kind, Converter]:
    """Find the kind to convert an old one to, and its converter, or raise `RefusedError`."""
    if old not in lifecycle.BY_KIND:
        kind, convert, fragile = vendors.conversion(old, picks, known)
        return kind, Converter(convert, fragile)
    new = lifecycle.best(lifecycle.TABLE[lifecycle.BY_KIND[old]].replacement, target)
    if new is None or new not in lifecycle.served_by(target):
        raise RefusedError(f"{target} serves nothing that replaces it")
    if old not in CONVERTERS:
        raise RefusedError(f"{reason(old) or 'it is another kind'}; write it as {new} by hand")
    return new, CONVERTERS[old]


def reason(old: Kind) -> str:
    return next((why for glob, why in NOT_CONVERTED.items() if fnmatchcase(str(old), glob)), "")
