"""HorizontalPodAutoscaler in autoscaling/v2beta1."""

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.manifests.edits import Cursor, Edit, Set

FRAGILE = ("spec.metrics",)

# Each old field with its new name and its type. Of those that a metric has, the first decides.
_TARGETS = (
    ("targetAverageUtilization", "averageUtilization", "Utilization"),
    ("averageValue", "averageValue", "AverageValue"),
    ("targetValue", "value", "Value"),
    ("targetAverageValue", "averageValue", "AverageValue"),
)


def convert(item: Cursor, old: Kind) -> list[Edit]:
    behavior = item["metadata.annotations"].child("autoscaling.alpha.kubernetes.io/behavior")
    if behavior:
        raise behavior.refuse("is not read in v2; write it as spec.behavior")
    edits = []
    for metric in item["spec.metrics"]:
        for key in ("resource", "containerResource", "pods", "object", "external"):
            if source := metric[key]:
                edits += _source(source, is_object=key == "object")
    return edits


def _source(source: Cursor, *, is_object: bool) -> list[Edit]:
    targets = [target for target in _TARGETS if source[target[0]]]
    if not targets or (source["target"] and not is_object):
        raise source.refuse("has no target in the form of v2beta1")
    edits = source["target"].move(source["describedObject"])
    edits += source["metricName"].move(source["metric.name"])
    for selector in ("selector", "metricSelector"):
        edits += source[selector].move(source["metric.selector"])
    edits.append(Set(source["target.type"].path, targets[0][2]))
    for old, new, _ in targets:
        edits += source[old].move(source["target"][new])
    return edits
