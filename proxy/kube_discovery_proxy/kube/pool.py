"""HTTP/2 connections to one apiserver, shared by requests with the same client certificate."""

import asyncio
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

from aiohttp.connector import Connection

from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube.connector import DIAL_SECONDS, IDLE_SECONDS
from kube_discovery_proxy.system.single_flight import start
from kube_discovery_proxy.wire import http2
from kube_discovery_proxy.wire.headers import Field, Headers
from kube_discovery_proxy.wire.http1_client import hand_over
from kube_discovery_proxy.wire.http2 import ClientConnection, Stream, StreamRefusedError
from kube_discovery_proxy.wire.pending import Later, Pending

# The apiserver's own limit. Where it allows more, this bounds what one lost connection takes.
STREAMS_PER_CONNECTION = 100
# A handshake costs the apiserver far more than a request does.
CONCURRENT_DIALS = 4
# A dead connection is found within three of these.
PING_SECONDS = 15
IDLE_CHECKS = IDLE_SECONDS // PING_SECONDS
# How long to believe a server that has answered in HTTP/1.1.
HTTP1_SECONDS = 600
MAX_REFUSALS = 10
# The apiserver's limit on a request's body. A longer one is not kept to be sent again.
MAX_REPEATED_BYTES = 3 << 20


class Body(Protocol):
    """A body that may still be coming. aiohttp's StreamReader and an HTTP/2 stream are such."""

    def is_eof(self) -> bool: ...
    def exception(self) -> BaseException | None: ...
    def read_nowait(self) -> bytes: ...
    async def readany(self) -> bytes: ...
    def __aiter__(self) -> AsyncIterator[bytes]: ...


class HeldBody:
    """A request's body that is all at hand."""

    def __init__(self, data: bytes = b"") -> None:
        self.data = bytearray(data)

    def is_eof(self) -> bool:
        return True

    def exception(self) -> None:
        return None

    def read_nowait(self) -> bytes:
        data = bytes(self.data)
        self.data = bytearray()
        return data

    async def readany(self) -> bytes:
        return self.read_nowait()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self.read_nowait()


@dataclass(slots=True)
class Response:
    """An answer whose head has come, in either protocol. Whoever gets it calls `close`."""

    status: int
    headers: Headers
    content: Body
    close: Callable[[], None]


class _Upload:
    """A request's body, which can be sent again if the first stream is refused."""

    def __init__(self, body: Body) -> None:
        self.size = 0
        self._body = body
        self._kept: list[bytes] = []

    def begin(self, stream: Stream) -> asyncio.Task[None] | None:
        if not self._body.is_eof() or self._body.exception():
            return start(self._pump(stream))
        self._keep(self._body.read_nowait())
        stream.send(b"".join(self._kept), end=True)
        return None

    async def _pump(self, stream: Stream) -> None:
        try:
            if self._kept:
                stream.send(b"".join(self._kept))
            while piece := await self._body.readany():
                self._keep(piece)
                if self.size > MAX_REPEATED_BYTES:
                    self._kept.clear()
                if stream.is_eof():
                    # The whole answer has come early, as a 413 does. The rest is read and
                    # dropped, or the caller would wait to send it.
                    stream.reset()
                stream.send(piece)
                await stream.drain()
        except Exception:
            stream.cancel()  # a body that is cut must not look whole
            raise
        stream.send(b"", end=True)

    def _keep(self, piece: bytes) -> None:
        self._kept.append(piece)
        self.size += len(piece)


@dataclass
class _Lane:
    connections: list[ClientConnection] = field(default_factory=list)
    dials: set[asyncio.Task[None]] = field(default_factory=set)
    waiting: int = 0


