"""The relay: bodies stream both ways, undecoded, at the pace of the slower side."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, Protocol

import aiohttp
from aiohttp import web

from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.pool import Response
from kube_discovery_proxy.serve import message
from kube_discovery_proxy.serve.message import Request
from kube_discovery_proxy.serve.reply import Answering, Reply
from kube_discovery_proxy.wire import http1
from kube_discovery_proxy.wire.headers import Headers
from kube_discovery_proxy.wire.http2 import Stream, StreamError
from kube_discovery_proxy.wire.pending import Pending

# In place of headers that have been sent, since a watch may be open for hours.
_SENT = Headers()


class Filter(Protocol):
    def feed(self, piece: bytes) -> bytes:
        """Give what is to be passed on now, and hold back the rest."""

    def rest(self) -> bytes: ...


class Relay(Reply):
    """A response whose head has come from upstream, and whose body is still to be passed on."""

    def __init__(self, upstream: Upstream, response: Response) -> None:
        super().__init__(response.status, message.without_hop_by_hop(response.headers))
        self._upstream = upstream
        self._content = response.content
        self._close = response.close
        self._ended = False
        self._sink: Stream | None = None
        self._filter: Filter | None = None

    @classmethod
    def open(cls, upstream: Upstream, request: Request) -> Pending[Reply]:
        sent = upstream.open(
            request.method, request.target, request.headers, request.body, as_proxy=request.as_proxy
        )
        return sent.then(partial(cls, upstream))

    def filter(self, through: Filter) -> None:
        self._filter = through
        self.headers.pop(b"content-length")

    def whole(self) -> bytes | None:
        """Give the body if all of it has come. Most are small, and then leave in one write."""
        content = self._content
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
            return await self._content.readany()
        except (aiohttp.ClientError, StreamError) as error:
            if self._ended:
                return b""
            raise self._upstream.failed(error) from None

    def pipe(self, sink: Stream) -> bool:
        """Join the two streams, if both sides speak HTTP/2. A watch then needs no task."""
        content = self._content
        if self._ended or self._filter or not isinstance(content, Stream):
            return False
        self._sink = sink
        self.headers = _SENT
        content.pipe(sink)
        return True

    async def deliver(self, request: web.BaseRequest) -> web.StreamResponse:
        body = None if request.method == "HEAD" else self.whole()
        if body is not None:
            return web.Response(status=self.status, headers=self.headers.for_aiohttp(), body=body)
        return await stream(request, self.status, self.headers, self.read)

    def end(self) -> None:
        self._ended = True
        if self._sink:
            self._sink.send(b"", end=True)
        self._close()

    def close(self) -> None:
        """Let the response go. If it was read to its end, its connection is back in the pool."""
        if self._sink and not self._ended:
            cut = self._content.exception()
            if isinstance(cut, StreamError):
                self._upstream.failed(cut)
        self._ended = True
        self._close()
        super().close()


def begin(
    upstream: Upstream,
    request: Request,
    on_reply: Callable[[Reply], Reply | Coroutine[Any, Any, Reply]],
    on_error: Callable[[BaseException], Reply | BaseException],
) -> Answering:
    """Relay a request with no task. One of the two functions is called, and gives the reply.

    `on_error` also gets the `CancelledError` of a caller who has left. It gives back an error that
    it has no reply for.
    """
    return Relay.open(upstream, request).then(on_reply, on_error)


async def stream(
    request: web.BaseRequest, status: int, headers: Headers, read: Callable[[], Awaitable[bytes]]
) -> web.StreamResponse:
    """Send the head at once, and then each piece as `read` gives it, until it gives none."""
    response = web.StreamResponse(status=status, headers=headers.for_aiohttp())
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
