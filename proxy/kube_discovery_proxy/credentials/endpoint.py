"""Where an apiserver is and how to log in to it, whether a kubeconfig or a pod says so."""

import ipaddress
import math
import time
import urllib.request
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from yarl import URL

from kube_discovery_proxy.core.destination import ClusterNames
from kube_discovery_proxy.core.errors import UpstreamError

# The kubelet replaces a token minutes before it expires, and a 401 has it read again at once.
REREAD_SECONDS = 10

# Inline bytes, or a file that can be rotated under the running proxy.
Material = bytes | Path


@dataclass(frozen=True, repr=False)
class Credential:
    authorization: str = ""
    # The client certificate and its key, in PEM.
    certificate: bytes = b""
    renew_at: float = field(default=math.inf, compare=False)


Login = Callable[[], Awaitable[Credential]]


@dataclass(frozen=True, repr=False)
class Endpoint:
    url: str
    login: Login
    # None for the system's authorities.
    authority: Material | None = None
    insecure: bool = False
    server_name: str | None = None
    proxy_url: URL | None = None
    impersonation: tuple[tuple[str, str], ...] = ()
    context: str = ""
    user: str = ""
    namespace: str = ""
    in_pod: bool = False

    @property
    def urls(self) -> tuple[str, ...]:
        """The addresses by which Argo CD's settings may name this cluster."""
        return ClusterNames.local(self.url).servers


def read(material: Material, what: str) -> bytes:
    if isinstance(material, bytes):
        return material
    try:
        if content := material.read_bytes().strip():
            return content
        cause = "it is empty"
    except OSError as error:
        cause = str(error.strerror)
    raise UpstreamError("credentials", f"cannot read the {what} {material}: {cause}; restore it")


def bearer(token: str, source: object) -> str:
    token = token.strip().removeprefix("\ufeff")
    if not (token.isascii() and token.isprintable()):
        message = f"the token from {source} has line breaks or other stray characters; replace it"
        raise UpstreamError("credentials", message)
    return f"Bearer {token}" if token else ""


def static_login(
    authorization: str | Path = "", keypair: tuple[Material, Material] | None = None
) -> Login:
    """Log in with a header or a token file, and a client certificate. Files are read again."""

    async def login() -> Credential:
        header = authorization
        if isinstance(header, Path):
            header = bearer(read(header, "token file").decode(errors="replace"), header)
        pem = b"\n".join(read(part, "client certificate or key") for part in keypair or ())
        return Credential(header, pem, time.monotonic() + REREAD_SECONDS)

    return login


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host or "")
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    return host == "localhost"


def proxy_from_environment(url: URL) -> URL | None:
    """HTTPS_PROXY and NO_PROXY as Go reads them: never for loopback, and NO_PROXY takes CIDRs."""
    proxies = urllib.request.getproxies_environment()
    proxy, host = proxies.get(url.scheme), url.host or ""
    if not proxy or is_loopback(host):
        return None
    for entry in proxies.get("no", "").lower().replace(" ", "").split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return None
        domain = entry.removesuffix(f":{url.port}").lstrip("*.")
        if entry == "*" or (domain and f".{host}".endswith(f".{domain}")):
            return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")
