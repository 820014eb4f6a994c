"""Connections to the apiserver, direct or through a proxy, and what to say when one fails."""

import asyncio
import errno
import os
import socket
import ssl
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from kube_discovery_proxy.core.errors import UpstreamError
from kube_discovery_proxy.credentials.endpoint import Endpoint

DIAL_SECONDS = 10
# Under the apiserver's 90 s, so that it never closes a connection just as a write goes out.
IDLE_SECONDS = 60
# A watch may be silent for minutes, so only these find a dead peer: in 30 + 3 * 10 seconds.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


def create(proxy_url: URL | None) -> tuple[aiohttp.BaseConnector, URL | None]:
    """A connector with no limit on connections, and the HTTP proxy that requests must name."""
    if proxy_url and proxy_url.scheme.startswith("socks"):
        return _SocksConnector(proxy_url), None
    connector = aiohttp.TCPConnector(
        limit=0,
        keepalive_timeout=IDLE_SECONDS,
        socket_factory=lambda address: _keep_alive(socket.socket(*address[:3])),
    )
    return connector, proxy_url


def explain(error: Exception, endpoint: Endpoint) -> UpstreamError:
    """Turn a failure of aiohttp's into its cause and remedy. Its own text can quote headers."""
    server = f"the apiserver at {endpoint.url}"
    if proxy := endpoint.proxy_url:
        server += f" through the proxy {proxy.host}:{proxy.port}"
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return UpstreamError("tls", _distrust(server, error.certificate_error))
        case aiohttp.ClientConnectorSSLError():
            reason = getattr(error.os_error, "reason", None) or "handshake failed"
            remedy = "check the server's URL, and that the client certificate has not expired"
            return UpstreamError("tls", f"no TLS with {server} ({reason}); {remedy}")
        case aiohttp.ConnectionTimeoutError():
            cause = f"no answer in {DIAL_SECONDS} s"
            remedy = "check your VPN, firewall and the cluster's authorized networks"
        case aiohttp.ClientConnectorError():
            code = error.errno
            known = code and code > 0 and not isinstance(error, aiohttp.ClientConnectorDNSError)
            cause = os.strerror(code) if code and known else error.strerror or "connection closed"
            remedy = "check that it is up, and that this is the right context"
            if code == errno.EMFILE:
                remedy = "raise the limit on open files: each watch takes two"
        case aiohttp.ClientHttpProxyError():
            cause, remedy = f"the proxy answered {error.status}", "check proxy-url or HTTPS_PROXY"
        case aiohttp.ClientResponseError():
            return UpstreamError("invalid", f"{server} did not answer in HTTP; check its URL")
        case _:
            return UpstreamError(
                "dropped", f"{server} closed the connection before it had answered"
            )
    return UpstreamError("connect", f"cannot reach {server}: {cause}; {remedy}")


def _distrust(server: str, error: Exception) -> str:
    reason = getattr(error, "verify_message", None) or str(error)
    if "mismatch" in reason:
        return f"the certificate of {server} is for another name; set tls-server-name"
    if "expired" in reason or "not yet valid" in reason:
        return f"the certificate of {server} has expired or is not yet valid; check both clocks"
    return (
        f"the certificate of {server} is signed by an unknown authority; "
        "set certificate-authority in the kubeconfig, or get the kubeconfig again"
    )


def _keep_alive(sock: socket.socket) -> socket.socket:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock


class _SocksConnector(aiohttp.BaseConnector):
    """aiohttp-socks would do, but it ignores tls-server-name."""

    def __init__(self, proxy_url: URL) -> None:
        super().__init__(limit=0, keepalive_timeout=IDLE_SECONDS)
        self._url = str(proxy_url.with_scheme("socks5").with_port(proxy_url.port or 1080))

    async def _create_connection(self, req: aiohttp.ClientRequest, *_: Any) -> ResponseHandler:
        import python_socks
        from python_socks.async_.asyncio import Proxy

        loop = asyncio.get_running_loop()
        tls: dict[str, Any] = {"ssl": req.ssl, "server_hostname": req.server_hostname or req.host}
        try:
            sock = await Proxy.from_url(self._url, rdns=True).connect(req.host, req.port or 0)
            _transport, protocol = await loop.create_connection(
                lambda: ResponseHandler(loop),
                sock=_keep_alive(sock),
                **(tls if req.is_ssl() else {}),
            )
        except ssl.SSLCertVerificationError as error:
            raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from None
        except (OSError, python_socks.ProxyError) as error:
            refusal = error if isinstance(error, OSError) else OSError(None, str(error))
            raise aiohttp.ClientConnectorError(req.connection_key, refusal) from None
        return protocol
