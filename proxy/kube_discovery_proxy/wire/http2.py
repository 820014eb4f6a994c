"""HTTP/2 connections and streams for both sides, on ngh2. No other module imports it.

A stream's receiver gives the sender credit only for bytes that have been passed on, so a reader
that stalls holds one window of memory, and holds up no other stream.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import Any, cast

import ngh2
import structlog
from ngh2 import ErrorCode, Setting

from kube_discovery_proxy.wire.headers import Field, Headers

WINDOW_BYTES = 1 << 20
# On one connection from a caller. client-go opens another when it needs more.
MAX_STREAMS = 1000
# libnghttp2 ends a whole connection over one field above this.
MAX_HEAD_BYTES = 1 << 16
# A controller that drops its cache resets all its streams at once, and may do so twice.
RESET_BURST = 2 * MAX_STREAMS
RESETS_A_SECOND = 100

_WRITE_BYTES = 1 << 18
# Below this, credit waits, since an event of a watch is far smaller than its window.
_CREDIT_BYTES = 1 << 16
_CONFIGURATION = ngh2.Configuration(
    auto_window_update=False,
    max_send_header_block_length=2 << 20,
    max_inbound_header_list_size=2 * MAX_HEAD_BYTES,
    stream_reset_rate_limit=(RESET_BURST, RESETS_A_SECOND),
)
_MALFORMED = (
    "A request was reset, because HTTP/2 does not allow its headers. client-go repeats it for a "
    "minute. Look for a space after a token."
)
# An engine that is ending takes no more calls. Its streams are closed in a moment, and until then
# the error must not reach the other connection, in whose callback a call may be running.
_Ending = ngh2.ConnectionStateError

log = structlog.get_logger()


class StreamError(ConnectionError):
    """The stream was reset, or its connection was lost."""


class StreamRefusedError(StreamError):
    """The peer has promised that it did not process the request."""


def is_http2(transport: asyncio.BaseTransport) -> bool:
    tls = transport.get_extra_info("ssl_object")
    return tls is not None and tls.selected_alpn_protocol() == "h2"


class Stream:
    """One request and its response. What comes in is read as from aiohttp's StreamReader."""

    __slots__ = (
        *("_connection", "_ended", "_error", "_head", "_id", "_pieces", "_reader", "_sink"),
        *("_source", "_unacknowledged", "_writable", "_writer"),
        *("closed", "has_body", "on_close", "on_response"),
    )

    def __init__(self, connection: "Connection", number: int) -> None:
        self.closed = False
        # None until the other side's head has come, and then whether more follows it.
        self.has_body: bool | None = None
        self.on_close: Callable[[], object] | None = None
        # Called once, with what `response` would give or raise.
        self.on_response: Callable[[Headers | StreamError], object] | None = None
        self._head: Headers | None = None
        self._connection = connection
        self._id = number
        self._pieces: list[bytes] = []
        self._unacknowledged = 0
        self._ended = False
        self._writable = True
        self._error: StreamError | None = None
        self._reader: asyncio.Future[None] | None = None
        self._writer: asyncio.Future[None] | None = None
        # With `pipe`: where what comes in goes, and where what goes out comes from.
        self._sink: Stream | None = None
        self._source: Stream | None = None

    def is_eof(self) -> bool:
        return self._ended

    def exception(self) -> StreamError | None:
        return self._error

    def read_nowait(self) -> bytes:
        data = b"".join(self._pieces)
        self._pieces.clear()
        if self._unacknowledged >= _CREDIT_BYTES or self.closed:
            self._acknowledge(self._unacknowledged)
        return data

    async def readany(self) -> bytes:
        while not (self._pieces or self._ended):
            await self._wait()
        return self.read_nowait()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while piece := await self.readany():
            yield piece

    async def response(self) -> Headers:
        """Wait for the response's head, which has its status under `:status`."""
        while self._head is None:
            await self._wait()
        head, self._head = self._head, None
        return head

    def pipe(self, sink: "Stream") -> None:
        """Pass on all that comes in, as it comes, with no task. A cut is passed on as a reset."""
        self._sink = sink
        sink._source = self
        if self._pieces or self._ended:
            self._pass_on(b"".join(self._pieces))
            self._pieces.clear()
        if self._error:
            sink.reset()

    def respond(self, status: int, fields: Iterable[Field], *, hold: bool = False) -> None:
        """Send the head. With `hold` it may wait for the body, so that both leave in one write."""
        connection = self._connection
        head = [(b":status", b"%d" % status), *fields]
        if self.closed:
            return
        try:
            if status < 200:
                connection.engine.send_informational_response(self._id, head)
            else:
                connection.engine.send_response(self._id, head)
        except _Ending:
            return
        if not hold:
            connection.flush_soon()

    def send(self, data: bytes, *, end: bool = False) -> None:
        if self._writable:
            self._writable = not end
            try:
                self._connection.engine.send_data(self._id, data, end_stream=end)
            except _Ending:
                return
            self._connection.flush_soon()

    async def drain(self) -> None:
        """Wait until little of what was sent is still queued, or the other side has just ended."""
        connection = self._connection
        if self._writable and connection.engine.queued_body_size(self._id) > _CREDIT_BYTES:
            connection.queueing.add(self)
            self._writer = asyncio.get_running_loop().create_future()
            await self._writer

    def reset(self, code: int = ErrorCode.INTERNAL_ERROR) -> None:
        if not self.closed:
            self._writable = False
            with suppress(_Ending):
                self._connection.engine.reset_stream(self._id, code)
            self._connection.flush_soon()

    def cancel(self) -> None:
        """Nothing more is wanted of it."""
        self._sink = None
        if not self.closed:
            self.reset(ErrorCode.CANCEL)
            self._fail()
        self.discard()

    def discard(self) -> None:
        if self._pieces:  # what is left must not look whole
            self._pieces.clear()
            self._ended = False
            self._fail()
        if self._unacknowledged:
            self._acknowledge(self._unacknowledged)

    def _answered(self, head: Headers, *, end: bool) -> None:
        if self._error:
            return
        self.has_body = not end
        self._ended = end
        if end:
            _wake(self._writer)
        if on_response := self.on_response:
            self.on_response = None
            on_response(head)
        else:
            self._head = head
            _wake(self._reader)

    def _received(self, data: bytes, *, end: bool) -> None:
        self._unacknowledged += len(data)
        if self._error:  # cancelled, but the connection's window must still get these bytes back
            self._acknowledge(len(data))
            return
        self._ended = end
        if end:
            _wake(self._writer)
        if self._sink:
            self._pass_on(data)
        else:
            if data:
                self._pieces.append(data)
            _wake(self._reader)

    def _pass_on(self, data: bytes) -> None:
        assert self._sink
        self._sink.send(data, end=self._ended)
        if self._unacknowledged >= _CREDIT_BYTES and not self._sink.closed:
            self._sink._connection.queueing.add(self._sink)

    def _left_queue(self, queued: int) -> None:
        if source := self._source:
            source._acknowledge(source._unacknowledged - queued)
        elif queued <= _CREDIT_BYTES:
            _wake(self._writer)

    def _acknowledge(self, amount: int) -> None:
        if amount > 0:
            self._unacknowledged -= amount
            try:
                self._connection.engine.acknowledge_received_data(amount, self._id)
            except _Ending:
                return
            if amount >= _CREDIT_BYTES:  # less goes out with the next write
                self._connection.flush_soon()

    def _close(self, code: int) -> None:
        self.closed = True
        self._writable = False
        self._source = None
        if not self._ended:
            refused = code == ErrorCode.REFUSED_STREAM and self.has_body is None
            self._fail(StreamRefusedError if refused else StreamError)
        if self._writer:
            _wake(self._writer)
        if on_close := self.on_close:
            self.on_close = None
            on_close()

    def _fail(self, error: type[StreamError] = StreamError) -> None:
        if not (self._ended or self._error):
            self._error = error()
            _wake(self._reader)
            if self._sink:
                self._sink.reset()
            if on_response := self.on_response:
                self.on_response = None
                on_response(self._error)

    async def _wait(self) -> None:
        if not self._error:
            self._reader = asyncio.get_running_loop().create_future()
            await self._reader
            self._reader = None
        elif not self._pieces:
            raise type(self._error)  # A new one, whose traceback makes no cycle with this stream.


