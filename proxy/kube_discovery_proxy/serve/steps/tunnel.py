"""Upgrades to SPDY and WebSocket: exec, attach, port-forward.

aiohttp's client gives no bytes after a 101, so the handshake is made with h11 on a connection
taken from its pool.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import h11
from aiohttp import web
from aiohttp.connector import Connection

from kube_discovery_proxy.errors import StatusError
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.serve import message
from kube_discovery_proxy.serve.message import Request
from kube_discovery_proxy.serve.reply import Reply
from kube_discovery_proxy.serve.steps import relay
from kube_discovery_proxy.wire import http1
from kube_discovery_proxy.wire.headers import Headers
from kube_discovery_proxy.wire.http1 import BUFFER_BYTES, MAX_HEAD_BYTES


class Tunnel(Reply):
    """The answer to an upgrade request, which only HTTP/1.1 has."""

    def __init__(self, upstream: Upstream, connection: Connection) -> None:
        assert connection.transport
        super().__init__(0, Headers())  # until the handshake is done
        self._upstream = upstream
        self._connection = connection
        self._reader, self._writer = http1.take_over(connection.transport)
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=MAX_HEAD_BYTES)

    @classmethod
    async def open(cls, upstream: Upstream, request: Request) -> Reply:
        headers = request.headers.copy()
        headers["Connection"] = "Upgrade"
        for protocol in request.upgrade:
            headers.add("Upgrade", protocol)
        connection, signed, credential = await upstream.dial(
            request.target, headers, as_proxy=request.as_proxy
        )
        tunnel = cls(upstream, connection)
        try:
            await tunnel._shake_hands(request.method, signed.url.raw_path, signed.headers)
        except BaseException:
            tunnel.close()
            raise
        if tunnel.status == 401:
            upstream.reject(credential)
        return tunnel

    async def deliver(self, request: web.BaseRequest) -> web.StreamResponse:
        if self.status != 101:
            # Declined. Spliced, the connection would carry later requests past the policy. Nor
            # is it kept: aiohttp drops whatever came right behind the request.
            http1.close_after(request)
            headers = message.without_hop_by_hop(self.headers)
            headers["Connection"] = "close"
            return await relay.stream(request, self.status, headers, self._read_body)
        if request.transport:
            await self._splice(request.transport, request)
        return web.Response(status=101)  # never sent: the connection is gone

    def end(self) -> None:
        self._writer.close()
        self._reader.feed_eof()

    def close(self) -> None:
        self._writer.close()
        self._connection.close()
        super().close()

    async def _shake_hands(self, method: str, target: str, headers: Mapping[str, str]) -> None:
        fields = [(name.encode(), value.encode()) for name, value in headers.items()]
        try:
            head = h11.Request(method=method, target=target, headers=fields)
            self._writer.write(self._http.send(head) + self._http.send(h11.EndOfMessage()))
        except h11.LocalProtocolError:
            raise StatusError(400, "the upgrade request is not valid HTTP/1.1") from None
        event = await self._next_event()
        while isinstance(event, h11.InformationalResponse) and event.status_code != 101:
            event = await self._next_event()
        assert isinstance(event, h11.InformationalResponse | h11.Response)
        self.status = event.status_code
        self.headers = Headers(event.headers)

    async def _read_body(self) -> bytes:
        event = await self._next_event()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(BUFFER_BYTES))
        except (h11.RemoteProtocolError, OSError) as error:
            raise self._upstream.failed(error) from None
        return event

    async def _splice(self, transport: asyncio.Transport, request: web.BaseRequest) -> None:
        reader, writer = http1.take_over(transport)
        fields = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        writer.write(f"HTTP/1.1 101 Switching Protocols\r\n{fields}\r\n".encode(errors="replace"))
        writer.write(self._http.trailing_data[0])
        upload = asyncio.create_task(self._upload(reader))
        try:
            with suppress(OSError):
                while piece := await self._reader.read(BUFFER_BYTES):
                    writer.write(piece)
                    await writer.drain()
        finally:
            upload.cancel()
            writer.close()
            http1.release(request)

    async def _upload(self, client: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while piece := await client.read(BUFFER_BYTES):
                self._writer.write(piece)
                await self._writer.drain()
        self.end()  # what upstream has already sent is still delivered
