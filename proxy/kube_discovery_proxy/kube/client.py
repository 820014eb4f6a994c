"""Requests to the apiserver: sent as given, and a write never twice."""

import asyncio
import re
import ssl
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from kube_discovery_proxy import NAME, __version__
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube import connector
from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.kube.credentials.endpoint import Credential, Endpoint
from kube_discovery_proxy.kube.discovery import UnreadableError
from kube_discovery_proxy.kube.pool import Body, Exchange, HeldBody, Pool, Response
from kube_discovery_proxy.system.single_flight import SingleFlight
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.wire import http2
from kube_discovery_proxy.wire.headers import Headers
from kube_discovery_proxy.wire.http1 import BUFFER_BYTES, MAX_HEAD_BYTES, MAX_HEADERS
from kube_discovery_proxy.wire.http1_client import drop_idle
from kube_discovery_proxy.wire.http2 import StreamError
from kube_discovery_proxy.wire.pending import Later, Pending

READS = frozenset({"GET", "HEAD"})
# After gunzip. Discovery with 3,000 CRDs takes under 2 MiB.
MAX_DOCUMENT_BYTES = 32 << 20
# The apiserver echoes some headers, and an answer's head must stay within HTTP/2's limit too.
MAX_HTTP2_HEAD_BYTES = http2.MAX_HEAD_BYTES // 2
# For the proxy's own reads. The apiserver ends any short request after 60 s.
READ_SECONDS = 65
# client-go's number of retries, and a bound on each wait.
MAX_RETRIES = 10
MAX_RETRY_AFTER_SECONDS = 30

_NOBODY = Credential()
_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=connector.DIAL_SECONDS, ceil_threshold=60)


class Answer(NamedTuple):
    status: int
    headers: Headers
    body: bytes


@dataclass(slots=True)
class _Request:
    method: str
    target: str
    headers: Headers
    body: Body | None
    # That of the last try.
    credential: Credential = _NOBODY

    @property
    def is_read(self) -> bool:
        """Whether it does no harm to send it twice."""
        return self.method in READS and self.body is None


