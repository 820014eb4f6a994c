"""HTTP/2 connections to one apiserver, shared by requests with the same client certificate."""

import asyncio
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

from aiohttp.connector import Connection
from multidict import CIMultiDict

from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube.connector import DIAL_SECONDS, IDLE_SECONDS
from kube_discovery_proxy.runtime import http2
from kube_discovery_proxy.runtime.http1_client import hand_over
from kube_discovery_proxy.runtime.http2 import (
    ClientConnection,
    HeaderFields,
    Stream,
    StreamRefusedError,
)
from kube_discovery_proxy.runtime.single_flight import start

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
    """A request's body: as much of aiohttp's StreamReader as it takes to send it."""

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
        data, self.data = bytes(self.data), bytearray()
        return data

    async def readany(self) -> bytes:
        return self.read_nowait()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self.read_nowait()


@dataclass(slots=True)
class Response:
    """An HTTP/2 response, with as much of aiohttp's ClientResponse as the proxy uses."""

    status: int
    headers: CIMultiDict[str]
    content: Stream
    upload: asyncio.Task[None] | None = None

    def close(self) -> None:
        if self.upload:
            self.upload.cancel()
        self.content.cancel()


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
            while not stream.closed and (piece := await self._body.readany()):
                self._keep(piece)
                stream.send(piece)
                if self.size > MAX_REPEATED_BYTES:
                    self._kept.clear()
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
        self._dial, self._url = dial, url
        # There is a context for each client certificate.
        self._lanes: defaultdict[ssl.SSLContext, _Lane] = defaultdict(_Lane)
        self._http1_until = 0.0

    async def send(
        self, context: ssl.SSLContext, head: HeaderFields, body: Body | None
    ) -> Response | None:
        """Send a request. If the server does not speak HTTP/2, send nothing and give None.

        A request is sent again only if the server has promised that it did not process it.
        """
        upload = None if body is None else _Upload(body)
        for attempt in range(MAX_REFUSALS):
            if not (connection := await self._connection(context)):
                if attempt:
                    break
                return None
            stream = connection.request(head, end=upload is None)
            response = Response(0, _NO_HEADERS, stream, upload.begin(stream) if upload else None)
            try:
                response.headers = await stream.response()
                response.status = int(response.headers.pop(":status"))
                return response
            except StreamRefusedError:
                response.close()
                if upload and upload.size > MAX_REPEATED_BYTES:
                    break
            except BaseException:
                response.close()
                raise
        raise UpstreamError("connect", f"the apiserver at {self._url} takes no request; try again")

    async def aclose(self) -> None:
        dials = [dial for lane in self._lanes.values() for dial in lane.dials]
        for dial in dials:
            dial.cancel()
        await asyncio.gather(*dials, return_exceptions=True)
        for lane in self._lanes.values():
            for connection in lane.connections:
                connection.abort()
        await asyncio.sleep(0)  # for their callbacks

    async def _connection(self, context: ssl.SSLContext) -> ClientConnection | None:
        while True:
            lane = self._lanes[context]
            for connection in lane.connections:
                if connection.has_room:
                    return connection
            if time.monotonic() < self._http1_until:
                return None
            dialing = len(lane.dials)
            if dialing < CONCURRENT_DIALS and dialing * STREAMS_PER_CONNECTION <= lane.waiting:
                lane.dials.add(dial := start(self._open(context, lane)))
                dial.add_done_callback(lane.dials.discard)
            lane.waiting += 1
            try:
                done, _ = await asyncio.wait(lane.dials, return_when=asyncio.FIRST_COMPLETED)
            finally:
                lane.waiting -= 1
            done.pop().result()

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
        message = f"the apiserver at {self._url} closed a new connection, or said nothing on it"
        return UpstreamError(
            "connect", f"{message}; check that it is up, and the client certificate"
        )


_NO_HEADERS: CIMultiDict[str] = CIMultiDict()
