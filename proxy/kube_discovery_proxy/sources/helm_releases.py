"""Helm's releases, as it stores them in Secrets or ConfigMaps. Only their manifests are read."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import yaml

from kube_discovery_proxy.core import manifests
from kube_discovery_proxy.core.coverage import Coverage, Lack, Source
from kube_discovery_proxy.core.manifests import Manifest
from kube_discovery_proxy.core.plan import release_record
from kube_discovery_proxy.core.plan.release_record import RecordError
from kube_discovery_proxy.core.plan.usage import Occurrence, Origin, Revision, Usage
from kube_discovery_proxy.core.text import clip
from kube_discovery_proxy.sources import objects
from kube_discovery_proxy.upstream.client import Upstream

RESOURCES = ("secrets", "configmaps")
# Each can take 1 MiB.
PAGE_SIZE = 10


class _Metadata(msgspec.Struct):
    namespace: str = ""
    labels: dict[str, str] = {}


class _Stored(msgspec.Struct):
    metadata: _Metadata
    data: dict[str, str] = {}


class _Revision(NamedTuple):
    number: int
    status: str
    found: list[Manifest]
    problem: str


async def read(upstream: Upstream, usage: Usage, namespaces: Sequence[str]) -> None:
    query = {"labelSelector": "owner=helm", "limit": PAGE_SIZE}
    driver = os.environ.get("HELM_DRIVER", "").lower()
    named = f"{driver.removesuffix('s')}s"
    if driver not in ("", "memory") and named not in RESOURCES:
        message = f"HELM_DRIVER is {clip(driver)}, and only Secrets and ConfigMaps can be read."
        remedy = "Pipe `helm get manifest` of each release into `scan -`."
        usage.coverage.miss(Source.HELM_RELEASES, Lack.PARTIAL, message, remedy)
    for resource in RESOURCES:
        # If the driver is known to be the other one, these hold no release of this user's.
        coverage = Coverage() if named in RESOURCES and named != resource else usage.coverage
        revisions: defaultdict[tuple[str, str], list[_Revision]] = defaultdict(list)
        listed = objects.Listed(
            "", "v1", resource, Source.HELM_RELEASES, "which hold Helm releases", query
        )
        async for item in objects.read(upstream, listed, _Stored, coverage, namespaces):
            name = item.metadata.namespace, item.metadata.labels.get("name", "")
            revisions[name].append(_revision(item, usage, in_secret=resource == "secrets"))
        for name, stored in revisions.items():
            usage.drivers.setdefault(name, []).append(resource)
            _record(name, sorted(stored), usage)
        if coverage is not usage.coverage:
            usage.coverage.notes += coverage.not_read


def _record(release: tuple[str, str], revisions: list[_Revision], usage: Usage) -> None:
    latest, title = revisions[-1], f"Helm release {'/'.join(release)}"
    if latest.status == "uninstalled":
        return
    # After a failed upgrade, the next one starts from the last revision that was deployed.
    deployed = [revision for revision in revisions if revision.status == "deployed"][-1:]
    current = [*deployed, latest]
    if problem := next((revision.problem for revision in current if revision.problem), ""):
        remedy = "See whether `helm get manifest` can read it, and pipe that into `scan -`."
        usage.coverage.miss(Source.HELM_RELEASES, Lack.DAMAGED, f"{title}: {problem}.", remedy)
    else:
        usage.coverage.count(Source.HELM_RELEASES)
        usage.release_names.add(release)
    usage.revisions[release] = usage.revisions.get(release, []) + [
        Revision(
            each.number, frozenset(m.kind for m in each.found), any(each is c for c in current)
        )
        for each in revisions
        if each.found
    ]
    for kind, name in dict.fromkeys(each[:2] for revision in current for each in revision.found):
        usage.record(Occurrence(kind, name, title, Origin.RELEASE))


def _revision(item: _Stored, usage: Usage, *, in_secret: bool) -> _Revision:
    labels, found, problem = item.metadata.labels, [], ""
    try:
        record, _ = release_record.unpack(item.data.get("release", ""), in_secret=in_secret)
        for text in (text.encode() for text in record.manifests):
            if manifests.may_hold(text, usage.detailed):
                found += [each for each in manifests.read(text) if usage.detailed(each.kind)]
    except RecordError as error:
        problem = str(error)
    except yaml.YAMLError:
        problem = "its stored form is damaged"  # and no more: the error could quote a value
    number = labels.get("version", "")
    return _Revision(
        int(number) if number.isdecimal() else 0, labels.get("status", ""), found, problem
    )
