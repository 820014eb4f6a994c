"""The port after the proxy's own: TLS for `argocd-settings`, and CONNECT for remote clusters."""

import asyncio
import base64
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import h11

from kube_discovery_proxy.policy import Policy, hiding_less
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.serve.handler import FIRST_SCAN_SECONDS
from kube_discovery_proxy.serve.listen.access import Listening
from kube_discovery_proxy.serve.listen.front import Front
from kube_discovery_proxy.serve.proxy import DRAIN_SECONDS, Proxy
from kube_discovery_proxy.serve.remote.settings_route import SettingsRoute
from kube_discovery_proxy.system.logs import log
from kube_discovery_proxy.system.supervise import in_background, supervise, wait_at_most
from kube_discovery_proxy.wire import sockets
from kube_discovery_proxy.wire.http1 import HEAD_SECONDS

if TYPE_CHECKING:
    from kube_discovery_proxy.serve.remote.fleet import Fleet

# A controller reads its Secrets as it starts, and within this time of a sidecar's restart.
ROUTE_SECONDS = 60
MAX_CONNECT_BYTES = 8192

_TLS_HANDSHAKE = b"\x16"
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_FORBIDDEN = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


@asynccontextmanager
async def serving(proxy: Proxy, policy: Policy, listening: Listening) -> AsyncIterator[None]:
    """Serve the port inside the block, with or without `remoteClusters`."""
    hub = proxy.cluster
    listener = proxy.settings_socket
    if not listener:
        yield
        return
    async with AsyncExitStack() as stack:
        fleet = None
        if policy.remote_clusters:
            from kube_discovery_proxy.serve.remote.fleet import (
                Fleet,  # it loads a large library for certificates
            )

            fleet = Fleet(hub, proxy.counts, policy, listening, listener.getsockname()[1])
        route = SettingsRoute(
            proxy.handler.answer, fleet, hub.upstream.endpoint.host, proxy.access.url
        )
        if fleet:
            await stack.enter_async_context(in_background(fleet.follow()))
            await stack.enter_async_context(in_background(_expect_use(hub, route)))
        front = Front(route.answer)
        try:
            take = partial(_take, front, proxy.access.serving.context, fleet)
            accept = partial(sockets.accept_each, listener, take)
            async with in_background(supervise("settings port", accept, hub.metrics.loop_failed)):
                yield
        finally:
            listener.close()
            proxy.handler.end_watches()
            await asyncio.gather(front.stop(DRAIN_SECONDS), *([fleet.stop()] if fleet else []))


async def _take(
    front: Front, context: ssl.SSLContext, fleet: "Fleet | None", sock: socket.socket
) -> None:
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(HEAD_SECONDS):
        if await sockets.peek(sock) != _TLS_HANDSHAKE:
            wanted = await _read_connect(sock)
            if fleet:
                await wait_at_most(fleet.read, FIRST_SCAN_SECONDS)
            spoke = await fleet.admit(*wanted) if fleet and wanted else None
            if not spoke:
                log.warning("connect_refused")
                await loop.sock_sendall(sock, _FORBIDDEN)
                return
            await loop.sock_sendall(sock, _ESTABLISHED)
            front = spoke.front
            context = spoke.context
    await front.adopt(socket.socket(fileno=sock.detach()), context)


async def _read_connect(sock: socket.socket) -> tuple[str, str, str] | None:
    """Give the name of the Secret, its password, and the address that is asked for."""
    parser = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_CONNECT_BYTES)
    with suppress(h11.RemoteProtocolError, ValueError):
        while (event := parser.next_event()) is h11.NEED_DATA:
            parser.receive_data(await asyncio.get_running_loop().sock_recv(sock, MAX_CONNECT_BYTES))
        if isinstance(event, h11.Request) and event.method == b"CONNECT":
            _, encoded = dict(event.headers).get(b"proxy-authorization", b"").split()
            name, password = base64.b64decode(encoded).decode().split(":")
            return name, password, event.target.decode()
    return None


async def _expect_use(hub: Cluster, route: SettingsRoute) -> None:
    await wait_at_most(route.used, ROUTE_SECONDS)
    if not route.used.is_set():
        hub.notices.add(hiding_less.ROUTE_UNUSED)
        await route.used.wait()
        hub.notices.remove(hiding_less.ROUTE_UNUSED)
