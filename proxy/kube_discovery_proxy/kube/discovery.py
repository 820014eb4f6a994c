"""Reading what discovery documents say is served."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

import msgspec

from kube_discovery_proxy.apis.names import Group, Resource, Version

Json = dict[str, Any]

SWEEP_VERBS = frozenset({"list", "watch"})
_OTHER_ENCODINGS = re.compile(r"application/(yaml|cbor|vnd\.kubernetes\.protobuf)\b", re.IGNORECASE)
_FIRST_TEXT_TYPE = re.compile(r"application/(json|yaml)|\*/\*", re.IGNORECASE)


class UnreadableError(ValueError):
    """The body is not the discovery document that it should be."""


def accept_json(accept: str) -> str:
    """Ask for the same forms of a document, in the one encoding that can be filtered."""
    return _OTHER_ENCODINGS.sub("application/json", accept)


def wants_yaml(accept: str) -> bool:
    first = _FIRST_TEXT_TYPE.search(accept)
    return bool(first and first[0].lower().endswith("yaml"))


def is_aggregated(content_type: str) -> bool:
    return "as=APIGroupDiscoveryList" in content_type


# The fields that are read below, so that any other shape fails in `parse` and nowhere else.


class _ResourceEntry(msgspec.Struct):
    name: str
    kind: str = ""
    verbs: list[str] | None = None


class ResourceList(msgspec.Struct, rename="camel"):
    group_version: str
    resources: list[_ResourceEntry] | None = None


class _VersionName(msgspec.Struct):
    version: str = ""


class ApiGroup(msgspec.Struct, rename="camel"):
    name: str
    versions: list[_VersionName] | None
    preferred_version: _VersionName | None = None

    def order(self) -> list[str]:
        names = [entry.version for entry in self.versions or ()]
        preferred = self.preferred_version and self.preferred_version.version
        return sorted(names, key=lambda name: name != preferred)


class GroupList(msgspec.Struct):
    groups: list[ApiGroup] | None


class CoreVersions(msgspec.Struct):
    versions: list[str] | None


class _ResponseKind(msgspec.Struct):
    kind: str = ""


class _Subresource(msgspec.Struct):
    subresource: str


class _AggregatedResource(msgspec.Struct, rename="camel"):
    resource: str
    response_kind: _ResponseKind | None = None
    verbs: list[str] | None = None
    subresources: list[_Subresource] | None = None


class _AggregatedVersion(msgspec.Struct):
    version: str
    resources: list[_AggregatedResource] | None = None
    freshness: str = ""


class _GroupName(msgspec.Struct):
    name: str = ""  # the core group has none


class _AggregatedGroup(msgspec.Struct):
    metadata: _GroupName = msgspec.field(default_factory=_GroupName)
    versions: list[_AggregatedVersion] | None = None


class Aggregated(msgspec.Struct):
    items: list[_AggregatedGroup] | None


def parse(body: bytes | msgspec.Raw, shape: Any = Json) -> Any:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnreadableError(str(error)) from None


def read_resources(body: bytes) -> dict[str, Resource]:
    """Give the resources of a legacy `/apis/G/V`."""
    entries: list[_ResourceEntry] = parse(body, ResourceList).resources or []
    parents = {e.name: _resource(e.kind, e.verbs) for e in entries if "/" not in e.name}
    orphans = [e.name for e in entries if e.name.partition("/")[0] not in parents]
    return parents | dict.fromkeys(orphans, _resource("", None))


def read_groups(body: bytes, group: str | None) -> dict[str, list[str]]:
    """Read each group's versions, preferred first, from `/apis`, `/api` or `/apis/G`."""
    if group is None:
        return {entry.name: entry.order() for entry in parse(body, GroupList).groups or ()}
    if group:
        return {group: parse(body, ApiGroup).order()}
    return {"": parse(body, CoreVersions).versions or []}


def read_aggregated(body: bytes) -> dict[str, Group]:
    return dict(map(_aggregated_group, parse(body, Aggregated).items or ()))


def read_aggregated_group(item: bytes) -> tuple[str, Group]:
    return _aggregated_group(parse(item, _AggregatedGroup))


def _aggregated_group(item: _AggregatedGroup) -> tuple[str, Group]:
    return item.metadata.name, tuple(map(_aggregated_version, item.versions or ()))


def _aggregated_version(version: _AggregatedVersion) -> Version:
    if version.freshness == "Stale":
        return Version(version.version, None)
    resources = {}
    for entry in version.resources or ():
        if entry.response_kind and entry.response_kind.kind:
            resources[entry.resource] = _resource(entry.response_kind.kind, entry.verbs)
        else:  # no resource, only a holder of subresources
            for child in entry.subresources or ():
                resources[f"{entry.resource}/{child.subresource}"] = _resource("", None)
    return Version(version.version, resources)


def _resource(kind: str, verbs: Iterable[str] | None) -> Resource:
    return Resource(kind, SWEEP_VERBS.issubset(verbs or ()))


def group_path(group: str) -> str:
    return f"/apis/{quote(group, safe='')}" if group else "/api"
