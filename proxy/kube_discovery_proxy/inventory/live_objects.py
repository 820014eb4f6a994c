"""Judging a CRD's live objects by the schema that they are to have."""

from collections.abc import AsyncIterator
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from kube_discovery_proxy.apis.crds import Definition
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.manifests.draft import applied
from kube_discovery_proxy.manifests.edits import Path, Remove
from kube_discovery_proxy.schemas.validation import UNKNOWN, Flaw, Schema


class LiveObject(NamedTuple):
    title: str
    value: dict[str, Any]
    # The flaws that the new schema brings, and those that it has in every stored version.
    new: list[Flaw]
    old: list[Flaw]


async def judged(
    upstream: Upstream, installed: Definition, version: str, schema: Schema
) -> AsyncIterator[LiveObject]:
    """Judge each object by the schema that this version is to have. One may come twice."""
    crd = installed.crd
    stored = [
        crd.storage,
        *(version for version in crd.stored_before if version in installed.schemas),
    ]
    if crd.has_webhook:  # only the apiserver can show an object in another version
        read_in = [version]
        stored = stored if version == crd.storage else []
    else:  # a read in the storage version hides the fields that only an earlier one has
        read_in = stored
    schemas = {name: Schema(root) for name, root in installed.schemas.items()}
    for listed_in in (version for version in read_in if version in crd.served):
        async for item in custom_objects.whole_items(upstream, crd, listed_in):
            result = schema.judge(item)
            new = []
            old = []
            if result.flaws:
                unknown = (flaw for flaw in result.flaws if flaw.keyword == UNKNOWN)
                new = [f for f in unknown if not is_default(item, f.path, schemas[listed_in])]
            if result.flaws and listed_in == read_in[0]:
                invalid = result.beyond(*(schemas[version].judge(item) for version in stored))
                new += (flaw for flaw in invalid if flaw.keyword != UNKNOWN)
                old = [f for f in result.flaws if f.keyword != UNKNOWN and f not in invalid]
            name = object_name(item["metadata"].get("namespace", ""), item["metadata"]["name"])
            if new or listed_in == read_in[0]:
                yield LiveObject(name, item, new, old)


def is_default(item: dict[str, Any], path: Path, schema: Schema) -> bool:
    """Whether a field holds only the default that it was given, so that to lose it is no loss."""
    defaults = schema.judge(applied(item, [Remove(path)]), with_status=True).defaults
    return path in defaults and defaults[path] == reduce(getitem, path, item)  # type: ignore[arg-type]
