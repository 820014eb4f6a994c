"""Reading a cluster's release, and its catalog: the resources that each version serves."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Group, Resource, Version
from kube_discovery_proxy.apis.release import Release, reached
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube import discovery
from kube_discovery_proxy.kube.client import Upstream, body_of, own_headers, retry_after
from kube_discovery_proxy.kube.discovery import UnreadableError, group_path
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.system.single_flight import FreshFlights
from kube_discovery_proxy.wire.headers import Headers

T = TypeVar("T")

# How long one version may hold up a caller. A healthy one answers in milliseconds.
PATIENCE_SECONDS = 1.5
# The same for the proxy's own reading, which stands in for a caller's when the machine is busy.
OWN_PATIENCE_SECONDS = 8
CONCURRENT_READS = 32
MAX_RETRIES = 10

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v={};as=APIGroupDiscoveryList"
_ANY_FORM = ",".join([*map(_AGGREGATED.format, ("v2", "v2beta1")), "application/json"])
_REMEDIES = {
    403: "an apiserver that is starting refuses this for a moment; if it lasts, the user needs "
    "the roles system:public-info-viewer and system:discovery",
    429: "the apiserver is overloaded, or limits this user; try again",
    **dict.fromkeys((500, 502, 503, 504), "the apiserver is starting or unwell; try again"),
}

Resources = Mapping[str, Resource]


class _VersionInfo(msgspec.Struct, rename="camel"):
    major: str = ""
    minor: str = ""
    git_version: str = ""
    # An emulated release decides what is served, and so what the next upgrade removes.
    emulation_minor: str = ""


async def read_release(upstream: Upstream) -> Release:
    answer = await upstream.get("/version")
    try:
        info = discovery.parse(body_of(answer), _VersionInfo)
        minor = info.emulation_minor or info.minor
        return Release.parse(f"{info.major}.{minor}" if minor else info.git_version)
    except ValueError as error:
        raise _unreadable(upstream, "/version", answer.status, error) from None


async def read_catalog(
    upstream: Upstream, view: PolicyView, *, everything: bool
) -> dict[str, Group]:
    """Read all groups, with the proxy's own credentials."""
    catalog: dict[str, Group] = {}
    reader = CatalogReader(
        upstream, view, own_headers(), as_proxy=True, everything=everything, patient=True
    )
    for path, group in (("/api", ""), ("/apis", None)):
        answer = await upstream.get(path, _ANY_FORM)
        try:
            if discovery.is_aggregated(answer.headers.get("Content-Type")):
                catalog |= discovery.read_aggregated(body_of(answer))
            else:
                catalog |= await reader.read(discovery.read_groups(body_of(answer), group))
        except UnreadableError as error:
            raise _unreadable(upstream, path, answer.status, error) from None
    return catalog


def _unreadable(upstream: Upstream, path: str, status: int, error: Exception) -> UpstreamError:
    remedy = _REMEDIES.get(status, "check the server's URL")
    return upstream.unreadable(path, f"{error}; {remedy}")


class _Reading(NamedTuple):
    # 0 for no usable answer.
    status: int
    value: Any = None
    wait: int | None = None


