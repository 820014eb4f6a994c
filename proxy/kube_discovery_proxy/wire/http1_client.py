"""aiohttp's client, extended with SOCKS, and made to give up a connection."""

import asyncio
import ssl
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from yarl import URL

from kube_discovery_proxy.wire.sockets import keep_alive


class SocksConnector(aiohttp.BaseConnector):
    """aiohttp-socks would do, but it ignores tls-server-name."""

    def __init__(self, proxy_url: URL, idle_seconds: float) -> None:
        super().__init__(limit=0, keepalive_timeout=idle_seconds)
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
                sock=keep_alive(sock),
                **(tls if req.is_ssl() else {}),
            )
        except ssl.SSLCertVerificationError as error:
            raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from None
        except (OSError, python_socks.ProxyError) as error:
            refusal = error if isinstance(error, OSError) else OSError(None, str(error))
            raise aiohttp.ClientConnectorError(req.connection_key, refusal) from None
        return protocol


def hand_over(connection: Connection, protocol: asyncio.Protocol) -> None:
    """Give a connection of aiohttp's to another protocol, with the bytes that have come already."""
    assert connection.transport
    assert connection.protocol is not None
    early = connection.protocol._tail
    connection.transport.set_protocol(protocol)
    protocol.connection_made(connection.transport)
    connection.transport.resume_reading()
    if early:
        protocol.data_received(early)


def drop_idle(connector: aiohttp.BaseConnector) -> None:
    """Close the idle connections. The pool then passes over them."""
    for idle in connector._conns.values():
        for protocol, _ in idle:
            protocol.abort()
