"""An upstream for what a real apiserver cannot be made to do."""

import asyncio
import hashlib
import ssl
from contextlib import suppress
from copy import deepcopy
from urllib.parse import unquote

import h11
from cryptography import x509
from multidict import CIMultiDict

from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.sandbox.pki import ClusterAuthority
from tests.support import served, wire2
from tests.support.wire import Peer, headers_of


class Answers:
    """A request, whose body has not been read yet."""

    def answer(self, status=200, body=b"", headers=()):
        headers = CIMultiDict(headers)
        if not isinstance(body, bytes):
            body = served.encode(body)
            headers.setdefault("Content-Type", "application/json")
        headers["Content-Length"] = str(len(body))
        self.write_head(f"HTTP/1.1 {status} X", headers.items())
        if body and self.method != "HEAD":
            self.write(body)

    def start_stream(self, status=200):
        self.write_head(f"HTTP/1.1 {status} X", [("Transfer-Encoding", "chunked")])


class Exchange(Peer, Answers):
    protocol = "h1"


class Exchange2(wire2.Stream, Answers):
    protocol = "h2"

    def write_head(self, line, headers):
        self.put_head([(":status", line.split()[1])], headers, self.method != "HEAD")

    def abort(self):
        self.reset(wire2.INTERNAL_ERROR)


async def watching(exchange):
    """A route that opens a watch, and leaves it to the test."""
    exchange.start_stream()
    await exchange.closed()


class Scripted:
    """Serves discovery of `served`, and 200 on other paths, unless `routes` has the path."""

    def __init__(self, http2=True):
        self.http2 = http2
        self.max_streams = 100
        self.links = []
        self.authority = ClusterAuthority()
        self.served = deepcopy(served.OLD)
        self.minor = "21"
        self.routes = {}
        self.requests = []
        self.connections = {}
        self.port = 0

    async def start(self, keypair=None, host="127.0.0.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_keypair(context, b"".join(keypair or self.authority.issue("CN=scripted")))
        context.load_verify_locations(cadata=self.authority.pem.decode())
        context.verify_mode = ssl.CERT_OPTIONAL
        context.set_alpn_protocols(["h2", "http/1.1"] if self.http2 else ["http/1.1"])
        self._server = await asyncio.start_server(
            self._serve, host, self.port, ssl=context, backlog=2048
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"https://127.0.0.1:{self.port}"

    async def stop(self):
        self._server.close()
        tasks = list(self.connections)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks)

    def answers(self, path, *args, **kwargs):
        async def route(exchange):
            await exchange.body()
            exchange.answer(*args, **kwargs)

        self.routes[path] = route

    def seen(self, path):
        return [request for request in self.requests if request.path == path]

    async def _serve(self, reader, writer):
        self.connections[asyncio.current_task()] = writer
        try:
            with suppress(OSError, h11.RemoteProtocolError, asyncio.CancelledError):
                if writer.get_extra_info("ssl_object").selected_alpn_protocol() == "h2":
                    return await self._serve_http2(reader, writer)
                while await self._exchange(Exchange(reader, writer, h11.SERVER)):
                    await writer.drain()
        finally:
            del self.connections[asyncio.current_task()]
            writer.transport.abort()

    async def _serve_http2(self, reader, writer):
        async def route(exchange):
            with suppress(OSError):
                await self._route(exchange, writer)

        def on_request(link, number, head):
            exchange = Exchange2()
            exchange.attach(link, number)
            exchange.method = head.pop(":method")
            exchange.target = head.pop(":path")
            head["Host"] = head.pop(":authority")
            _ = head.pop(":scheme")
            exchange.headers = head
            task = asyncio.create_task(route(exchange))
            tasks.add(task)
            task.add_done_callback(tasks.discard)
            return exchange

        tasks = set()
        self.links.append(wire2.Link(reader, writer, on_request, self.max_streams))
        try:
            await self.links[-1].run()
            await asyncio.sleep(0)  # so that routes see their streams end
        finally:
            for task in tasks:
                task.cancel()

    async def _exchange(self, exchange):
        request = await exchange.event()
        if not isinstance(request, h11.Request):
            return False
        exchange.method = request.method.decode()
        exchange.target = request.target.decode()
        exchange.headers = headers_of(request)
        await self._route(exchange, exchange.writer)
        return not exchange.is_closed()

    async def _route(self, exchange, writer):
        exchange.path = unquote(exchange.target.partition("?")[0]).rstrip("/")
        der = writer.get_extra_info("ssl_object").getpeercert(True)
        exchange.peer = der and x509.load_der_x509_certificate(der).subject.rfc4514_string()
        self.requests.append(exchange)
        await self.routes.get(exchange.path, self.default)(exchange)

    async def default(self, exchange):
        exchange.received = await exchange.body()
        known = self.served
        parts = exchange.path.split("/")[1:]
        if parts in (["api"], ["apis"]) and "v=v2;" in exchange.headers.get("Accept", ""):
            core = parts == ["api"]
            body = served.encode(served.aggregated({g: known[g] for g in known if bool(g) != core}))
            etag = f'"{hashlib.sha256(b"upstream" + body).hexdigest()}"'
            if exchange.headers.get("If-None-Match") == etag:
                return exchange.answer(304, headers={"ETag": etag})
            return exchange.answer(200, body, {"ETag": etag, "Content-Type": served.AGGREGATED})
        match ["apis", "", *parts[1:]] if parts[:1] == ["api"] else parts:
            case ["version"]:
                exchange.answer(200, {"major": "1", "minor": self.minor})
            case ["apis"]:
                exchange.answer(200, served.group_list(known))
            case ["apis", ""]:
                exchange.answer(200, {"versions": list(known[""])})
            case ["apis", group] if group in known:
                exchange.answer(200, served.group(known, group))
            case ["apis", group, version] if known.get(group, {}).get(version, []) is None:
                exchange.answer(503, b"service unavailable")
            case ["apis", group, version] if version in known.get(group, ()):
                exchange.answer(200, served.resource_list(known, group, version))
            case ["apis", _] | ["apis", _, _]:
                exchange.answer(404, b"404 page not found")
            case _:
                exchange.answer(200, {})
        return None
