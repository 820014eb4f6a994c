"""The cluster Secrets. kubernetes-asyncio takes 38 MiB, so import this only to use it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any

import msgspec

from kube_discovery_proxy.gitops.cluster_secret import SELECTOR, Secret
from kube_discovery_proxy.kube import discovery
from kube_discovery_proxy.kube.client import Upstream, own_headers
from kube_discovery_proxy.kube.discovery import UnreadableError
from kube_discovery_proxy.kube.following import Follower, NotListedError
from kube_discovery_proxy.kube.lists import Page
from kube_discovery_proxy.kube.pool import Response
from kube_discovery_proxy.system.kubernetes_client import core_api

# Well inside the minute in which a changed Secret is to work.
LIST_SECONDS = 20

Secrets = dict[str, Secret]


async def follow(
    upstream: Upstream,
    namespace: str,
    on_change: Callable[[Secrets], None],
    on_problem: Callable[[str], None],
) -> None:
    """Give `on_change` all cluster Secrets at each change, and when a problem has ended."""
    api = await core_api(lambda target: upstream.open("GET", target, own_headers(), as_proxy=True))

    def call(**options: Any) -> Any:
        return api.list_namespaced_secret(
            namespace, label_selector=SELECTOR, _preload_content=False, **options
        )

    await Follower(upstream, _ClusterSecrets(upstream, call, on_change, on_problem)).run()


class _ClusterSecrets:
    resource = "cluster Secrets"

    def __init__(
        self,
        upstream: Upstream,
        call: Callable[..., Awaitable[Response]],
        on_change: Callable[[Secrets], None],
        on_problem: Callable[[str], None],
    ) -> None:
        self._upstream = upstream
        self._call = call
        self._on_change = on_change
        self._on_problem = on_problem
        self._secrets: Secrets = {}

    async def list(self) -> str:
        try:
            async with asyncio.timeout(LIST_SECONDS):
                with closing(await self._call()) as response:
                    body = bytearray()
                    while piece := await self._upstream.next_piece(response):
                        body += piece
            status = response.status
            if status != 200:
                remedy = "grant list and watch on them" if status == 403 else "it is retried"
                raise NotListedError(f"the apiserver answered {status} for them; {remedy}")
            page = discovery.parse(bytes(body), Page[Secret])
        except TimeoutError:
            self._upstream.drop_idle()
            raise NotListedError(f"no answer in {LIST_SECONDS} s; it is retried") from None
        except UnreadableError:  # never its text, which can quote a Secret
            raise NotListedError("their list is not valid; it is retried") from None
        self._secrets = {item.metadata.name: item for item in page.items}
        self.working()
        return str(page.metadata.version)

    def watch(self, version: str, seconds: int) -> Awaitable[Response]:
        return self._call(
            watch=True,
            resource_version=version,
            timeout_seconds=seconds,
            allow_watch_bookmarks=True,
        )

    def take(self, change: str, item: msgspec.Raw) -> None:
        secret = discovery.parse(item, Secret)
        self._secrets[secret.metadata.name] = secret
        if change == "DELETED":
            del self._secrets[secret.metadata.name]
        self.working()

    def working(self) -> None:
        self._on_change(self._secrets)

    def failed(self, why: str, retry: float) -> None:
        self._on_problem(why)