@dataclass(frozen=True)
class CatalogReader:
    """The further reads that legacy discovery needs, since no one document tells all.

    Readers with the same `flights` share any read that began after their own `asked_at`. The
    documents are the same for every user, but a refusal is not, so it is never taken from another.
    """

    upstream: Upstream
    view: PolicyView
    headers: Headers
    # Whether the reads go under the proxy's own credentials.
    as_proxy: bool
    # Also the versions on which the policy can have no effect.
    everything: bool = False
    # For the proxy's own reads, which wait longer, and again when the apiserver says to.
    patient: bool = False
    flights: FreshFlights[_Reading] = field(default_factory=lambda: FreshFlights(CONCURRENT_READS))
    asked_at: float = field(default_factory=time.monotonic)
    # The groups whose list of versions could not be read, so that what is known of them is a guess.
    guessed: set[str] = field(default_factory=set)
    # Also the versions that a rule excludes, since they have chart entries.
    excluded_too: bool = False
    # The (group, version) pairs whose aggregated server is down. A slow one is not.
    down: set[tuple[str, str]] = field(default_factory=set)

    async def versions_of(self, group: str) -> list[str]:
        """Give a group's versions, the preferred one first."""
        reading = await self._get(group_path(group), partial(discovery.read_groups, group=group))
        if reading.status in (200, 404):
            return list(reading.value[group]) if reading.value else []
        self.guessed.add(group)
        return [version.name for version in self.view.catalog.get(group, ())]

    async def with_twins(self, group: str, versions: list[str]) -> dict[str, list[str]]:
        """Give a group, and those that have the new names of its twins."""
        others = sorted({new for api, new in lifecycle.TWINS.items() if api.group == group})
        return {group: versions} | {other: await self.versions_of(other) for other in others}

    async def read(
        self,
        groups: Mapping[str, list[str]],
        known: Mapping[tuple[str, str], Resources | None] = {},
    ) -> dict[str, Group]:
        wanted = [
            (group, version)
            for group, versions in groups.items()
            if self.everything or self.view.needs_resources(group, versions)
            for version in versions
            if (group, version) not in known
            and (self.excluded_too or not self.view.policy.excluding(group, version))
        ]
        try:
            async with asyncio.TaskGroup() as tasks:
                reads = {key: tasks.create_task(self._resources(*key)) for key in wanted}
        except* UpstreamError as errors:
            raise errors.exceptions[0] from None
        found = {**known, **{key: task.result() for key, task in reads.items()}}
        return {
            group: tuple(Version(name, found.get((group, name))) for name in versions)
            for group, versions in groups.items()
        }

    async def _resources(self, group: str, version: str) -> Resources | None:
        path = f"{group_path(group)}/{quote(version, safe='')}"
        reading = await self._get(path, discovery.read_resources)
        if reading.status == 503:
            self.down.add((group, version))
        if reading.status == 404:
            return _just_removed(group, version, self.view.server)
        resources: Resources | None = reading.value
        return resources

    async def _get(self, path: str, parse: Callable[[bytes], T]) -> _Reading:
        fetch: Callable[[], Awaitable[_Reading]] = partial(self._fetch, path, parse)
        reading, own = await self.flights.join(path, self.asked_at, fetch)
        if not own and reading.status in (401, 403, 429):
            reading = await self.flights.alone(fetch)
        for _ in range(MAX_RETRIES if self.patient else 0):
            if reading.wait is None:
                break
            await asyncio.sleep(reading.wait)
            reading = await self.flights.alone(fetch)
        return reading

    async def _fetch(self, path: str, parse: Callable[[bytes], T]) -> _Reading:
        try:
            async with asyncio.timeout(OWN_PATIENCE_SECONDS if self.patient else PATIENCE_SECONDS):
                answer = await self.upstream.read(path, self.headers, as_proxy=self.as_proxy)
            if answer.status != 200:
                return _Reading(answer.status, wait=retry_after(answer))
            return _Reading(200, parse(answer.body))
        except (TimeoutError, UnreadableError):
            return _Reading(0)
        except UpstreamError as error:
            if not error.sent:
                raise  # the apiserver itself is away, and old readings must not stand in for it
            return _Reading(0)


def _just_removed(group: str, version: str, server: Release | None) -> Resources:
    """Give the resources of a version that one answer lists, and the next says is gone.

    In mid-upgrade, the old members of a control plane serve what the new ones have removed. Any
    other such version counts as empty, so that it does not go on hiding its resources elsewhere.
    """
    if server is None:
        return {}
    return {
        api.resource: Resource(row.kind, watchable=True)
        for api, row in lifecycle.TABLE.items()
        if api.group_version == (group, version)
        and reached(server, row.removed_in)
        and lifecycle.is_removed(api, server.next())
    }
