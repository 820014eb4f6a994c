"""The parts of a request and of a response that pass through the proxy."""

import string
from typing import NamedTuple, Protocol, Self
from urllib.parse import quote

from multidict import MultiMapping, istr

from kube_discovery_proxy.errors import StatusError
from kube_discovery_proxy.kube.client import Headers
from kube_discovery_proxy.kube.pool import Body
from kube_discovery_proxy.text import clip

# RFC 9110, 7.6.1: these describe one connection, not the message.
_HOP_BY_HOP = frozenset(
    map(istr, ("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"))
) | {istr(f"proxy-{name}") for name in ("authenticate", "authorization", "connection")}
_NOT_FORWARDED = _HOP_BY_HOP | {istr("host"), istr("expect")}


class Request(Protocol):
    """What the handler knows of a request, whichever protocol carried it."""

    @property
    def method(self) -> str: ...
    @property
    def raw_path(self) -> str: ...
    @property
    def headers(self) -> MultiMapping[str]: ...
    @property
    def body_exists(self) -> bool: ...
    @property
    def content(self) -> Body: ...


class Edited(NamedTuple):
    """A `Request` with some of its parts replaced."""

    method: str
    raw_path: str
    headers: MultiMapping[str]
    body_exists: bool
    content: Body

    @classmethod
    def of(cls, request: Request) -> Self:
        return cls(
            request.method, request.raw_path, request.headers, request.body_exists, request.content
        )


class Outbound(NamedTuple):
    """A caller's request, as the apiserver is to get it."""

    method: str
    target: str
    headers: Headers
    # Whether it travels under the proxy's own credentials, and not the caller's.
    as_proxy: bool


def target_of(request: Request) -> str:
    """The path and query as sent."""
    target = request.raw_path
    # aiohttp drops bytes that are not UTF-8 as it writes, which would make it another path than
    # the one that was judged. Escaped, it is the same path to the apiserver.
    if not target.isascii():
        target = quote(target, safe=string.punctuation, errors="surrogateescape")
    return target


def request_headers(request: Request) -> Headers:
    headers = _without(_NOT_FORWARDED, request.headers)
    if len(set(map(str.lower, headers))) == len(headers) and "".join(headers.values()).isascii():
        return headers  # as for nearly every request
    # aiohttp's client keeps repeats of a header only if they are spelled alike.
    spellings: dict[str, str] = {}
    return Headers(
        (spellings.setdefault(name.lower(), name), _utf8(name.lower(), value))
        for name, value in headers.items()
    )


def response_headers(upstream: MultiMapping[str]) -> Headers:
    return _without(_HOP_BY_HOP, upstream)


def expects_continue(request: Request) -> bool:
    return request.headers.get("Expect", "").lower() == "100-continue" and request.body_exists


def is_upgrade(request: Request) -> bool:
    headers = request.headers
    return "Upgrade" in headers and "upgrade" in _connection_options(headers)


def _without(names: frozenset[str], headers: MultiMapping[str]) -> Headers:
    kept = Headers(headers)
    if "Connection" in headers:
        names |= _connection_options(headers)
    for name in filter(headers.__contains__, names):
        kept.popall(name, None)
    return kept


def _connection_options(headers: MultiMapping[str]) -> set[str]:
    values = headers.getall("Connection", ())
    return {option.strip().lower() for value in values for option in value.split(",")}


def _utf8(name: str, value: str) -> str:
    encodable = value.encode(errors="replace").decode()
    if encodable != value and name != "user-agent":
        raise StatusError(400, f"the header {clip(name)} is not UTF-8, so it cannot be relayed")
    return encodable