def _wake(waiter: asyncio.Future[None] | None) -> None:
    if waiter and not waiter.done():
        waiter.set_result(None)


class Connection(asyncio.Protocol):
    def __init__(self, role: ngh2.Role, settings: dict[int, int]) -> None:
        self.engine = ngh2.Connection(role, _CONFIGURATION)
        self.engine.initiate_connection({Setting.INITIAL_WINDOW_SIZE: WINDOW_BYTES, **settings})
        self.engine.set_local_window_size((1 << 31) - 1)  # the streams' windows are the limit
        self.streams: dict[int, Stream] = {}
        # The streams whose source or writer waits for their queue to shrink.
        self.queueing: set[Stream] = set()
        self.closed = False
        self._loop = asyncio.get_running_loop()
        self.lost: asyncio.Future[None] = self._loop.create_future()
        self._paused = self._flush_due = False
        # Whether bytes have come, and whether a stream has been open, since a timer last looked.
        self._heard = self._used = False
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.flush_soon()

    def data_received(self, data: bytes) -> None:
        if self.closed:
            return
        self._heard = True
        try:
            self.engine.receive_data(data)
        except ngh2.NGH2Error:  # a flood, or not HTTP/2
            self.abort()
            return
        self._dispatch()
        if not self.closed and self.engine.want_write:
            if self._paused and not self.engine.want_read:
                self.abort()  # it has broken the protocol, and does not even read the GOAWAY
            self.flush_soon()

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self.flush_soon()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._end()
        _wake(self.lost)

    def abort(self) -> None:
        self._transport.abort()
        self.connection_lost(None)

    def go_away(self) -> None:
        """Take no new stream, and close once the open ones have ended."""
        with suppress(_Ending):
            self.engine.send_goaway()
        self.flush_soon()

    def flush_soon(self) -> None:
        """One write, for all that the streams send in this turn of the loop."""
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        engine = self.engine
        while not (self._paused or self.closed):
            data = engine.data_to_send(_WRITE_BYTES)
            if not data:
                break
            if self._transport.is_closing():
                self.abort()
                return
            self._transport.write(data)
            if len(data) < _WRITE_BYTES:
                break
        if not self.closed:
            self._dispatch()
        for stream in list(self.queueing) if self.queueing else ():
            queued = 0 if stream.closed else engine.queued_body_size(stream._id)
            stream._left_queue(queued)
            if not queued:
                self.queueing.discard(stream)

    def _dispatch(self) -> None:
        events: list[Any] = self.engine.events()
        for event in events:
            kind = type(event)
            if kind is ngh2.DataReceived:
                if stream := self.streams.get(event.stream_id):
                    stream._received(event.data, end=event.end_stream)
            elif kind is ngh2.StreamClosed:
                if stream := self.streams.pop(event.stream_id, None):
                    stream._close(event.error_code)
                elif event.error_code == ErrorCode.PROTOCOL_ERROR:
                    log.warning("request_malformed", message=_MALFORMED)
            elif kind is ngh2.ConnectionClosed:
                self.closed = True
            elif kind is ngh2.TrailersReceived:
                self._drop_trailers(event.stream_id)
            else:
                self._on(event)
        if self.closed:
            self._end()
            self._transport.close()

    def _drop_trailers(self, number: int) -> None:
        """End a stream without its trailers, as in HTTP/1.1."""
        if stream := self.streams.get(number):
            stream._received(b"", end=True)

    def _on(self, event: ngh2.Event) -> None:
        raise NotImplementedError

    def _end(self) -> None:
        self.closed = True
        if self._timer:
            self._timer.cancel()
        # These streams point back here. The cycle would keep all queued bytes until a collection.
        self.queueing.clear()
        streams, self.streams = self.streams, {}
        for stream in streams.values():
            stream._close(ErrorCode.INTERNAL_ERROR)


