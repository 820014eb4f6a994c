"""The parts of a request and of a response that pass through the proxy."""

import string
from typing import NamedTuple
from urllib.parse import quote

from aiohttp import web
from multidict import MultiMapping

from kube_discovery_proxy.core.errors import StatusError
from kube_discovery_proxy.core.text import clip
from kube_discovery_proxy.upstream.client import Headers

# RFC 9110, 7.6.1: these describe one connection, not the message.
_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
    | {"te", "trailer", "transfer-encoding", "upgrade"}
)
_NOT_FORWARDED = _HOP_BY_HOP | {"host", "expect"}


class Outbound(NamedTuple):
    """A caller's request, as the apiserver is to get it."""

    method: str
    target: str
    headers: Headers
    # Whether it travels under the proxy's own credentials.
    lend: bool


def target_of(request: web.BaseRequest) -> str:
    """The path and query as sent."""
    target = request.raw_path
    # aiohttp drops bytes that are not UTF-8 as it writes, which would make it another path than
    # the one that was judged. Escaped, it is the same path to the apiserver.
    if not target.isascii():
        target = quote(target, safe=string.punctuation, errors="surrogateescape")
    return target


def request_headers(request: web.BaseRequest) -> Headers:
    dropped = _with_options(_NOT_FORWARDED, request.headers)
    # aiohttp's client keeps repeats of a header only if they are spelled alike.
    spellings: dict[str, str] = {}
    headers = Headers()
    for name, value in request.headers.items():
        key = name.lower()
        if key not in dropped:
            headers.add(
                spellings.setdefault(key, name), value if value.isascii() else _utf8(key, value)
            )
    return headers


def response_headers(upstream: MultiMapping[str]) -> Headers:
    headers = Headers(upstream)
    for name in _with_options(_HOP_BY_HOP, upstream):
        headers.popall(name, None)
    return headers


def is_upgrade(request: web.BaseRequest) -> bool:
    headers = request.headers
    return "Upgrade" in headers and "upgrade" in _connection_options(headers)


def _with_options(names: frozenset[str], headers: MultiMapping[str]) -> frozenset[str]:
    return names | _connection_options(headers) if "Connection" in headers else names


def _connection_options(headers: MultiMapping[str]) -> set[str]:
    values = headers.getall("Connection", ())
    return {option.strip().lower() for value in values for option in value.split(",")}


def _utf8(name: str, value: str) -> str:
    encodable = value.encode(errors="replace").decode()
    if encodable != value and name != "user-agent":
        raise StatusError(400, f"the header {clip(name)} is not UTF-8, so it cannot be relayed")
    return encodable