class Pool:
    def __init__(self, dial: Callable[[ssl.SSLContext], Awaitable[Connection]], url: str) -> None:
        self._dial = dial
        self.url = url
        # There is a context for each client certificate.
        self._lanes: defaultdict[ssl.SSLContext, _Lane] = defaultdict(_Lane)
        self._http1_until = 0.0

    def with_room(self, context: ssl.SSLContext) -> ClientConnection | None:
        for connection in self._lanes[context].connections:
            if connection.has_room:
                return connection
        return None

    async def aclose(self) -> None:
        dials = [dial for lane in self._lanes.values() for dial in lane.dials]
        for dial in dials:
            dial.cancel()
        await asyncio.gather(*dials, return_exceptions=True)
        for lane in self._lanes.values():
            for connection in lane.connections:
                connection.abort()
        await asyncio.sleep(0)  # for their callbacks

    async def connection(self, context: ssl.SSLContext) -> ClientConnection | None:
        """Find or open a connection with room. None if the server does not speak HTTP/2."""
        while not (connection := self.with_room(context)):
            lane = self._lanes[context]
            if time.monotonic() < self._http1_until:
                return None
            dialing = len(lane.dials)
            if dialing < CONCURRENT_DIALS and dialing * STREAMS_PER_CONNECTION <= lane.waiting:
                dial = start(self._open(context, lane))
                lane.dials.add(dial)
                dial.add_done_callback(lane.dials.discard)
            lane.waiting += 1
            try:
                done, _ = await asyncio.wait(lane.dials, return_when=asyncio.FIRST_COMPLETED)
            finally:
                lane.waiting -= 1
            done.pop().result()
        return connection

    async def _open(self, context: ssl.SSLContext, lane: _Lane) -> None:
        dialed = await self._dial(context)
        if not (dialed.transport and http2.is_http2(dialed.transport)):
            if dialed.transport:
                self._http1_until = time.monotonic() + HTTP1_SECONDS
                dialed.close()
                return
            dialed.close()
            raise self._not_greeted()

        def forget(_: object) -> None:
            dialed.close()
            lane.connections.remove(connection)
            if not (lane.connections or lane.dials or lane.waiting):
                self._lanes.pop(context, None)

        connection = ClientConnection(STREAMS_PER_CONNECTION, PING_SECONDS, IDLE_CHECKS)
        lane.connections.append(connection)
        connection.lost.add_done_callback(forget)
        hand_over(dialed, connection)
        await asyncio.wait([connection.greeted], timeout=DIAL_SECONDS)
        if not connection.usable:
            connection.abort()
            raise self._not_greeted()

    def _not_greeted(self) -> UpstreamError:
        message = f"the apiserver at {self.url} closed a new connection, or said nothing on it"
        return UpstreamError(
            "connect", f"{message}; check that it is up, and the client certificate"
        )


class Exchange:
    """One request in HTTP/2. It is sent again only if the server promises that it did nothing."""

    __slots__ = ("_context", "_head", "_pool", "_pump", "_stream", "_tries", "_upload")

    def __init__(
        self, pool: Pool, context: ssl.SSLContext, head: list[Field], body: Body | None
    ) -> None:
        self._pool = pool
        self._context = context
        self._head = head
        self._tries = 0
        self._upload = None if body is None else _Upload(body)

    def send(self, connection: ClientConnection) -> Pending[Response]:
        self._tries += 1
        self._stream = stream = connection.request(self._head, end=self._upload is None)
        self._pump = self._upload.begin(stream) if self._upload else None
        return Pending(stream).then(self._answered, self._failed)

    def _answered(self, head: Headers) -> Response:
        close = self._close if self._pump else self._stream.cancel
        return Response(int(head.pop(b":status")), head, self._stream, close)

    def _failed(self, error: BaseException) -> BaseException | Later[Response]:
        self._close()
        return self._send_again() if isinstance(error, StreamRefusedError) else error

    async def _send_again(self) -> Response:
        pool = self._pool
        is_kept = not self._upload or self._upload.size <= MAX_REPEATED_BYTES
        may_retry = is_kept and self._tries < MAX_REFUSALS
        connection = await pool.connection(self._context) if may_retry else None
        if connection:
            return await self.send(connection)
        raise UpstreamError("connect", f"the apiserver at {pool.url} takes no request; try again")

    def _close(self) -> None:
        if self._pump:
            self._pump.cancel()
        self._stream.cancel()
