"""Paging through a cluster's Argo CD Applications and Flux Kustomizations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from kube_discovery_proxy.core import discovery
from kube_discovery_proxy.core.discovery import UnreadableError, group_path
from kube_discovery_proxy.core.usage import Application, Kustomization, Page, Usage
from kube_discovery_proxy.upstream.client import Upstream, body_of

# etcd holds an object to 1.5 MiB, so a page can never pass the limit below.
PAGE_SIZE = 50
MAX_PAGE_BYTES = 96 << 20

# How many more have been read, and how many are known to remain.
Progress = Callable[[int, int], None]


class _Source(NamedTuple):
    group: str
    resource: str
    shape: Any


_SOURCES = (
    _Source("argoproj.io", "applications", Page[Application]),
    _Source("kustomize.toolkit.fluxcd.io", "kustomizations", Page[Kustomization]),
)


class _ForbiddenError(Exception):
    pass


@dataclass(frozen=True)
class ApplicationReader:
    upstream: Upstream
    usage: Usage
    progress: Progress = lambda done, remaining: None

    async def run(self, namespaces: Sequence[str] = ()) -> None:
        """Read these namespaces, or else all, or else the one that the proxy is in."""
        for source in _SOURCES:
            versions = await self._versions(source.group)
            for namespace in dict.fromkeys(namespaces or [""]):
                await self._read(source, versions, namespace)

    async def _read(self, source: _Source, versions: list[str], namespace: str) -> None:
        """One namespace, or all for the empty name."""
        group, resource, shape = source
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        try:
            for version in versions:
                if await self._list(f"{group_path(group)}/{version}{scope}/{resource}", shape):
                    return
        except _ForbiddenError:
            where = f"in namespace {namespace}" if namespace else "across the cluster"
            gap = f"Not allowed to list {resource}.{group} {where}"
            if not namespace and (home := self.upstream.endpoint.namespace):
                self.usage.gaps.append(f"{gap}, so only namespace {home} was tried.")
                await self._read(source, versions, home)
            else:
                self.usage.gaps.append(f"{gap}.")
                self.usage.complete = False

    async def _versions(self, group: str) -> list[str]:
        """The preferred one first, so that the scan makes no deprecated call."""
        answer = await self.upstream.get(group_path(group))
        if answer.status == 404:
            return []
        try:
            return discovery.read_groups(body_of(answer), group)[group]
        except UnreadableError as error:
            raise self.upstream.unreadable(group_path(group), error) from None

    async def _list(self, path: str, shape: Any) -> bool:
        """False if this version has no such resource."""
        token = ""
        while True:
            query = urlencode({"limit": PAGE_SIZE} | ({"continue": token} if token else {}))
            answer = await self.upstream.get(f"{path}?{query}", limit=MAX_PAGE_BYTES)
            if answer.status == 403:
                raise _ForbiddenError
            if answer.status == 404 and not token:
                return False
            try:
                if answer.status != 200:
                    raise UnreadableError(f"it answered {answer.status}; try again")
                page = discovery.parse(answer.body, shape)
            except UnreadableError as error:
                raise self.upstream.unreadable(path, error) from None
            self.usage.add(page.items)
            self.progress(len(page.items), page.metadata.remaining)
            if not (token := page.metadata.next):
                return True
