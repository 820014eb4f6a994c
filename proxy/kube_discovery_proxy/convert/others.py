"""The kinds in which one thing changes."""

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.manifests.edits import Cursor, Edit, Remove, Set

_ZONE = "topology.kubernetes.io/zone"
_KEEPS_ZERO = "flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares"
_EVENT_FIELDS = (
    "eventTime",
    "type",
    "reason",
    "action",
    "reportingController",
    "reportingInstance",
)
_OLD_EVENT_FIELDS = ("Source", "FirstTimestamp", "LastTimestamp", "Count")


def nothing(item: Cursor, old: Kind) -> list[Edit]:
    return []


def disruption_budget(item: Cursor, old: Kind) -> list[Edit]:
    """Remove an empty selector. It matched no pod, and in v1 would match all."""
    selector = item["spec.selector"]
    return [] if any(part.value for part in selector) else selector.remove()


def priority_level(item: Cursor, old: Kind) -> list[Edit]:
    """Convert a PriorityLevelConfiguration, whose old versions took 0 for the default."""
    limited = item["spec.limited"]
    new = limited["nominalConcurrencyShares"]
    shares = new if old.version == "v1beta3" else limited["assuredConcurrencyShares"]
    mark = item["metadata.annotations"].child(_KEEPS_ZERO)
    is_marked = _KEEPS_ZERO in (item["metadata.annotations"].value or ())
    edits: list[Edit] = [Remove(mark.path)] if is_marked else []  # v1 refuses it, and keeps a 0
    if is_marked and old.version == "v1beta3":
        edits += shares.default(0) if limited else []
    elif shares.value == 0:
        edits.append(Set(shares.path, 30))
    return edits + ([] if shares is new else shares.move(new))


def endpoint_slice(item: Cursor, old: Kind) -> list[Edit]:
    edits = []
    for endpoint in item["endpoints"]:
        topology = endpoint["topology"]
        for other in topology:
            if other.path[-1] != _ZONE:
                raise other.refuse("cannot be written in v1, which has only zone and nodeName")
        edits += topology.child(_ZONE).move(endpoint["zone"]) + topology.remove()
    return edits


def signing_request(item: Cursor, old: Kind) -> list[Edit]:
    signer = item["spec.signerName"]
    if signer.text in ("", "kubernetes.io/legacy-unknown"):
        raise signer.refuse("must name a signer in v1; choose the one that is to sign it")
    return item["spec.usages"].default(["digital signature", "key encipherment"])


def event(item: Cursor, old: Kind) -> list[Edit]:
    for key in _EVENT_FIELDS:
        if not item[key].value:
            raise item[key].refuse("is required in v1")
    for key in _OLD_EVENT_FIELDS:
        if item[f"deprecated{key}"].value:
            raise item[f"deprecated{key}"].refuse("cannot be written in v1")
    return []


def access_review(item: Cursor, old: Kind) -> list[Edit]:
    return item["spec.group"].move(item["spec.groups"])


def alpha_binding(item: Cursor, old: Kind) -> list[Edit]:
    """Convert the subjects, which named a version and now name only a group."""
    edits: list[Edit] = []
    for subject in item["subjects"]:
        edits += [Remove(subject["apiVersion"].path)] if subject["apiVersion"] else []
        if (subject["kind"].value, subject["name"].value) == ("User", "*"):
            raise subject.refuse("meant all users; name the group system:authenticated instead")
    return edits


def alpha_runtime_class(item: Cursor, old: Kind) -> list[Edit]:
    spec = item["spec"]
    names = {"runtimeHandler": "handler", "overhead": "overhead", "scheduling": "scheduling"}
    return [e for key, new in names.items() for e in spec[key].move(item[new])] + spec.remove()
