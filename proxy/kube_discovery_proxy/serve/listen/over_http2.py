"""Callers who speak HTTP/2. A request that is only relayed is served by callbacks, with no task."""

from contextlib import suppress

from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.serve import message
from kube_discovery_proxy.serve.reply import Reply, Responder
from kube_discovery_proxy.wire import http1
from kube_discovery_proxy.wire.headers import Headers
from kube_discovery_proxy.wire.http2 import Stream, StreamError
from kube_discovery_proxy.wire.pending import Later, Pending, Spawn


def serve(answer: Responder, spawn: Spawn, stream: Stream, headers: Headers) -> None:
    first = headers.first  # libnghttp2 lets no pseudo-header repeat
    method = first.pop(b":method")
    target = first.pop(b":path", b"")
    first.pop(b":scheme", None)
    first.pop(b":authority", None)
    if b"cookie" in first:  # HTTP/2 may split it, and HTTP/1.1 may not
        headers["Cookie"] = "; ".join(headers.get_all("Cookie"))
    body = stream if stream.has_body else None
    if body and message.expects_continue(headers):
        stream.respond(100, ())
    request = message.received(
        method.decode(), target.decode("utf-8", "surrogateescape"), headers, body
    )
    try:
        answering = answer(request)
        pending = answering if isinstance(answering, Pending) else Pending(answering)
    except Exception as error:
        pending = Pending(error)
    call = _Call(stream, request.method, pending)
    stream.on_close = call.close
    pending.then(call.deliver, call.fail).start(spawn)


class _Call:
    """One request, from its head until its stream closes."""

    __slots__ = ("_method", "_pending", "_piped", "_stream")

    def __init__(self, stream: Stream, method: str, pending: Pending[Reply]) -> None:
        self._stream = stream
        self._method = method
        # The one is set until the reply flows into the stream by itself, and the other from then.
        self._pending: Pending[Reply] | None = pending
        self._piped: Reply | None = None

    def deliver(self, reply: Reply) -> Later[None] | None:
        stream = self._stream
        if stream.closed:
            reply.close()
            return None
        if self._method == "HEAD":
            reply.body = b""
        headers = reply.headers
        stream.respond(reply.status, headers.fields(), hold=b"content-length" in headers.first)
        if not reply.pipe(stream):
            return self._pump(reply)
        self._pending = None
        self._piped = reply
        return None

    def fail(self, error: BaseException) -> BaseException | Later[None] | None:
        """Answer 500 for a bug. Any other error has become a reply before this."""
        if isinstance(error, Exception):
            return self.deliver(Reply.refusing(http1.internal_error(error)))
        return error

    def close(self) -> None:
        """Let go of everything, once the stream has ended or the caller has reset it."""
        self._stream.discard()
        if self._piped:
            self._piped.close()
        elif self._pending:
            self._pending.cancel()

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
