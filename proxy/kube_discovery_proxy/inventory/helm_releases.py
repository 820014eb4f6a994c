"""Helm's releases, as it stores them in Secrets or ConfigMaps. Only their manifests are read."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import yaml

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.check import reading
from kube_discovery_proxy.coverage import Coverage, GapCause, Source
from kube_discovery_proxy.gitops import release_record
from kube_discovery_proxy.gitops.release_record import RecordError
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.manifests import quick_look
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.text import clip

RESOURCES = ("secrets", "configmaps")
# Each can take 1 MiB.
PAGE_SIZE = 10


class _RecordMetadata(msgspec.Struct):
    namespace: str = ""
    labels: dict[str, str] = {}


class _Stored(msgspec.Struct):
    metadata: _RecordMetadata
    data: dict[str, str] = {}


class Revision(NamedTuple):
    number: int
    status: str
    # The kind and the name of each object whose kind was asked for.
    objects: list[tuple[Kind, str]]
    # Why it could not be read.
    problem: str


@dataclass
class HelmHistory:
    """The revisions of one Helm release."""

    # Whether it is stored in secrets, in configmaps, or in both.
    drivers: list[str] = field(default_factory=list)
    # Those from which the next upgrade starts, and those that matter only to a rollback.
    current: list[Revision] = field(default_factory=list)
    earlier: list[Revision] = field(default_factory=list)

    @property
    def problem(self) -> str:
        return next((each.problem for each in self.current if each.problem), "")


async def read(
    upstream: Upstream,
    namespaces: Sequence[str],
    wanted: Callable[[Kind], bool],
    coverage: Coverage,
) -> dict[tuple[str, str], HelmHistory]:
    """Read every release that is installed, by its namespace and name."""
    releases: defaultdict[tuple[str, str], HelmHistory] = defaultdict(HelmHistory)
    query = {"labelSelector": "owner=helm", "limit": PAGE_SIZE}
    driver = os.environ.get("HELM_DRIVER", "").lower()
    named = f"{driver.removesuffix('s')}s"
    if driver not in ("", "memory") and named not in RESOURCES:
        message = f"HELM_DRIVER is {clip(driver)}, and only Secrets and ConfigMaps can be read."
        remedy = "Pipe `helm get manifest` of each release into `scan -`."
        coverage.miss(Source.HELM_RELEASES, GapCause.PARTIAL, message, remedy)
    for resource in RESOURCES:
        # If the driver is known to be the other one, these hold no release of this user's.
        own = Coverage() if named in RESOURCES and named != resource else coverage
        revisions: defaultdict[tuple[str, str], list[Revision]] = defaultdict(list)
        listed = reading.Listed(
            "", "v1", resource, Source.HELM_RELEASES, "which hold Helm releases", query
        )
        async for item in reading.read(upstream, listed, _Stored, own, namespaces):
            name = item.metadata.namespace, item.metadata.labels.get("name", "")
            revisions[name].append(_revision(item, wanted, in_secret=resource == "secrets"))
        for name, stored in revisions.items():
            *earlier, latest = sorted(stored)
            if latest.status != "uninstalled":
                # After a failed upgrade, the next starts from the last revision that was deployed.
                deployed = [each for each in sorted(stored) if each.status == "deployed"][-1:]
                releases[name].drivers.append(resource)
                releases[name].current += [*deployed, latest]
                releases[name].earlier += [e for e in earlier if e.objects and e not in deployed]
        if own is not coverage:
            coverage.notes += own.not_read
    for name, release in releases.items():
        if release.problem:
            message = f"Helm release {'/'.join(name)}: {release.problem}."
            remedy = "See whether `helm get manifest` can read it, and pipe that into `scan -`."
            coverage.miss(Source.HELM_RELEASES, GapCause.DAMAGED, message, remedy)
        else:
            coverage.count(Source.HELM_RELEASES)
    return dict(sorted(releases.items()))


def _revision(item: _Stored, wanted: Callable[[Kind], bool], *, in_secret: bool) -> Revision:
    labels, found, problem = item.metadata.labels, [], ""
    try:
        record, _ = release_record.unpack(item.data.get("release", ""), in_secret=in_secret)
        for text in (text for text in record.manifests if quick_look.may_hold(text, wanted)):
            found += [(e.kind, e.title) for e in Text(text).each_object() if wanted(e.kind)]
    except RecordError as error:
        problem = str(error)
    except yaml.YAMLError:
        problem = "its stored form is damaged"  # and no more: the error could quote a value
    number = labels.get("version", "")
    return Revision(
        int(number) if number.isdecimal() else 0, labels.get("status", ""), found, problem
    )
