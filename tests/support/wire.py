"""HTTP/1.1 by hand, so that a test decides and sees every byte."""

import asyncio
import inspect
import json
from contextlib import suppress
from dataclasses import dataclass

import h11
from multidict import CIMultiDict

PATIENCE_SECONDS = 60


def headers_of(event):
    return CIMultiDict((n.decode(), v.decode()) for n, v in event.headers.raw_items())


@dataclass
class Reply:
    status: int
    headers: CIMultiDict
    body: bytes = b""

    def json(self):
        return json.loads(self.body)


class Reads:
    async def body(self):
        return b"".join([piece async for piece in self.pieces()])

    async def pieces(self):
        while piece := await self.piece():
            yield piece


class Calls:
    def completed(self, headers, body):
        headers = [*CIMultiDict(headers).items()]
        headers += [("Authorization", f"Bearer {self.token}")] if self.token else []
        return headers + ([] if body is None else [("Content-Length", str(len(body)))])

    async def reply(self):
        reply = await self.head()
        reply.body = await self.body()
        return reply

    async def call(self, method, target, headers=(), body=None):
        self.send(method, target, headers, body)
        return await self.reply()


class Peer(Reads):
    """One end of a connection. It writes raw bytes, and parses what it reads."""

    def __init__(self, reader, writer, role):
        self.reader = reader
        self.writer = writer
        self._role = role
        self.begin()

    def begin(self):
        self.http = h11.Connection(self._role, max_incomplete_event_size=2 << 20)

    async def event(self):
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(1 << 16))
        return event

    async def piece(self):
        """The next piece of the body, or none at its end. A cut body raises."""
        event = await self.event()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    def write(self, data):
        self.writer.write(data)

    def write_head(self, line, headers):
        fields = "".join(f"{name}: {value}\r\n" for name, value in headers)
        self.write(f"{line}\r\n{fields}\r\n".encode(errors="surrogateescape"))

    def write_chunk(self, data):
        self.write(b"%x\r\n%b\r\n" % (len(data), data))

    async def closed(self):
        with suppress(OSError):
            while await self.reader.read(1 << 16):
                pass

    def is_closed(self):
        return self.writer.is_closing()

    def close(self):
        self.writer.close()

    def abort(self):
        self.writer.transport.abort()


class Client(Peer, Calls):
    def __init__(self, reader, writer, token):
        super().__init__(reader, writer, h11.CLIENT)
        self.token = token

    def send(self, method, target, headers=(), body=None):
        headers = [("Host", "localhost"), *self.completed(headers, body)]
        self.write_head(f"{method} {target} HTTP/1.1", headers)
        if body:
            self.write(body)
        self.expect(method)

    def expect(self, method="GET"):
        self.begin()
        fields = [("Host", "proxy"), ("Connection", "upgrade"), ("Upgrade", "any")]
        self.http.send(h11.Request(method=method, target="/", headers=fields))

    async def head(self):
        event = await self.event()
        return Reply(event.status_code, headers_of(event))


async def until(condition):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.01)
