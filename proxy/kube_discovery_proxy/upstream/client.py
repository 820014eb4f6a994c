"""Requests to the apiserver: sent as given, and a write never twice."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from kube_discovery_proxy import NAME, __version__
from kube_discovery_proxy.core.discovery import UnreadableError
from kube_discovery_proxy.core.errors import UpstreamError
from kube_discovery_proxy.core.text import clip
from kube_discovery_proxy.credentials import tls
from kube_discovery_proxy.credentials.endpoint import Credential, Endpoint
from kube_discovery_proxy.runtime.http1 import BUFFER_BYTES, MAX_HEAD_BYTES, MAX_HEADERS
from kube_discovery_proxy.runtime.single_flight import SingleFlight
from kube_discovery_proxy.upstream import connector

Headers = CIMultiDict[str]

READS = frozenset({"GET", "HEAD"})
# After gunzip. Discovery with 3,000 CRDs takes under 2 MiB.
MAX_DOCUMENT_BYTES = 32 << 20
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
    """`lend` says whether a request gets the proxy's own credentials. Without, none is added."""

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

    async def aclose(self) -> None:
        await self._log_in.cancel()
        await self._session.close()

    async def send(
        self,
        method: str,
        target: str,
        headers: Headers,
        body: aiohttp.StreamReader | None = None,
        *,
        lend: bool,
        decompress: bool = False,
    ) -> aiohttp.ClientResponse:
        """Send a request, and return when the head of its response has come."""
        repeatable = method in READS and body is None

        async def attempt(credential: Credential) -> aiohttp.ClientResponse:
            return await self._session.request(
                method,
                self._locate(target),
                headers=self._signed(headers, credential) if lend else headers,
                data=body,
                ssl=self._contexts.get(credential.certificate),
                server_hostname=self.endpoint.server_name,
                proxy=self._proxy,
                allow_redirects=False,
                auto_decompress=decompress,
                middlewares=() if repeatable else (self._only_once,),
            )

        try:
            credential = await self._current() if lend else _NOBODY
            response = await attempt(credential)
            if response.status == 401 and lend:
                self.reject(credential)
                if repeatable and (fresh := await self._after(response)) != credential:
                    response.close()
                    response = await attempt(fresh)
        except (aiohttp.ClientError, UpstreamError) as error:
            raise self.failed(error) from None
        return response

    async def read(
        self,
        target: str,
        headers: Headers,
        *,
        lend: bool,
        method: str = "GET",
        limit: int = MAX_DOCUMENT_BYTES,
    ) -> Answer:
        """Send a request with no body, and take in all of the answer."""
        headers = headers.copy()
        headers["Accept-Encoding"] = "gzip"
        body = bytearray()
        async with await self.send(method, target, headers, lend=lend, decompress=True) as response:
            try:
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > limit:
                        raise self.unreadable(target, f"it is larger than {limit >> 20} MiB")
            except aiohttp.ClientError as error:
                raise self.failed(error) from None
        return Answer(response.status, response.headers.copy(), bytes(body))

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
                    answer = await self.read(target, own_headers(accept), lend=True, limit=limit)
            except TimeoutError:
                raise self.unreadable(target, f"no answer in {READ_SECONDS} s") from None
            if not retries or (seconds := retry_after(answer)) is None:
                break
            await asyncio.sleep(seconds)
        if answer.status == 401:
            message = f"the apiserver at {self.endpoint.url} rejects the proxy's credentials (401)"
            remedy = "log in again, or renew an expired token or client certificate"
            raise self.failed(UpstreamError("credentials", f"{message}; {remedy}"))
        return answer

    @asynccontextmanager
    async def stream(self, target: str) -> AsyncIterator[tuple[int, AsyncIterator[bytes]]]:
        """A watch of the proxy's own: its status, and its lines."""

        async def lines() -> AsyncIterator[bytes]:
            rest = b""
            try:
                while piece := await response.content.readany():
                    *whole, rest = (rest + piece).split(b"\n")
                    if len(rest) > MAX_DOCUMENT_BYTES:
                        raise self.unreadable(target, "an event has no end")
                    for line in filter(bytes.strip, whole):
                        yield line
            except aiohttp.ClientError as error:
                raise self.failed(error) from None

        async with await self.send("GET", target, own_headers(), lend=True) as response:
            await asyncio.sleep(
                retry_after(Answer(response.status, response.headers.copy(), b"")) or 0
            )
            yield response.status, lines()

    async def dial(
        self, target: str, headers: Headers, *, lend: bool
    ) -> tuple[Connection, aiohttp.ClientRequest, Credential]:
        """A connection, and the request that is to be written to it by hand."""
        try:
            credential = await self._current() if lend else _NOBODY
            request = aiohttp.ClientRequest(
                "GET",
                self._locate(target),
                headers=self._signed(headers, credential) if lend else headers,
                skip_auto_headers=self._session.skip_auto_headers,
                loop=asyncio.get_running_loop(),
                ssl=self._contexts.get(credential.certificate),
                server_hostname=self.endpoint.server_name,
                proxy=self._proxy,
            )
            return await self._connector.connect(request, [], _TIMEOUT), request, credential
        except TimeoutError:
            raise self.failed(aiohttp.ConnectionTimeoutError()) from None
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

    async def _after(self, refusal: aiohttp.ClientResponse) -> Credential:
        try:
            return await self._current()
        except BaseException:
            refusal.close()
            raise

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


def retry_after(answer: Answer) -> int | None:
    """The seconds after which the apiserver wants to be asked again, if it does."""
    seconds = answer.headers.get("Retry-After", "")
    if (answer.status == 429 or answer.status >= 500) and re.fullmatch("[0-9]{1,9}", seconds):
        return min(int(seconds), MAX_RETRY_AFTER_SECONDS)
    return None
