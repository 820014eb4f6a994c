"""CustomResourceDefinition."""

from kube_discovery_proxy.apis.keywords import PRESERVE
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.convert import schemas
from kube_discovery_proxy.manifests.edits import Cursor, Edit, Remove, Set

FRAGILE = tuple(
    f"spec.{field}"
    for field in (
        *("version", "versions", "validation", "subresources", "additionalPrinterColumns"),
        *("conversion", "preserveUnknownFields"),
    )
)

_APPROVAL = "api-approved.kubernetes.io"
# What moves from the top into each version, and its name there.
_PER_VERSION = {
    "validation": "schema",
    "subresources": "subresources",
    "additionalPrinterColumns": "additionalPrinterColumns",
}


def convert(item: Cursor, old: Kind) -> list[Edit]:
    spec = item["spec"]
    is_protected = f".{spec['group'].text}".endswith((".k8s.io", ".kubernetes.io"))
    if is_protected and not item["metadata.annotations"].child(_APPROVAL):
        raise spec["group"].refuse(f"is Kubernetes' own, and v1 demands the annotation {_APPROVAL}")
    preserves = spec["preserveUnknownFields"].value is not False
    edits = spec["scope"].default("Namespaced") + _conversion(spec["conversion"])
    edits += spec["preserveUnknownFields"].remove() if preserves else []

    versions = list(spec["versions"])
    for holder in (spec, *versions):
        for column in holder["additionalPrinterColumns"]:
            edits += column["JSONPath"].move(column["jsonPath"])
    has_shared_schema = bool(spec["validation.openAPIV3Schema"])
    if has_shared_schema:
        edits += schemas.convert(spec["validation.openAPIV3Schema"], preserves=preserves)
    if versions:
        edits += spec["version"].remove()
    elif spec["version"]:
        versions = [Cursor({}, (*spec["versions"].path, 0))]
        edits += [Set(spec["versions"].path, [{}]), *spec["version"].move(versions[0]["name"])]
        edits += versions[0]["served"].default(value=True) + versions[0]["storage"].default(
            value=True
        )
    else:
        raise spec.refuse("has no version")

    for version in versions:
        if schema := version["schema.openAPIV3Schema"]:
            edits += schemas.convert(schema, preserves=preserves)
        elif not has_shared_schema:
            edits.append(Set(schema.path, {"type": "object", PRESERVE: True}))
    return edits + _into_versions(spec, versions)


def _into_versions(spec: Cursor, versions: list[Cursor]) -> list[Edit]:
    """Move what all versions shared into each of them."""
    edits: list[Edit] = []
    for key, name in _PER_VERSION.items():
        shared = spec["validation.openAPIV3Schema"] if key == "validation" else spec[key]
        if shared.value not in (None, []):
            edits += [edit for version in versions[1:] for edit in spec[key].copy(version[name])]
            edits += spec[key].move(versions[0][name])
        elif key in spec.value:
            edits.append(Remove(spec[key].path))
    return edits


def _conversion(conversion: Cursor) -> list[Edit]:
    versions = conversion["conversionReviewVersions"]
    new = conversion["webhook"]
    edits = conversion["webhookClientConfig"].move(new["clientConfig"])
    if versions.value:
        return edits + versions.move(new["conversionReviewVersions"])
    if conversion["strategy"].value == "Webhook":
        edits += new["conversionReviewVersions"].default(["v1beta1"])
    return edits + versions.remove()
