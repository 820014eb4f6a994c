"""Where an apiserver is and how to log in to it, whether a kubeconfig or a pod says so."""

import ipaddress
import math
import os
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from yarl import URL

from kube_discovery_proxy.errors import UpstreamError, UserError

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
    # Whether to offer HTTP/2.
    http2: bool = True
    # The cluster Secret that says all this, if one does.
    secret: str = ""

    @property
    def host(self) -> str:
        """The address as client-go spells it, which in a pod has its port even if that is 443."""
        return f"{self.url}:443" if self.in_pod and URL(self.url).is_default_port() else self.url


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
    """HTTPS_PROXY and NO_PROXY as kubectl reads them (golang.org/x/net/http/httpproxy)."""
    proxy, exceptions = (
        os.environ.get(name.upper()) or os.environ.get(name, "")
        for name in (f"{url.scheme}_proxy", "no_proxy")
    )
    entries = filter(None, map(str.strip, exceptions.lower().split(",")))
    if not proxy or is_loopback(url.host) or any(_exempts(entry, url) for entry in entries):
        return None
    try:
        return URL(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:  # without the value, which can hold a password
        name = f"{url.scheme.upper()}_PROXY"
        raise UserError(f"{name} is not a URL; write it as http://host:port") from None


def _exempts(entry: str, url: URL) -> bool:
    host = url.raw_host or ""
    if with_port := re.fullmatch(r"(?:\[(.*)\]|([^:]*)):(\d*)", entry):
        if with_port[3] not in ("", str(url.port)):
            return False
        entry = with_port[1] or with_port[2] or ""
    elif entry == "*":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        # With a leading dot it names only subdomains. Without, the domain itself too.
        domain = entry[1:] if entry.startswith("*.") else entry
        return (
            host.endswith(domain) if domain.startswith(".") else f".{host}".endswith(f".{domain}")
        )
    with suppress(ValueError):
        return address in ipaddress.ip_network(entry, strict=False)
    return False
