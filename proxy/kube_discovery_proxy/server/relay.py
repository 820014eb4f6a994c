"""The relay: bodies stream both ways, undecoded, at the pace of the slower side."""

from collections.abc import Awaitable, Callable
from typing import Self

import aiohttp
from aiohttp import web

from kube_discovery_proxy.core.errors import UpstreamError
from kube_discovery_proxy.server import message
from kube_discovery_proxy.server.message import Outbound
from kube_discovery_proxy.upstream.client import Headers, Upstream


class Relay:
    """A response whose head has come from upstream, and whose body is still to be passed on."""

    def __init__(self, upstream: Upstream, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers = message.response_headers(response.headers)
        self._upstream = upstream
        self._response = response
        self._ended = False

    @classmethod
    async def open(cls, upstream: Upstream, request: web.BaseRequest, outbound: Outbound) -> Self:
        method, target, headers, lend = outbound
        body = request.content if request.body_exists else None
        if body and request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0  # the response itself has not begun
        return cls(upstream, await upstream.send(method, target, headers, body, lend=lend))

    async def deliver(self, request: web.BaseRequest) -> web.StreamResponse:
        content = self._response.content
        if content.is_eof() and not content.exception() and request.method != "HEAD":
            # Most answers are small and already whole, and can leave in one write.
            return web.Response(
                status=self.status, headers=self.headers, body=content.read_nowait()
            )
        return await stream(request, self.status, self.headers, self._read)

    def end(self) -> None:
        """End a watch as the apiserver would, so that the client resumes it."""
        self._ended = True
        self.close()

    def close(self) -> None:
        """If the body was read to its end, the connection is already back in the pool."""
        self._response.close()

    async def _read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except aiohttp.ClientError as error:
            if self._ended:
                return b""
            raise self._upstream.failed(error) from None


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
        request.protocol.force_close()
    return response
