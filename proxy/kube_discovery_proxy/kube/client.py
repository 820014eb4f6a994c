"""Requests to the apiserver: sent as given, and a write never twice."""

import asyncio
import re
import ssl
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple, TypeVar

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from kube_discovery_proxy import NAME, __version__
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube import connector, pool
from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.kube.credentials.endpoint import Credential, Endpoint
from kube_discovery_proxy.kube.discovery import UnreadableError
from kube_discovery_proxy.kube.pool import Body, HeldBody, Pool
from kube_discovery_proxy.runtime import http2
from kube_discovery_proxy.runtime.http1 import BUFFER_BYTES, MAX_HEAD_BYTES, MAX_HEADERS
from kube_discovery_proxy.runtime.http1_client import drop_idle
from kube_discovery_proxy.runtime.http2 import HeaderFields, StreamError
from kube_discovery_proxy.runtime.single_flight import SingleFlight
from kube_discovery_proxy.text import clip

Headers = CIMultiDict[str]
AnyResponse = aiohttp.ClientResponse | pool.Response
R = TypeVar("R", bound=AnyResponse)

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
    ) -> Awaitable[AnyResponse]:
        """Send a request in the best protocol on offer. It is done once its answer has begun."""
        attempt: Callable[[Credential, Headers], Awaitable[AnyResponse]]
        if self._pool:
            attempt = partial(self._http2, self._pool, method, target, body)
        else:
            attempt = partial(self._http1, method, target, body, False)
        return self._logged_in(attempt, headers, as_proxy, method in READS and body is None)

    async def send(
        self,
        method: str,
        target: str,
        headers: Headers,
        body: aiohttp.StreamReader | None = None,
        *,
        as_proxy: bool,
        decompress: bool = False,
    ) -> aiohttp.ClientResponse:
        """Open a request as `open` does, but always in HTTP/1.1."""
        attempt = partial(self._http1, method, target, body, decompress)
        return await self._logged_in(attempt, headers, as_proxy, method in READS and body is None)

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
            zipped = response.headers.get("Content-Encoding", "").lower() == "gzip"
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
        return Answer(response.status, response.headers.copy(), bytes(body))

    async def next_piece(self, response: AnyResponse) -> bytes:
        """Empty at the end of the body. A cut body raises."""
        try:
            return await response.content.readany()
        except (aiohttp.ClientError, StreamError) as error:
            raise self.failed(error) from None

    async def get(
        self, target: str, accept: str = "application/json", limit: int = MAX_DOCUMENT_BYTES
    ) -> Answer:
        """A read of the proxy's own. Like client-go, it waits and repeats when it is told to."""
        for retries in range(MAX_RETRIES, -1, -1):
            try:
                await self._current()  # a person may be logging in, which takes its own time
            except UpstreamError as error:
                raise self.failed(error) from None
            try:
                async with asyncio.timeout(READ_SECONDS):
                    answer = await self.read(
                        target, own_headers(accept), as_proxy=True, limit=limit
                    )
            except TimeoutError:
                if retries and self._credential is None:
                    continue  # the time went into logging in again
                raise self.unreadable(target, f"no answer in {READ_SECONDS} s") from None
            if not retries or (seconds := retry_after(answer)) is None:
                break
            await asyncio.sleep(seconds)
        if answer.status == 401:
            raise self.failed(connector.rejection(self.endpoint))
        return answer

    async def lines(self, response: AnyResponse) -> AsyncIterator[bytes]:
        """The events of a watch."""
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
        """A connection, and the request that is to be written to it by hand."""
        try:
            credential = await self._current() if as_proxy else _NOBODY
            signed = self._signed(headers, credential) if as_proxy else headers
            request = self._request(self._contexts.get(credential.certificate), target, signed)
            return await self._connect(request), request, credential
        except (aiohttp.ClientError, UpstreamError) as error:
            raise self.failed(error) from None

    def reject(self, credential: Credential) -> None:
        """The apiserver said 401. However many requests report it, one renewal follows."""
        if credential is self._credential:
            self._credential = None

    def failed(self, error: Exception) -> UpstreamError:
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

    async def _logged_in(
        self,
        attempt: Callable[[Credential, Headers], Awaitable[R]],
        headers: Headers,
        as_proxy: bool,
        repeatable: bool,
    ) -> R:
        """Make an attempt. After a 401 renew the credentials, and send a read once more."""
        try:
            if not as_proxy:
                return await attempt(_NOBODY, headers)
            credential = await self._current()
            response = await attempt(credential, self._signed(headers, credential))
            if response.status == 401:
                self.reject(credential)
                with ExitStack() as refusal:
                    refusal.callback(response.close)
                    if repeatable and (fresh := await self._current()) != credential:
                        return await attempt(fresh, self._signed(headers, fresh))
                    refusal.pop_all()
            return response
        except (aiohttp.ClientError, StreamError, UpstreamError) as error:
            raise self.failed(error) from None

    def _http1(
        self,
        method: str,
        target: str,
        body: Body | None,
        decompress: bool,
        credential: Credential,
        headers: Headers,
    ) -> Awaitable[aiohttp.ClientResponse]:
        return self._session.request(
            method,
            self._locate(target),
            headers=headers,
            data=body,
            ssl=self._contexts.get(credential.certificate),
            server_hostname=self.endpoint.server_name,
            proxy=self._proxy,
            allow_redirects=False,
            auto_decompress=decompress,
            middlewares=() if method in READS and body is None else (self._only_once,),
        )

    async def _http2(
        self,
        connections: Pool,
        method: str,
        target: str,
        body: Body | None,
        credential: Credential,
        headers: Headers,
    ) -> AnyResponse:
        """Or HTTP/1.1 after all, if the server or the size of the head calls for it."""
        if head := self._head(method, target, headers):
            context = self._contexts.get(credential.certificate, http2=True)
            if response := await connections.send(context, head, body):
                return response
        return await self._http1(method, target, body, False, credential, headers)

    def _head(self, method: str, target: str, headers: Headers) -> HeaderFields | None:
        """Make an HTTP/2 head, or None for a request that is safe only in HTTP/1.1."""
        path = (self._prefix + target).encode()
        head = [
            (b":method", method.encode()),
            (b":path", path),
            *self._origin,
            *http2.encode(headers),
        ]
        return head if sum([len(n) + len(v) + 32 for n, v in head]) < MAX_HTTP2_HEAD_BYTES else None

    def _request(
        self, context: ssl.SSLContext, target: str, headers: Headers
    ) -> aiohttp.ClientRequest:
        return aiohttp.ClientRequest(
            "GET",
            self._locate(target),
            headers=headers,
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
        headers = headers.copy()
        if credential.authorization:
            headers["Authorization"] = credential.authorization
        headers.extend(self.endpoint.impersonation)
        return headers

    async def _current(self) -> Credential:
        if self._credential and time.monotonic() < self._credential.renew_at:
            return self._credential
        return await self._log_in()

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


def own_headers(accept: str = "application/json") -> Headers:
    return Headers({"Accept": accept, "User-Agent": f"{NAME}/{__version__}"})


def body_of(answer: Answer) -> bytes:
    if answer.status != 200:
        raise UnreadableError(f"it answered {answer.status}")
    return answer.body


def retry_after(answer: Answer | AnyResponse) -> int | None:
    """The seconds after which the apiserver wants to be asked again, if it does."""
    seconds = answer.headers.get("Retry-After", "")
    if (answer.status == 429 or answer.status >= 500) and re.fullmatch("[0-9]{1,9}", seconds):
        return min(int(seconds), MAX_RETRY_AFTER_SECONDS)
    return None
