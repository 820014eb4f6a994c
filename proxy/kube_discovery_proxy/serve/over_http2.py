"""Callers who speak HTTP/2."""

from contextlib import suppress

from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.runtime import http1, http2
from kube_discovery_proxy.runtime.http2 import Stream, StreamError
from kube_discovery_proxy.serve import message
from kube_discovery_proxy.serve.reply import Reply, Responder


class StreamRequest:
    __slots__ = ("body_exists", "content", "headers", "method", "raw_path")

    def __init__(self, stream: Stream) -> None:
        self.headers = headers = http2.decode(stream.head or ())
        self.method, self.raw_path = headers.pop(":method"), headers.pop(":path", "")
        headers.pop(":scheme", None)
        headers.pop(":authority", None)
        if "Cookie" in headers:  # HTTP/2 may split it, and HTTP/1.1 may not
            headers["Cookie"] = "; ".join(headers.getall("Cookie"))
        self.content, self.body_exists = stream, not stream.is_eof()
        stream.head = ()


async def serve(answer: Responder, request: StreamRequest) -> None:
    """Answer one stream. This is cancelled if the caller resets it first."""
    stream = request.content
    if message.expects_continue(request):
        stream.respond(100, [])
    try:
        reply = await answer(request)
    except Exception as error:
        reply = Reply.refusing(http1.internal_error(error))

    def close() -> None:
        stream.discard()
        reply.close()

    if request.method == "HEAD":
        reply.body = b""
    cancel, stream.on_close = stream.on_close, close
    sized = "Content-Length" in reply.headers
    stream.respond(reply.status, http2.encode(reply.headers), hold=sized)
    if not reply.pipe(stream):
        stream.on_close = cancel
        try:
            await _pump(reply, stream)
        finally:
            reply.close()
        await _drop_rest(stream)


async def _pump(reply: Reply, stream: Stream) -> None:
    try:
        while piece := await reply.read():
            stream.send(piece)
            del piece  # a watch may now be silent for minutes
            await stream.drain()
        stream.send(b"", end=True)
    except UpstreamError:
        stream.reset()  # a cut body must not look whole


async def _drop_rest(stream: Stream) -> None:
    """The caller may go on sending a body that nobody wants, and must not be left waiting."""
    with suppress(StreamError):
        while await stream.readany():
            pass
