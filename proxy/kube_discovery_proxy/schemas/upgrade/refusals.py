"""Why the apiserver would refuse a CRD, as far as that shows without asking it."""

from collections.abc import Iterator

from kube_discovery_proxy.apis import keywords
from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.keywords import INT_OR_STRING, PRESERVE
from kube_discovery_proxy.schemas.flaw import UNSURE
from kube_discovery_proxy.schemas.node import Node
from kube_discovery_proxy.schemas.validation import Schema


def of_names(installed: Crd, coming: Crd) -> Iterator[str]:
    """Compare the names of two CRDs of one group. No dry run shows a kind that is taken."""
    if installed.name != coming.name and installed.group_kind == coming.group_kind:
        yield f"its kind belongs to {installed.name}, so it would never be served"


def of_spec(now: Definition | None, coming: Definition) -> Iterator[str]:
    if now and now.settings.scope != coming.settings.scope:
        yield "spec.scope cannot change"
    if now and now.crd.group_kind != coming.crd.group_kind:
        yield "spec.names.kind cannot change"
    if sum(version.storage for version in coming.crd.spec.versions) != 1:
        yield "exactly one version must be the storage version"
    for version, root in coming.schemas.items():
        schema = Schema(root)
        yield from _of_node(schema, schema.root, version)


def _of_node(schema: Schema, node: Node, place: str) -> Iterator[str]:
    raw = node.raw
    for keyword in keywords.REFUSED:
        if keyword in raw:
            yield f"{place} may not have {keyword}"
    if not raw.keys() & {"type", INT_OR_STRING, PRESERVE}:
        yield f"{place} has no type"
    if node.has_bad_pattern:
        yield f"the pattern of {place} does not compile"
    if "default" in raw and any(flaw.keyword != UNSURE for flaw in schema.of_default(node).flaws):
        yield f"the default of {place} does not fit its own schema"
    for name, inner in node.properties.items():
        yield from _of_node(schema, inner, f"{place}.{name}")
    for keyword in ("items", "additionalProperties"):
        if isinstance(raw.get(keyword), dict):
            yield from _of_node(schema, Node(raw[keyword]), f"{place}[*]")
