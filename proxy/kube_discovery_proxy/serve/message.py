"""The parts of a request and of a response that pass through the proxy."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from kube_discovery_proxy.errors import StatusError
from kube_discovery_proxy.kube.pool import Body
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.wire.headers import Headers

# RFC 9110, 7.6.1: these describe one connection, not the message.
_HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
    | {b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"}
)
_NOT_FORWARDED = _HOP_BY_HOP | {b"host", b"expect"}


@dataclass(slots=True)
class Request:
    """A caller's request as the apiserver is to get it, whichever protocol carried it."""

    method: str
    # The path and the query, not decoded.
    target: str
    headers: Headers
    body: Body | None = None
    # The protocols to which the caller asks to switch, for exec, attach and port-forward.
    upgrade: Sequence[str] = ()
    # Whether it travels under the proxy's own credentials. Only authentication sets this.
    as_proxy: bool = False


def received(method: str, target: str, headers: Headers, body: Body | None) -> Request:
    """Make a request of what has come, less the headers that were meant for the proxy."""
    # aiohttp drops bytes that are not UTF-8 as it writes, which would make it another path than
    # the one that was judged. Escaped, it is the same path to the apiserver.
    if not target.isascii():
        target = quote(target, safe=string.punctuation, errors="surrogateescape")
    request = Request(method, target, headers, body)
    if not _NOT_FORWARDED.isdisjoint(headers.first):
        options = _connection_options(headers)
        if b"upgrade" in options and body is None:
            request.upgrade = headers.get_all("Upgrade")
        headers.remove(_NOT_FORWARDED | options)
    return request


def check(request: Request) -> None:
    """Refuse a request that cannot be relayed as it is."""
    method = request.method
    if not (request.target.startswith("/") and method.isupper()) or method == "CONNECT":
        raise StatusError(400, "the request must name a path; this is no forward proxy")
    if not request.headers.is_ascii():
        request.headers = Headers.of((n, _utf8(n.lower(), v)) for n, v in request.headers.items())


def without_hop_by_hop(response: Headers) -> Headers:
    """Take out of a response's headers those that describe the connection upstream."""
    if not _HOP_BY_HOP.isdisjoint(response.first):
        response.remove(_HOP_BY_HOP | _connection_options(response))
    return response


def expects_continue(headers: Headers) -> bool:
    return headers.get("Expect").lower() == "100-continue"


def _connection_options(headers: Headers) -> set[bytes]:
    options = ",".join(headers.get_all("Connection")).encode(errors="replace")
    return set(map(bytes.strip, options.lower().split(b",")))


def _utf8(name: str, value: str) -> str:
    encodable = value.encode(errors="replace").decode()
    if encodable != value and name != "user-agent":
        raise StatusError(400, f"the header {clip(name)} is not UTF-8, so it cannot be relayed")
    return encodable
