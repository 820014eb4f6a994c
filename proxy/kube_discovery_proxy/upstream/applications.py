"""Paging through a cluster's Argo CD Applications and Flux Kustomizations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from kube_discovery_proxy.core import discovery
from kube_discovery_proxy.core.discovery import UnreadableError
from kube_discovery_proxy.core.usage import Application, Kustomization, Page, Usage
from kube_discovery_proxy.upstream.client import Upstream

# etcd holds an object to 1.5 MiB, so a page can never pass the limit below.
PAGE_SIZE = 50
MAX_PAGE_BYTES = 96 << 20

# How many more have been read, and how many are known to remain.
Progress = Callable[[int, int], None]

_SOURCES = (
    ("argoproj.io", "applications", Page[Application]),
    ("kustomize.toolkit.fluxcd.io", "kustomizations", Page[Kustomization]),
)


class _ForbiddenError(Exception):
    pass


@dataclass(frozen=True)
class Scan:
    upstream: Upstream
    usage: Usage
    progress: Progress = lambda done, remaining: None

    async def run(self, namespaces: Sequence[str] = ()) -> None:
        """Read these namespaces, or else all, or else the one that the proxy is in."""
        home = self.upstream.endpoint.namespace
        for group, resource, shape in _SOURCES:
            versions = await self._versions(group)
            pending = list(dict.fromkeys(namespaces)) or [""]
            while pending:
                namespace = pending.pop(0)
                try:
                    for version in versions:
                        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
                        if await self._list(f"/apis/{group}/{version}{scope}/{resource}", shape):
                            break
                except _ForbiddenError:
                    where = f"in namespace {namespace}" if namespace else "across the cluster"
                    gap = f"Not allowed to list {resource}.{group} {where}"
                    if home and not namespace:
                        pending.append(home)
                        gap += f", so only namespace {home} was tried"
                    else:
                        self.usage.complete = False
                    self.usage.gaps.append(f"{gap}.")

    async def _versions(self, group: str) -> list[str]:
        """The preferred one first, so that the scan makes no deprecated call."""
        answer = await self.upstream.get(f"/apis/{group}")
        try:
            if answer.status not in (200, 404):
                raise UnreadableError(f"it answered {answer.status}")
            return discovery.read_groups(answer.body, group)[group] if answer.status == 200 else []
        except UnreadableError as error:
            raise self.upstream.unreadable(f"/apis/{group}", error) from None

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
