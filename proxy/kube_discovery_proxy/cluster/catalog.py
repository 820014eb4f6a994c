"""Reading what a cluster serves."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

import msgspec

from kube_discovery_proxy.core import discovery, lifecycle
from kube_discovery_proxy.core.api import Group, Resource, Version
from kube_discovery_proxy.core.discovery import UnreadableError, group_path
from kube_discovery_proxy.core.errors import UpstreamError
from kube_discovery_proxy.core.release import Release
from kube_discovery_proxy.core.verdicts import Judge
from kube_discovery_proxy.upstream.client import Headers, Upstream, body_of, own_headers

# How long one version may hold up the others. A healthy one answers in milliseconds.
PATIENCE_SECONDS = 1.5
CONCURRENT_READS = 32

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v={};as=APIGroupDiscoveryList"
_ANY_FORM = ",".join([*map(_AGGREGATED.format, ("v2", "v2beta1")), "application/json"])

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
        raise upstream.unreadable("/version", f"{error}; check the server's URL") from None


async def read_catalog(upstream: Upstream, judge: Judge, *, everything: bool) -> dict[str, Group]:
    """All groups, with the proxy's own credentials."""
    catalog: dict[str, Group] = {}
    for path, group in (("/api", ""), ("/apis", None)):
        answer = await upstream.get(path, _ANY_FORM)
        try:
            if discovery.is_aggregated(answer.headers.get("Content-Type", "")):
                catalog |= discovery.read_aggregated(body_of(answer))
            else:
                survey = CatalogReader(
                    upstream, judge, own_headers(), lend=True, everything=everything
                )
                catalog |= await survey.read(discovery.read_groups(body_of(answer), group))
        except UnreadableError as error:
            raise upstream.unreadable(path, error) from None
    return catalog


@dataclass(frozen=True)
class CatalogReader:
    """The further reads that legacy discovery needs, since no one document tells all."""

    upstream: Upstream
    judge: Judge
    headers: Headers
    lend: bool
    # Also the versions on which the policy can have no effect.
    everything: bool = False
    _slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(CONCURRENT_READS))

    async def versions_of(self, group: str) -> list[str]:
        """A group's versions, the preferred one first."""
        try:
            body = await self._get(group_path(group))
            return discovery.read_groups(body, group)[group] if body is not None else []
        except UnreadableError:
            return [version.name for version in self.judge.catalog.get(group, ())]

    async def with_twins(self, group: str, versions: list[str]) -> dict[str, list[str]]:
        """A group, and those that have the new names of its twins."""
        others = sorted({new for api, new in lifecycle.TWINS.items() if api.group == group})
        return {group: versions} | {other: await self.versions_of(other) for other in others}

    async def read(
        self, groups: Mapping[str, list[str]], known: Mapping[tuple[str, str], Resources] = {}
    ) -> dict[str, Group]:
        wanted = [
            (group, version)
            for group, versions in groups.items()
            if self.everything or self.judge.needs_resources(group, versions)
            for version in versions
            if (group, version) not in known and not self.judge.policy.excluding(group, version)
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
        try:
            body = await self._get(f"{group_path(group)}/{quote(version, safe='')}")
            # A version that has just gone must not go on hiding its resources in the others.
            return discovery.read_resources(body) if body is not None else {}
        except UnreadableError:
            return None

    async def _get(self, path: str) -> bytes | None:
        """None for a 404."""
        try:
            async with self._slots, asyncio.timeout(PATIENCE_SECONDS):
                answer = await self.upstream.read(path, self.headers, lend=self.lend)
        except TimeoutError:
            raise UnreadableError("no answer") from None
        except UpstreamError as error:
            if not error.sent:
                raise  # the apiserver itself is away, and old readings must not stand in for it
            raise UnreadableError(str(error)) from None
        return None if answer.status == 404 else body_of(answer)
