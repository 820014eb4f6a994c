"""Deployments, DaemonSets, ReplicaSets and StatefulSets of `extensions` and `apps/v1beta1`."""

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.manifests.edits import Cursor, Edit

FRAGILE = (
    "spec.strategy",
    "spec.updateStrategy",
    "spec.rollbackTo",
    "spec.templateGeneration",
)
# Where `extensions` had no limit. The apiserver writes it like this too.
_UNLIMITED = 2**31 - 1


def convert(item: Cursor, old: Kind) -> list[Edit]:
    spec = item["spec"]
    if spec["rollbackTo"]:
        raise spec["rollbackTo"].refuse("is not in apps/v1; roll back in Git, and remove it")
    edits = _from_template(item) + spec["templateGeneration"].remove()
    if old.kind in ("DaemonSet", "StatefulSet"):
        edits += spec["updateStrategy.type"].default("OnDelete")
    elif old.kind == "Deployment" and old.group == "apps":
        edits += spec["revisionHistoryLimit"].default(2)
    elif old.kind == "Deployment":
        if spec["strategy.type"].value != "Recreate":
            for limit in ("maxSurge", "maxUnavailable"):
                edits += spec["strategy.rollingUpdate"][limit].default(1)
        for limit in ("revisionHistoryLimit", "progressDeadlineSeconds"):
            edits += spec[limit].default(_UNLIMITED)
    return edits


def _from_template(item: Cursor) -> list[Edit]:
    """Write out the selector and the labels that these versions took from the pods'."""
    labels = item["spec.template.metadata.labels"]
    selector = item["spec.selector"]
    if not (selector or labels.value):
        raise selector.refuse("is required in apps/v1, and the pods have no label to make it from")
    edits = [] if selector else labels.copy(selector["matchLabels"])
    if labels.value and not item["metadata.labels"].value:
        edits += labels.copy(item["metadata.labels"])
    return edits
