"""Connections to the apiserver, direct or through a proxy, and what to say when one fails."""

import errno
import os
import socket

import aiohttp
from yarl import URL

from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint
from kube_discovery_proxy.wire.http1_client import SocksConnector
from kube_discovery_proxy.wire.sockets import keep_alive

DIAL_SECONDS = 10
# Under the apiserver's 90 s, so that it never closes a connection just as a write goes out.
IDLE_SECONDS = 60


def create(proxy_url: URL | None) -> tuple[aiohttp.BaseConnector, URL | None]:
    """Make a connector with no limit on connections. Also give the HTTP proxy to name."""
    if proxy_url and proxy_url.scheme.startswith("socks"):
        return SocksConnector(proxy_url, IDLE_SECONDS), None
    connector = aiohttp.TCPConnector(
        limit=0,
        keepalive_timeout=IDLE_SECONDS,
        socket_factory=lambda address: keep_alive(socket.socket(*address[:3])),
    )
    return connector, proxy_url


def explain(error: BaseException, endpoint: Endpoint) -> UpstreamError:
    """Turn a failure of aiohttp's into its cause and remedy. Its own text can quote headers."""
    server = f"the apiserver at {endpoint.url}"
    if proxy := endpoint.proxy_url:
        server += f" through the proxy {proxy.host}:{proxy.port}"
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return UpstreamError("tls", _distrust(server, error.certificate_error, endpoint.secret))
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
            source = f"the server in the Secret {endpoint.secret}" if endpoint.secret else ""
            remedy = f"check that it is up, and {source or 'that this is the right context'}"
            if code == errno.EMFILE:
                remedy = "raise the limit on open files"
        case aiohttp.ClientHttpProxyError():
            cause = f"the proxy answered {error.status}"
            remedy = "check proxy-url or HTTPS_PROXY"
        case aiohttp.ClientResponseError():
            return UpstreamError("invalid", f"{server} did not answer in HTTP; check its URL")
        case _:
            return UpstreamError(
                "dropped", f"{server} closed the connection before it had answered"
            )
    return UpstreamError("connect", f"cannot reach {server}: {cause}; {remedy}")


def _distrust(server: str, error: Exception, secret: str) -> str:
    reason = getattr(error, "verify_message", None) or str(error)
    if "mismatch" in reason:
        key = f"serverName in the Secret {secret}" if secret else "tls-server-name"
        return f"the certificate of {server} is for another name; set {key}"
    if "expired" in reason or "not yet valid" in reason:
        return f"the certificate of {server} has expired or is not yet valid; check both clocks"
    remedy = "set certificate-authority in the kubeconfig, or get the kubeconfig again"
    remedy = f"set caData in the Secret {secret}" if secret else remedy
    return f"the certificate of {server} is signed by an unknown authority; {remedy}"


def rejection(endpoint: Endpoint) -> UpstreamError:
    whose = "the proxy's"
    remedy = "log in again, or renew an expired token or client certificate"
    if endpoint.secret:
        whose = "its"
        remedy = f"renew those in the Secret {endpoint.secret}, or repair its plugin"
    message = f"the apiserver at {endpoint.url} rejects {whose} credentials (401)"
    return UpstreamError("credentials", f"{message}; {remedy}")
