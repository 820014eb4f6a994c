"""What the apiserver itself has counted, which reveals callers that bypass the proxy."""

import re
from contextlib import suppress

import msgspec

from kube_discovery_proxy.core import lifecycle
from kube_discovery_proxy.core.api import Api
from kube_discovery_proxy.core.release import Release

_REQUESTED = re.compile(r"^apiserver_requested_deprecated_apis\{(.*)\} 1$", re.MULTILINE)


class Requested(msgspec.Struct):
    """A deprecated API that someone has called since the apiserver started."""

    api: str
    removed_in: str
    removed_by_target: bool


def requested(metrics: str, horizon: Release | None) -> list[Requested]:
    found = {}
    for line in _REQUESTED.findall(metrics):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', line))
        api = Api(*(labels.get(name, "") for name in Api._fields))
        announced = None
        with suppress(ValueError):
            announced = Release.parse(labels.get("removed_release", ""))
        removed_in = lifecycle.removed_in(api, announced)
        found[api] = Requested(
            str(api), str(removed_in or ""), lifecycle.is_removed(api, horizon, announced)
        )
    return sorted(found.values(), key=lambda entry: (not entry.removed_by_target, entry.api))