class Upstream:
    """The client of one apiserver. A request gets the proxy's credentials only `as_proxy`."""

    def __init__(
        self, endpoint: Endpoint, on_failure: Callable[[UpstreamError], None] = lambda error: None
    ) -> None:
        self.endpoint = endpoint
        self._on_failure = on_failure
        self._url = URL(endpoint.url)
        self._prefix = self._url.raw_path.rstrip("/")
        self._contexts = tls.Contexts(endpoint)
        self._credential: Credential | None = None
        self._log_in = SingleFlight(self._renew)
        self._connector, self._proxy = connector.create(endpoint.proxy_url)
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            timeout=_TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
            read_bufsize=BUFFER_BYTES,
            max_line_size=MAX_HEAD_BYTES,
            max_field_size=MAX_HEAD_BYTES,
            max_headers=MAX_HEADERS,
        )
        self._origin = [(b":scheme", b"https"), (b":authority", self._url.raw_authority.encode())]
        self._pool = None
        if endpoint.http2 and self._url.scheme == "https":
            self._pool = Pool(
                lambda c: self._connect(self._request(c, "/", Headers())), endpoint.url
            )

    async def aclose(self) -> None:
        await self._log_in.cancel()
        if self._pool:
            await self._pool.aclose()
        await self._session.close()

    def open(
        self,
        method: str,
        target: str,
        headers: Headers,
        body: Body | None = None,
        *,
        as_proxy: bool,
    ) -> Pending[Response]:
        """Send a request in the best protocol on offer. It is done once its answer has begun."""
        request = _Request(method, target, headers, body)
        try:
            if credential := self._at_hand() if as_proxy else _NOBODY:
                sent = self._send(request, credential)
            else:
                sent = Pending(self._log_in()).then(partial(self._send, request))
        except UpstreamError as error:  # its certificates cannot be read
            sent = Pending(error)
        return sent.then(partial(self._renew_after_401, request), self._reported)

    async def read(
        self,
        target: str,
        headers: Headers,
        *,
        as_proxy: bool,
        method: str = "GET",
        limit: int = MAX_DOCUMENT_BYTES,
        content: bytes = b"",
    ) -> Answer:
        """Send a request, and take in all of the answer."""
        headers = headers.copy()
        headers["Accept-Encoding"] = "gzip"
        body = bytearray()
        sent = HeldBody(content) if content else None
        with closing(await self.open(method, target, headers, sent, as_proxy=as_proxy)) as response:
            zipped = response.headers.get("Content-Encoding").lower() == "gzip"
            gunzip = zlib.decompressobj(wbits=31)
            try:
                while piece := await self.next_piece(response):
                    body += gunzip.decompress(piece, limit + 1 - len(body)) if zipped else piece
                    if len(body) > limit:
                        raise self.unreadable(target, f"it is larger than {limit >> 20} MiB")
            except zlib.error:
                raise self.unreadable(target, "its gzip is damaged") from None
            if zipped and body and not gunzip.eof:
                raise self.unreadable(target, "its gzip is cut")
        return Answer(response.status, response.headers, bytes(body))

    async def next_piece(self, response: Response) -> bytes:
        """Empty at the end of the body. A cut body raises."""
        try:
            return await response.content.readany()
        except (aiohttp.ClientError, StreamError) as error:
            raise self.failed(error) from None

    async def get(
        self, target: str, accept: str = "application/json", limit: int = MAX_DOCUMENT_BYTES
    ) -> Answer:
        """Read as the proxy itself. Like client-go, wait and repeat when told to."""
        answer = await _patiently(partial(self._get_once, target, accept, limit))
        if answer.status == 401:
            raise self.failed(connector.rejection(self.endpoint))
        return answer

    async def _get_once(self, target: str, accept: str, limit: int) -> Answer:
        for _ in range(MAX_RETRIES):
            try:
                await self._current()  # a person may be logging in, which takes its own time
            except UpstreamError as error:
                raise self.failed(error) from None
            try:
                async with asyncio.timeout(READ_SECONDS):
                    return await self.read(target, own_headers(accept), as_proxy=True, limit=limit)
            except TimeoutError:
                if self._credential is not None:  # or else the time went into logging in again
                    break
        raise self.unreadable(target, f"no answer in {READ_SECONDS} s")

    async def lines(self, response: Response) -> AsyncIterator[bytes]:
        """Yield the events of a watch."""
        rest = b""
        while piece := await self.next_piece(response):
            *whole, rest = (rest + piece).split(b"\n")
            if len(rest) > MAX_DOCUMENT_BYTES:
                raise UnreadableError("an event has no end")
            for line in filter(bytes.strip, whole):
                yield line

    def drop_idle(self) -> None:
        """Close the idle HTTP/1.1 connections, which no ping would find dead."""
        drop_idle(self._connector)

    async def dial(
        self, target: str, headers: Headers, *, as_proxy: bool
    ) -> tuple[Connection, aiohttp.ClientRequest, Credential]:
        """Open a connection, and make the request that is to be written to it by hand."""
        try:
            credential = await self._current() if as_proxy else _NOBODY
            signed = self._signed(headers, credential)
            request = self._request(self._contexts.get(credential.certificate), target, signed)
            return await self._connect(request), request, credential
        except (aiohttp.ClientError, UpstreamError) as error:
            raise self.failed(error) from None

    def reject(self, credential: Credential) -> None:
        """Drop a credential after a 401. However many requests report it, one renewal follows."""
        if credential is self._credential:
            self._credential = None

    def failed(self, error: BaseException) -> UpstreamError:
        """Report a failure, and return it in the form in which it is raised."""
        if not isinstance(error, UpstreamError):
            error = connector.explain(error, self.endpoint)
        if error.cause == "tls":
            self._contexts.doubt()
        self._on_failure(error)
        return error

    def unreadable(self, target: str, why: object) -> UpstreamError:
        path = clip(target.partition("?")[0])
        return self.failed(UpstreamError("invalid", f"cannot read the apiserver's {path}: {why}"))

    def _send(self, request: _Request, credential: Credential) -> Pending[Response]:
        """Send in HTTP/2, unless the server or the size of the head calls for HTTP/1.1."""
        request.credential = credential
        headers = self._signed(request.headers, credential)
        path = (self._prefix + request.target).encode()
        if not self._pool or len(path) + headers.size() > MAX_HTTP2_HEAD_BYTES:
            return Pending(self._send_in_http1(request, headers))
        method = request.method.encode()
        head = [(b":method", method), (b":path", path), *self._origin, *headers.fields()]
        context = self._contexts.get(credential.certificate, http2=True)
        exchange = Exchange(self._pool, context, head, request.body)
        if connection := self._pool.with_room(context):
            return exchange.send(connection)
        return Pending(self._pool.connection(context)).then(
            lambda new: exchange.send(new) if new else self._send_in_http1(request, headers)
        )

    def _renew_after_401(self, request: _Request, response: Response) -> Response | Later[Response]:
        if response.status != 401:
            return response
        self.reject(request.credential)
        is_ours = request.credential is not _NOBODY
        if not (is_ours and request.is_read):
            return response
        return Pending(self._read_again(request, response)).then(lambda new: new, self._reported)

    async def _read_again(self, request: _Request, refusal: Response) -> Response:
        """Send a read once more, if to log in again gives other credentials."""
        with ExitStack() as stack:
            stack.callback(refusal.close)
            fresh = await self._current()
            if fresh != request.credential:
                return await self._send(request, fresh)
            stack.pop_all()
        return refusal

    def _reported(self, error: BaseException) -> BaseException:
        is_failure = isinstance(error, aiohttp.ClientError | StreamError | UpstreamError)
        return self.failed(error) if is_failure else error

    async def _send_in_http1(self, request: _Request, headers: Headers) -> Response:
        response = await self._session.request(
            request.method,
            self._locate(request.target),
            headers=headers.for_aiohttp(),
            data=request.body,
            ssl=self._contexts.get(request.credential.certificate),
            server_hostname=self.endpoint.server_name,
            proxy=self._proxy,
            allow_redirects=False,
            auto_decompress=False,
            middlewares=() if request.is_read else (self._only_once,),
        )
        headers = Headers.from_http1(response.raw_headers)
        return Response(response.status, headers, response.content, response.close)

    def _request(
        self, context: ssl.SSLContext, target: str, headers: Headers
    ) -> aiohttp.ClientRequest:
        return aiohttp.ClientRequest(
            "GET",
            self._locate(target),
            headers=headers.for_aiohttp(),
            skip_auto_headers=self._session.skip_auto_headers,
            loop=asyncio.get_running_loop(),
            ssl=context,
            server_hostname=self.endpoint.server_name,
            proxy=self._proxy,
        )

    async def _connect(self, request: aiohttp.ClientRequest) -> Connection:
        try:
            return await self._connector.connect(request, [], _TIMEOUT)
        except TimeoutError:
            raise aiohttp.ConnectionTimeoutError from None

    def _locate(self, target: str) -> URL:
        # The whole target goes in as the path, so nothing in it is decoded or can name a host.
        return URL.build(
            scheme=self._url.scheme,
            authority=self._url.raw_authority,
            path=self._prefix + target,
            encoded=True,
        )

    def _signed(self, headers: Headers, credential: Credential) -> Headers:
        if credential is _NOBODY:
            return headers
        headers = headers.copy()
        if credential.authorization:
            headers["Authorization"] = credential.authorization
        for name, value in self.endpoint.impersonation:
            headers.add(name, value)
        return headers

    def _at_hand(self) -> Credential | None:
        credential = self._credential
        return credential if credential and time.monotonic() < credential.renew_at else None

    async def _current(self) -> Credential:
        return self._at_hand() or await self._log_in()

    async def _renew(self) -> Credential:
        self._credential = await self.endpoint.login()
        return self._credential

    async def _only_once(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """aiohttp repeats a PUT or DELETE whose connection drops, if the error is its own."""
        try:
            return await send(request)
        except aiohttp.ClientError as error:
            raise connector.explain(error, self.endpoint) from None


@dataclass(frozen=True)
class AsCaller:
    """Reads in a caller's name, under the proxy's own `User-Agent`."""

    upstream: Upstream
    # The headers that say who the caller is.
    identity: Headers
    as_proxy: bool

    async def get(
        self, target: str, accept: str = "application/json", limit: int = MAX_DOCUMENT_BYTES
    ) -> Answer:
        headers = self.identity.copy()
        headers.update(own_headers(accept))
        read = partial(self.upstream.read, target, headers, as_proxy=self.as_proxy, limit=limit)
        return await _patiently(read)

    def unreadable(self, target: str, why: object) -> UpstreamError:
        return self.upstream.unreadable(target, why)


Reader = Upstream | AsCaller


async def _patiently(read: Callable[[], Awaitable[Answer]]) -> Answer:
    for _ in range(MAX_RETRIES):
        answer = await read()
        seconds = retry_after(answer)
        if seconds is None:
            return answer
        await asyncio.sleep(seconds)
    return await read()


def own_headers(accept: str = "application/json") -> Headers:
    return Headers.of([("Accept", accept), ("User-Agent", f"{NAME}/{__version__}")])


def body_of(answer: Answer) -> bytes:
    if answer.status != 200:
        raise UnreadableError(f"it answered {answer.status}")
    return answer.body


def retry_after(answer: Answer | Response) -> int | None:
    """Give the seconds after which the apiserver wants to be asked again, if it does."""
    seconds = answer.headers.get("Retry-After")
    if (answer.status == 429 or answer.status >= 500) and re.fullmatch("[0-9]{1,9}", seconds):
        return min(int(seconds), MAX_RETRY_AFTER_SECONDS)
    return None
