"""The relay: bodies stream both ways, undecoded, at the pace of the slower side."""

from collections.abc import Awaitable, Callable
from typing import Protocol, Self

import aiohttp
from aiohttp import web

from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube.client import AnyResponse, Headers, Upstream
from kube_discovery_proxy.runtime import http1
from kube_discovery_proxy.runtime.http2 import Stream, StreamError
from kube_discovery_proxy.serve import message
from kube_discovery_proxy.serve.message import Outbound, Request
from kube_discovery_proxy.serve.reply import Reply


class Filter(Protocol):
    def feed(self, piece: bytes) -> bytes:
        """What is to be passed on now. The rest is held back."""

    def rest(self) -> bytes: ...


class Relay(Reply):
    """A response whose head has come from upstream, and whose body is still to be passed on."""

    def __init__(self, upstream: Upstream, response: AnyResponse) -> None:
        super().__init__(response.status, message.response_headers(response.headers))
        self._upstream = upstream
        self._response = response
        self._ended = False
        self._sink: Stream | None = None
        self._filter: Filter | None = None

    @classmethod
    async def open(cls, upstream: Upstream, request: Request, outbound: Outbound) -> Self:
        method, target, headers, as_proxy = outbound
        body = request.content if request.body_exists else None
        return cls(upstream, await upstream.open(method, target, headers, body, as_proxy=as_proxy))

    def filter(self, through: Filter) -> None:
        self._filter = through
        self.headers.popall("Content-Length", None)

    def whole(self) -> bytes | None:
        """The body, if all of it has come. Most are small, and can then leave in one write."""
        content = self._response.content
        is_whole = content.is_eof() and not (content.exception() or self._filter)
        return content.read_nowait() if is_whole else None

    async def read(self) -> bytes:
        if not self._filter:
            return await self._read()
        while piece := await self._read():
            if passed := self._filter.feed(piece):
                return passed
        return b"" if self._ended else self._filter.rest()

    async def _read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, StreamError) as error:
            if self._ended:
                return b""
            raise self._upstream.failed(error) from None

    def pipe(self, sink: Stream) -> bool:
        """Join the two streams, if both sides speak HTTP/2. A watch then needs no task."""
        content = self._response.content
        if self._ended or self._filter or not isinstance(content, Stream):
            return False
        self._sink = sink
        self.headers.clear()
        content.pipe(sink)
        return True

    async def deliver(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method != "HEAD" and (body := self.whole()) is not None:
            return web.Response(status=self.status, headers=self.headers, body=body)
        return await stream(request, self.status, self.headers, self.read)

    def end(self) -> None:
        self._ended = True
        if self._sink:
            self._sink.send(b"", end=True)
        self._response.close()

    def close(self) -> None:
        """Let the response go. If it was read to its end, its connection is back in the pool."""
        if (
            self._sink
            and not self._ended
            and isinstance(cut := self._response.content.exception(), StreamError)
        ):
            self._upstream.failed(cut)
        self._ended = True
        self._response.close()
        super().close()


async def stream(
    request: web.BaseRequest, status: int, headers: Headers, read: Callable[[], Awaitable[bytes]]
) -> web.StreamResponse:
    """Send the head at once, and then each piece as `read` gives it, until it gives none."""
    response = web.StreamResponse(status=status, headers=headers)
    try:
        await response.prepare(request)
        while piece := await read():
            await response.write(piece)
            del piece  # a watch may now be silent for minutes
        await response.write_eof()
    except (UpstreamError, ConnectionError):
        # A cut body must not look whole, and a Status written into it would pass for an object.
        http1.cut(request)
    return response
