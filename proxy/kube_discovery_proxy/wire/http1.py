"""aiohttp's server, extended with limits on what a connection may send before it is a request."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

import structlog
from aiohttp import StreamReader, web
from aiohttp.http import RawRequestMessage
from aiohttp.http_exceptions import LineTooLong

from kube_discovery_proxy.errors import StatusError, describe
from kube_discovery_proxy.wire.sockets import BACKLOG

log = structlog.get_logger()

# The apiserver's own limit on a request's line and headers.
MAX_HEAD_BYTES = 1 << 20
MAX_HEADERS = 1000
# Reading pauses at twice this, so it bounds what a slow client makes the proxy hold.
BUFFER_BYTES = 1 << 16
# From a request's first byte to the end of its headers. The apiserver allows 32 s.
HEAD_SECONDS = 30
# Above client-go's 90 s and Argo CD's 5 minutes, so that it is the client who closes.
IDLE_SECONDS = 330

Handle = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

_TOO_LARGE = f"a request's head is limited to {MAX_HEAD_BYTES >> 20} MiB and {MAX_HEADERS} headers"


def status_response(error: StatusError) -> web.Response:
    return web.Response(status=error.code, body=error.body(), headers=error.headers)


def internal_error(error: BaseException) -> StatusError:
    log.error("internal_error", **describe(error))
    return StatusError(500, "internal error; the proxy's log says where")


async def send_continue(request: web.BaseRequest) -> None:
    await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    request.writer.output_size = 0  # the response itself has not begun


def cut(request: web.BaseRequest) -> None:
    request.protocol.force_close()


def close_after(request: web.BaseRequest) -> None:
    """Read no further request from this connection."""
    request.protocol.close()


def take_over(transport: asyncio.Transport) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Take over a connection of aiohttp's, whose streams are empty after a 101."""
    reader = asyncio.StreamReader(BUFFER_BYTES)
    protocol = asyncio.StreamReaderProtocol(reader)
    transport.set_protocol(protocol)
    protocol.connection_made(transport)
    transport.resume_reading()
    return reader, asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())


def release(request: web.BaseRequest) -> None:
    """Let go of a connection after `take_over`, or aiohttp would wait on it for ever."""
    request.protocol.connection_lost(None)


class Listener(web.Server):
    def __init__(self, handle: Handle) -> None:
        super().__init__(handle, request_factory=self._request, handler_cancellation=True)
        self._servers: list[asyncio.Server] = []

    def __call__(self) -> "_Connection":
        return _Connection(
            self,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            keepalive_timeout=IDLE_SECONDS,
            read_bufsize=BUFFER_BYTES,
            max_line_size=MAX_HEAD_BYTES,
            max_field_size=MAX_HEAD_BYTES,
            max_headers=MAX_HEADERS,
        )

    def protocol(self) -> asyncio.Protocol:
        return self()

    async def start(self, sockets: list[socket.socket], tls: ssl.SSLContext | None = None) -> None:
        options: dict[str, Any] = {"ssl": tls, "ssl_handshake_timeout": HEAD_SECONDS} if tls else {}
        loop = asyncio.get_running_loop()
        for sock in sockets:
            self._servers.append(
                await loop.create_server(self.protocol, sock=sock, backlog=BACKLOG, **options)
            )

    async def stop(self, grace: float) -> None:
        """Take no new request, and give those in flight `grace` seconds."""
        for server in self._servers:
            server.close()
        self.pre_shutdown()
        try:
            await asyncio.wait_for(self.shutdown(), grace)
        except TimeoutError:
            pass
        finally:
            for connection in self.connections:
                if connection.transport:
                    connection.transport.abort()
                connection.connection_lost(None)  # which cancels its request, a tunnel too
        await asyncio.sleep(0)

    def _request(
        self, message: Any, body: StreamReader, connection: Any, writer: Any, task: Any
    ) -> Any:
        connection.request_started()
        return web.BaseRequest(message, body, connection, writer, task, asyncio.get_running_loop())


class _Connection(web.RequestHandler):
    """aiohttp limits each header, but neither their sum nor the time that they may take."""

    _body: StreamReader | None = None
    _head_bytes = 0
    _deadline: asyncio.TimerHandle | None = None
    _answering = False

    def data_received(self, data: bytes) -> None:
        if data and (self._body is None or self._body.is_eof()):
            # The read that ends a head can bring the start of a body, so it is not yet counted.
            if self._head_bytes > MAX_HEAD_BYTES:
                self._refuse(StatusError(431, _TOO_LARGE))
                return
            self._head_bytes += len(data)
            # Most heads come whole, and need no clock.
            if not (data.endswith(b"\r\n\r\n") or self._deadline or self._answering):
                self._deadline = asyncio.get_running_loop().call_later(HEAD_SECONDS, self._late)
        waiting = len(self._messages)
        super().data_received(data)
        # A head has ended. More reads can come before its request is started.
        if len(self._messages) > waiting and isinstance(self._messages[-1][0], RawRequestMessage):
            self._body = self._messages[-1][1]
            self._head_bytes = 0

    def request_started(self) -> None:
        self._answering = True
        self._stop_clock()

    async def finish_response(self, *args: Any) -> Any:
        try:
            return await super().finish_response(*args)
        finally:
            self._answering = False

    def connection_lost(self, exc: BaseException | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Answer with a `Status`, since aiohttp's text quotes the request and is logged."""
        if isinstance(exc, LineTooLong) or "Too many headers" in (message or ""):
            error = StatusError(431, _TOO_LARGE)
        elif status == 400:
            error = StatusError(400, "the request is not valid HTTP/1.1")
        else:
            error = internal_error(exc or TimeoutError())
        if request.writer.output_size:
            raise ConnectionError("the response has begun, so it can only be cut")
        response = status_response(error)
        response.force_close()
        return response

    def _late(self) -> None:
        self._refuse(StatusError(408, f"a request's head must arrive within {HEAD_SECONDS} s"))

    def _refuse(self, error: StatusError) -> None:
        if self.transport and not self._answering:
            body = error.body()
            head = (
                f"HTTP/1.1 {error.code} {HTTPStatus(error.code).phrase}\r\nConnection: close\r\n"
                f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            )
            self.transport.write(head.encode() + body)
        self.force_close()

    def _stop_clock(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
