"""Moving a patch to the new version of its object. It gets no default, which would override."""

import re
from collections.abc import Iterator

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind, api_version
from kube_discovery_proxy.convert import ingress
from kube_discovery_proxy.manifests.edits import Cursor, Edit, RefusedError, Set
from kube_discovery_proxy.manifests.objects import kind_of
from kube_discovery_proxy.manifests.pointers import field_of


def moved(patch: Cursor, old: Kind, new: Kind, fragile: tuple[str, ...]) -> list[Edit]:
    """Read a list of JSON operations, or a merge patch."""
    if isinstance(patch.value, list):
        return [edit for field in patch for edit in _operation(field, old, fragile)]
    edits: list[Edit] = []
    if kind_of(patch) == old:
        edits.append(Set(patch["apiVersion"].path, api_version(new.group, new.version)))
    if old in lifecycle.BY_KIND and old.kind == "Ingress" and not patch["spec.backend"]:
        return edits + ingress.convert(patch, old)  # its rules replace all rules
    check(tuple(_fields(patch, "")), fragile)
    return edits


def check(fields: tuple[str, ...], fragile: tuple[str, ...]) -> None:
    for field in filter(None, fields):
        for other in fragile:
            if f"{field}.".startswith(f"{other}.") or other.startswith(f"{field}."):
                raise RefusedError(f"it touches {field}, which the conversion changes or rests on")


def _operation(operation: Cursor, old: Kind, fragile: tuple[str, ...]) -> list[Edit]:
    path = operation["path"]
    value = operation["value"]
    field = re.fullmatch(r"(/spec/backend|/spec/rules/.*/backend)/service(Name|Port)", path.text)
    if old.kind == "Ingress" and field and operation["op"].value in ("add", "replace"):
        service = f"{field[1].replace('/spec/backend', '/spec/defaultBackend')}/service"
        if field[2] == "Name":
            return [Set(path.path, f"{service}/name")]
        port = {ingress.port_field(value): value.value}
        return [Set(path.path, f"{service}/port"), Set(value.path, port)]
    check((field_of(path.text), field_of(operation["from"].text)), ("apiVersion", *fragile))
    return []


def _fields(place: Cursor, field: str) -> Iterator[str]:
    """Name the fields that a patch sets. A `$patch` directive stands for all beside it."""
    if not (isinstance(place.value, dict | list) and place.value):
        yield field
    for entry in place:
        step = entry.path[-1]
        is_named = isinstance(step, str) and not step.startswith("$")
        yield from _fields(entry, f"{field}.{step}".lstrip(".") if is_named else field)
