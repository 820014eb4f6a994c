"""Where callers come in: each connection gets the protocol that its TLS handshake chose."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from kube_discovery_proxy.serve.listen import over_http1, over_http2
from kube_discovery_proxy.serve.reply import Responder
from kube_discovery_proxy.wire import http1, http2
from kube_discovery_proxy.wire.http2 import ServerConnection


class Front(http1.Listener):
    def __init__(self, answer: Responder) -> None:
        super().__init__(partial(over_http1.serve, answer))
        # Whether to serve a connection whose handshake is done.
        self.admits: Callable[[asyncio.BaseTransport], bool] = lambda transport: True
        self._serve = partial(over_http2.serve, answer, self._spawn)
        self._http2: set[ServerConnection] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_idle(self) -> bool:
        return not (self._http2 or self.connections)

    def protocol(self) -> asyncio.Protocol:
        return _Chooser(self)

    async def adopt(self, sock: socket.socket, context: ssl.SSLContext) -> None:
        """Serve a socket that was accepted elsewhere, from its TLS handshake on."""
        sock.setblocking(False)  # noqa: FBT003 (it takes no keyword)
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(
                self.protocol, sock, ssl=context, ssl_handshake_timeout=http1.HEAD_SECONDS
            )

    def choose(self, transport: asyncio.BaseTransport) -> asyncio.Protocol:
        if not http2.is_http2(transport):
            return self()
        connection = ServerConnection(self._serve, http1.HEAD_SECONDS, http1.IDLE_SECONDS)
        self._http2.add(connection)
        connection.lost.add_done_callback(lambda _: self._http2.discard(connection))
        return connection

    async def stop(self, grace: float) -> None:
        """Take no new request, and give those in flight `grace` seconds."""
        self.admits = lambda transport: False
        for connection in self._http2:
            connection.go_away()
        deadline = asyncio.get_running_loop().time() + grace
        try:
            await super().stop(grace)
            if lost := [connection.lost for connection in self._http2]:
                await asyncio.wait(lost, timeout=deadline - asyncio.get_running_loop().time())
        finally:
            for connection in list(self._http2):
                connection.abort()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


class _Chooser(asyncio.Protocol):
    def __init__(self, front: Front) -> None:
        self._front = front

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if not self._front.admits(transport):
            transport.close()
            return
        protocol = self._front.choose(transport)
        transport.set_protocol(protocol)
        protocol.connection_made(transport)
