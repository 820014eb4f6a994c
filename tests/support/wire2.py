"""HTTP/2 by hand, on none of the product's code. A stream has the methods of a `wire.Peer`."""

import asyncio
from contextlib import suppress

import hpack
from hyperframe import frame as frames
from multidict import CIMultiDict

from tests.support import wire

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
MAX_STREAMS = 3
INITIAL_WINDOW = 4
MAX_HEAD = 6
INTERNAL_ERROR = 2
REFUSED_STREAM = 7
CANCEL = 8
WINDOW = 1 << 20
FRAME = 1 << 14


class Link:
    """One end of a connection. With `on_request` it is the server's."""

    def __init__(self, reader, writer, on_request=None, max_streams=100):
        self.reader = reader
        self.writer = writer
        self.on_request = on_request
        self.streams = {}
        self.settings = {}
        self.go_away = None
        self.pings = 0
        self.window = 65535
        self.next_id = 1
        self.deaf = False
        self._encoder = hpack.Encoder()
        self._decoder = hpack.Decoder(2 << 20)
        if not on_request:
            writer.write(PREFACE)
        self.put(frames.SettingsFrame(settings={MAX_STREAMS: max_streams, INITIAL_WINDOW: WINDOW}))
        self.put(frames.WindowUpdateFrame(0, (1 << 31) - 1 - 65535))

    def put(self, frame):
        if not self.writer.is_closing():
            self.writer.write(frame.serialize())

    def put_head(self, number, fields, end):
        pairs = [(n.lower().encode(), str(v).encode(errors="surrogateescape")) for n, v in fields]
        block = self._encoder.encode(pairs, huffman=False)
        for at in range(0, len(block), FRAME):
            flags = ["END_HEADERS"] * (at + FRAME >= len(block)) + ["END_STREAM"] * (end and not at)
            kind = frames.ContinuationFrame if at else frames.HeadersFrame
            self.put(kind(number, block[at : at + FRAME], flags=flags))

    def send_go_away(self, last):
        self.put(frames.GoAwayFrame(last_stream_id=last))

    async def run(self):
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                if self.on_request:
                    assert await self.reader.readexactly(len(PREFACE)) == PREFACE
                while True:
                    frame = await self._frame()
                    if isinstance(frame, frames.HeadersFrame):
                        while "END_HEADERS" not in frame.flags:
                            more = await self._frame()
                            frame.data += more.data
                            frame.flags = {*frame.flags, *more.flags}
                    if not self.deaf:
                        self._take(frame)
        finally:
            self.writer.transport.abort()
            for stream in list(self.streams.values()):
                stream.end("connection lost")

    async def _frame(self):
        frame, length = frames.Frame.parse_frame_header(await self.reader.readexactly(9))
        frame.parse_body(memoryview(await self.reader.readexactly(length)))
        return frame

    def _take(self, frame):
        stream = self.streams.get(frame.stream_id)
        acked = "ACK" in frame.flags
        match frame:
            case frames.SettingsFrame() if not acked:
                grown = frame.settings.get(INITIAL_WINDOW, 65535) - 65535
                self.settings |= frame.settings
                self.put(frames.SettingsFrame(flags=["ACK"]))
                self._widen(0, grown)
            case frames.PingFrame() if not acked:
                self.pings += 1
                self.put(frames.PingFrame(0, frame.opaque_data, flags=["ACK"]))
            case frames.GoAwayFrame():
                self.go_away = frame
            case frames.WindowUpdateFrame() if not frame.stream_id:
                self._widen(frame.window_increment, 0)
            case frames.WindowUpdateFrame() if stream:
                stream.window += frame.window_increment
                stream.flush()
            case frames.HeadersFrame():
                fields = self._decoder.decode(frame.data, raw=True)
                head = CIMultiDict((n.decode(), v.decode(errors="replace")) for n, v in fields)
                if stream:
                    stream.heads.put_nowait(head)
                elif self.on_request:
                    stream = self.on_request(self, frame.stream_id, head)
            case frames.DataFrame() if stream and frame.data:
                stream.incoming.put_nowait(frame.data)
            case frames.RstStreamFrame() if stream:
                stream.end(frame.error_code)
        if stream and "END_STREAM" in frame.flags:
            stream.incoming.put_nowait(b"")
            stream.finish("in")

    def _widen(self, connection, each):
        self.window += connection
        for stream in list(self.streams.values()):
            stream.window += each
            stream.flush()


class Stream(wire.Reads):
    def attach(self, link, number):
        self.link = link
        self.number = number
        link.streams[number] = self
        self.window = link.settings.get(INITIAL_WINDOW, 65535)
        self.incoming = asyncio.Queue()
        self.heads = asyncio.Queue()
        self.done = asyncio.Event()
        self.queued = bytearray()
        self.left = None
        self._open = {"in", "out"}
        self._ending = False

    def put_head(self, pseudo, headers, has_body):
        headers = CIMultiDict(headers)
        headers.popall("Transfer-Encoding", None)
        self.left = int(headers.get("Content-Length", -1))
        end = not (has_body and self.left)
        self.link.put_head(self.number, [*pseudo, *headers.items()], end)
        if end:
            self.finish("out")

    def write(self, data):
        """The stream ends by itself once Content-Length is reached."""
        self.queued += data
        self.left -= len(data)
        self._ending = self.left == 0 or not data
        self.flush()

    write_chunk = write

    def flush(self):
        while "out" in self._open and (self.queued or self._ending):
            size = max(min(len(self.queued), self.window, self.link.window, FRAME), 0)
            if self.queued and not size:
                return
            end = self._ending and size == len(self.queued)
            self.link.put(
                frames.DataFrame(self.number, bytes(self.queued[:size]), flags=["END_STREAM"] * end)
            )
            del self.queued[:size]
            self.window = self.window - size
            self.link.window = self.link.window - size
            if end:
                self.finish("out")

    async def piece(self):
        piece = await self.incoming.get()
        if not isinstance(piece, bytes):
            raise ConnectionResetError(piece)
        if piece and "in" in self._open:
            self.link.put(frames.WindowUpdateFrame(self.number, len(piece)))
        return piece

    def finish(self, direction):
        self._open.discard(direction)
        if not self._open:
            self.link.streams.pop(self.number, None)
            self.done.set()

    def end(self, why):
        self.incoming.put_nowait(why)
        self.heads.put_nowait(why)
        self.finish("in")
        self.finish("out")

    def reset(self, code=CANCEL):
        if self._open:
            self.link.put(frames.RstStreamFrame(self.number, code))
            self.end(code)

    def is_closed(self):
        return self.done.is_set()

    async def closed(self):
        await self.done.wait()

    def close(self):
        self.link.writer.close()


class Client(Stream, wire.Calls):
    """One stream at a time. `beside` gives another client on the same connection."""

    def __init__(self, link, token):
        self.link = link
        self.token = token

    def beside(self):
        return Client(self.link, self.token)

    def send(self, method, target, headers=(), body=None):
        headers = CIMultiDict(self.completed(headers, body))
        self.attach(self.link, self.link.next_id)
        self.link.next_id += 2
        pseudo = {":method": method, ":path": target, ":scheme": "https", ":authority": "proxy"}
        self.put_head(
            pseudo.items(), headers, "Content-Length" in headers or "Transfer-Encoding" in headers
        )
        if body:
            self.write(body)

    async def head(self):
        head = await self.heads.get()
        if not isinstance(head, CIMultiDict):
            raise ConnectionResetError(head)
        return wire.Reply(int(head.pop(":status")), head)

    def abort(self):
        self.link.writer.transport.abort()
