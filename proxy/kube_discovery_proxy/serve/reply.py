"""What the handler gives back, whichever protocol is to carry it."""

from collections.abc import Callable
from typing import Any

from aiohttp import web

from kube_discovery_proxy.errors import StatusError
from kube_discovery_proxy.serve.message import Request
from kube_discovery_proxy.wire.headers import Headers
from kube_discovery_proxy.wire.http2 import Stream
from kube_discovery_proxy.wire.pending import Later


class Reply:
    """An answer whose body is at hand. `Relay` and `Tunnel` have theirs still coming.

    Whoever delivers it calls `close` at the end.
    """

    def __init__(self, status: int, headers: Headers, body: bytes = b"") -> None:
        self.status = status
        self.headers = headers
        self.body = body
        if body:
            headers["Content-Length"] = str(len(body))
        self.on_close: Callable[[Any], object] | None = None

    @staticmethod
    def refusing(error: StatusError) -> "Reply":
        return Reply(error.code, Headers.of(error.headers.items()), error.body())

    async def read(self) -> bytes:
        """Give the next piece, or none at the end."""
        piece, self.body = self.body, b""
        return piece

    def pipe(self, sink: Stream) -> bool:
        """Whether the rest now flows into this stream by itself."""
        return False

    async def deliver(self, request: web.BaseRequest) -> web.StreamResponse:
        """Send it to a caller who speaks HTTP/1.1."""
        return web.Response(status=self.status, headers=self.headers.for_aiohttp(), body=self.body)

    def end(self) -> None:
        """End a watch as the apiserver would, so that the client resumes it."""

    def close(self) -> None:
        if on_close := self.on_close:
            self.on_close = None
            on_close(self)


# A reply that is still to come. It can be awaited.
Answering = Later[Reply]
Responder = Callable[[Request], Answering]
