"""Helm's releases, as it stores them in Secrets or ConfigMaps. Only their manifests are read."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import yaml

from kube_discovery_proxy.apis.names import Api, Kind
from kube_discovery_proxy.coverage import Coverage, GapCause, Source
from kube_discovery_proxy.gitops import release_record
from kube_discovery_proxy.gitops.release_record import RecordError
from kube_discovery_proxy.inventory import listed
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
    chart: str = ""


class ReleaseName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class HelmHistory:
    """The revisions of one Helm release."""

    # Whether it is stored in secrets, in configmaps, or in both.
    # Each comes with the numbers of the revisions that it holds.
    drivers: Mapping[str, Sequence[int]] = field(default_factory=dict)
    # Those from which the next upgrade starts, and those that matter only to a rollback.
    current: tuple[Revision, ...] = ()
    earlier: tuple[Revision, ...] = ()

    @property
    def problem(self) -> str:
        return next((revision.problem for revision in self.current if revision.problem), "")

    @property
    def current_kinds(self) -> set[Kind]:
        return {kind for revision in self.current for kind, _ in revision.objects}

    @property
    def kinds(self) -> set[Kind]:
        earlier = {kind for revision in self.earlier for kind, _ in revision.objects}
        return self.current_kinds | earlier

    def adding(self, driver: str, revisions: list[Revision]) -> "HelmHistory":
        """Add the revisions that one driver holds, the oldest first."""
        *before, latest = revisions
        # After a failed upgrade, the next starts from the last revision that was deployed.
        deployed = [revision for revision in revisions if revision.status == "deployed"][-1:]
        earlier = (revision for revision in before if revision.objects and revision not in deployed)
        return HelmHistory(
            {**self.drivers, driver: [revision.number for revision in revisions]},
            (*self.current, *deployed, latest),
            (*self.earlier, *earlier),
        )


async def read(
    upstream: Upstream,
    namespaces: Sequence[str],
    wanted: Callable[[Kind], bool],
    coverage: Coverage,
) -> dict[ReleaseName, HelmHistory]:
    """Read every release that is installed."""
    driver = os.environ.get("HELM_DRIVER", "").lower()
    chosen = f"{driver.removesuffix('s')}s"
    if driver not in ("", "memory") and chosen not in RESOURCES:
        message = f"HELM_DRIVER is {clip(driver)}, and only Secrets and ConfigMaps can be read."
        remedy = "Pipe `helm get manifest` of each release into `scan -`."
        coverage.miss(Source.HELM_RELEASES, GapCause.PARTIAL, message, remedy)
    releases: defaultdict[ReleaseName, HelmHistory] = defaultdict(HelmHistory)
    for resource in RESOURCES:
        # If the driver is known to be the other one, these hold no release of this user's.
        own = Coverage() if chosen in RESOURCES and chosen != resource else coverage
        for name, stored in (await _revisions(upstream, resource, namespaces, wanted, own)).items():
            if max(stored).status != "uninstalled":
                releases[name] = releases[name].adding(resource, sorted(stored))
        if own is not coverage:
            coverage.notes += own.not_read
    for name, release in releases.items():
        if release.problem:
            message = f"Helm release {name}: {release.problem}."
            remedy = "See whether `helm get manifest` can read it, and pipe that into `scan -`."
            coverage.miss(Source.HELM_RELEASES, GapCause.DAMAGED, message, remedy)
        else:
            coverage.count(Source.HELM_RELEASES)
    return dict(sorted(releases.items()))


async def _revisions(
    upstream: Upstream,
    resource: str,
    namespaces: Sequence[str],
    wanted: Callable[[Kind], bool],
    coverage: Coverage,
) -> dict[ReleaseName, list[Revision]]:
    query = {"labelSelector": "owner=helm", "limit": PAGE_SIZE}
    api = Api("", "v1", resource)
    records = listed.Listed(api, Source.HELM_RELEASES, "which hold Helm releases", query)
    revisions = defaultdict(list)
    async for item in listed.read(upstream, records, _Stored, coverage, namespaces):
        name = ReleaseName(item.metadata.namespace, item.metadata.labels.get("name", ""))
        revisions[name].append(_revision(item, wanted, in_secret=resource == "secrets"))
    return revisions


def _revision(item: _Stored, wanted: Callable[[Kind], bool], *, in_secret: bool) -> Revision:
    labels = item.metadata.labels
    found = []
    problem = ""
    chart = ""
    try:
        record, _ = release_record.unpack(item.data.get("release", ""), in_secret=in_secret)
        chart = record.chart_name
        for text in (text for text in record.manifests if quick_look.may_hold(text, wanted)):
            found += [(e.kind, e.title) for e in Text(text).each_object() if wanted(e.kind)]
    except RecordError as error:
        problem = str(error)
    except yaml.YAMLError:
        problem = "its stored form is damaged"  # and no more: the error could quote a value
    version = labels.get("version", "")
    number = int(version) if version.isdecimal() else 0
    return Revision(number, labels.get("status", ""), found, problem, chart)