class ServerConnection(Connection):
    """Calls `on_request` with each new stream and its head, pseudo-headers included."""

    def __init__(
        self, on_request: Callable[[Stream, Headers], None], first: float, idle: float
    ) -> None:
        """Serve until no request has come in `first` seconds, or none is open for `idle`."""
        settings: dict[int, int] = {
            Setting.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
            Setting.MAX_HEADER_LIST_SIZE: MAX_HEAD_BYTES,
        }
        super().__init__(ngh2.Role.SERVER, settings)
        self._on_request = on_request
        self._new: list[tuple[Stream, Headers]] = []
        self._timer = self._loop.call_later(first, self._check, idle)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # Only now, so that a small body is whole, and a request that is reset at once costs little.
        new, self._new = self._new, []
        for stream, head in new:
            if stream.closed:
                stream.discard()
            else:
                self._on_request(stream, head)

    def _on(self, event: ngh2.Event) -> None:
        if type(event) is ngh2.RequestReceived and not self.closed:
            stream = self.streams[event.stream_id] = Stream(self, event.stream_id)
            stream._ended = event.end_stream
            stream.has_body = not event.end_stream
            self._used = True
            self._new.append((stream, Headers(event.headers)))

    def _check(self, idle: float) -> None:
        if self._used or self.streams:
            self._used = bool(self.streams)
            self._timer = self._loop.call_later(idle, self._check, idle)
        else:
            self.go_away()
            self._timer = self._loop.call_later(1, self.abort)  # it may be stuck inside a frame


