"""Callers who speak HTTP/2. A request that is only relayed is served by callbacks, with no task."""

from collections.abc import Awaitable
from contextlib import suppress

from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.runtime import http1
from kube_discovery_proxy.runtime.headers import Headers
from kube_discovery_proxy.runtime.http2 import Stream, StreamError
from kube_discovery_proxy.runtime.pending import Pending, Spawn
from kube_discovery_proxy.serve import message
from kube_discovery_proxy.serve.reply import Reply, Responder


def serve(answer: Responder, spawn: Spawn, stream: Stream, headers: Headers) -> None:
    method, target = headers.pop(":method"), headers.pop(":path")
    if "Cookie" in headers:  # HTTP/2 may split it, and HTTP/1.1 may not
        headers["Cookie"] = "; ".join(headers.get_all("Cookie"))
    if stream.has_body and message.expects_continue(headers):
        stream.respond(100, [])
    body = stream if stream.has_body else None
    call = _Call(stream, method)
    stream.on_close = call.close
    call.pending = Pending(message.received(method, target, headers, body)).then(answer)
    call.pending.then(call.deliver, call.fail).start(spawn)


class _Call:
    """One request, from its head until its stream closes."""

    __slots__ = ("_method", "_reply", "_stream", "pending")

    def __init__(self, stream: Stream, method: str) -> None:
        self._stream, self._method = stream, method
        self.pending: Pending[Reply] | None = None
        # Set while the reply flows into the stream by itself.
        self._reply: Reply | None = None

    def deliver(self, reply: Reply) -> Awaitable[None] | None:
        stream = self._stream
        if stream.closed:
            reply.close()
            return None
        if self._method == "HEAD":
            reply.body = b""
        self._reply = reply
        stream.respond(reply.status, reply.headers.fields(), hold="Content-Length" in reply.headers)
        if reply.pipe(stream):
            self.pending = None
            return None
        self._reply = None
        return self._pump(reply)

    def fail(self, error: BaseException) -> BaseException | Awaitable[None] | None:
        """Answer 500 for a bug. Any other error has become a reply before this."""
        if isinstance(error, Exception):
            return self.deliver(Reply.refusing(http1.internal_error(error)))
        return error

    def close(self) -> None:
        """The stream has ended, or the caller has reset it."""
        self._stream.discard()
        if self._reply:
            self._reply.close()
        elif self.pending:
            self.pending.cancel()

    async def _pump(self, reply: Reply) -> None:
        stream = self._stream
        try:
            while piece := await reply.read():
                stream.send(piece)
                del piece  # a watch may now be silent for minutes
                await stream.drain()
            stream.send(b"", end=True)
        except UpstreamError:
            stream.reset()  # a cut body must not look whole
        finally:
            reply.close()
        # The caller may go on sending a body that nobody wants, and must not be left waiting.
        with suppress(StreamError):
            while await stream.readany():
                pass
