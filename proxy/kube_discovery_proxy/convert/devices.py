"""Dynamic resource allocation, before v1beta2 gave it today's shape."""

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.manifests.edits import Cursor, Edit, Remove


def claim(item: Cursor, old: Kind) -> list[Edit]:
    """Move each request for one class of devices under `exactly`."""
    spec = item["spec.spec" if old.kind == "ResourceClaimTemplate" else "spec"]
    if spec["controller"]:
        raise spec["controller"].refuse("has no equivalent; a driver now publishes ResourceSlices")
    edits: list[Edit] = []
    for request in spec["devices.requests"]:
        for field in request:
            key = str(field.path[-1])
            if key in ("name", "firstAvailable"):
                continue
            if request["firstAvailable"].value and field.value in (None, "", [], 0):
                edits.append(Remove(field.path))  # as Go writes it; `exactly` may not be beside it
            else:
                edits += field.move(request["exactly"].child(key))
    return edits


def device_class(item: Cursor, old: Kind) -> list[Edit]:
    if nodes := item["spec.suitableNodes"]:
        raise nodes.refuse("has no equivalent; a driver now publishes ResourceSlices")
    return []


def resource_slice(item: Cursor, old: Kind) -> list[Edit]:
    edits = []
    for device in item["spec.devices"]:
        for field in device["basic"]:
            edits += field.move(device.child(str(field.path[-1])))
        edits += device["basic"].remove()
    return edits