class ClientConnection(Connection):
    def __init__(self, max_streams: int, check_seconds: float, idle_checks: int) -> None:
        """Make a connection that pings a silent peer at one check, and gives up at the next."""
        settings: dict[int, int] = {Setting.ENABLE_PUSH: 0, Setting.MAX_FRAME_SIZE: _WRITE_BYTES}
        super().__init__(ngh2.Role.CLIENT, settings)
        self.greeted: asyncio.Future[None] = self._loop.create_future()
        self._max_streams = max_streams
        self._limit = 0
        self._going = False
        self._had_room = False
        self._check_seconds = check_seconds
        self._idle_checks = idle_checks
        self._timer = self._loop.call_later(check_seconds, self._check, 0)
        self._has_pinged = False

    @property
    def has_room(self) -> bool:
        """Whether it may open a stream. One too many would wait behind watches for ever."""
        return len(self.streams) < self._limit and not self.closed and self.engine.can_send_request

    @property
    def usable(self) -> bool:
        """Whether it has room, or has had and is in use. Else to dial again would be no better."""
        return self._had_room and (self.has_room or self._used)

    def request(self, fields: list[Field], *, end: bool) -> Stream:
        number = self.engine.send_request(fields, end_stream=end)
        stream = self.streams[number] = Stream(self, number)
        stream._writable = not end
        self._used = True
        if number > 1 << 30:  # the numbers would run out
            self._limit = 0
            self._going = True
        self.flush_soon()
        return stream

    def _on(self, event: ngh2.Event) -> None:
        if type(event) is ngh2.ResponseReceived:
            if stream := self.streams.get(event.stream_id):
                stream._answered(Headers(event.headers), end=event.end_stream)
        elif type(event) is ngh2.GoAwayReceived:
            self._limit = 0
            self._going = True
        elif type(event) is ngh2.SettingsReceived and not (self._going or self.closed):
            theirs = self.engine.remote_settings[Setting.MAX_CONCURRENT_STREAMS]
            self._limit = min(theirs, self._max_streams)
            self._had_room |= self._limit > 0
            _wake(self.greeted)

    def _end(self) -> None:
        super()._end()
        _wake(self.greeted)

    def _check(self, idle: int) -> None:
        idle = 0 if self._used or self.streams else idle + 1
        if (self._has_pinged and not self._heard) or idle >= self._idle_checks:
            self.abort()
            return
        self._has_pinged = not self._heard
        if self._has_pinged:
            with suppress(_Ending):
                self.engine.ping()
            self.flush_soon()
        self._heard = self._used = False
        self._timer = self._loop.call_later(self._check_seconds, self._check, idle)
