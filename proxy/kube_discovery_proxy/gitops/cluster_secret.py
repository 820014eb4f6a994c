"""Argo CD's cluster Secrets: what one says, and what the controller is shown in its place."""

import base64
import json
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from yarl import URL

from kube_discovery_proxy.gitops.destination import LOCAL_SERVER, Destination
from kube_discovery_proxy.text import clip, without_passwords

LABEL = "argocd.argoproj.io/secret-type"
SELECTOR = f"{LABEL}=cluster"
DEFAULT_NAMESPACE = "argocd"


class _SecretMetadata(msgspec.Struct):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] | None = None


class _Data(msgspec.Struct):
    name: bytes | None = None
    server: bytes | None = None
    config: bytes | None = None


class Secret(msgspec.Struct):
    metadata: _SecretMetadata = msgspec.field(default_factory=_SecretMetadata)
    data: _Data | None = None

    def __repr__(self) -> str:
        return f"Secret({self.metadata.name})"

    @property
    def is_cluster(self) -> bool:
        return (self.metadata.labels or {}).get(LABEL) == "cluster"

    @property
    def destination(self) -> Destination:
        data = self.data or _Data()
        server, name = ((text or b"").decode(errors="replace") for text in (data.server, data.name))
        return Destination(server.rstrip("/"), name)

    @property
    def title(self) -> str:
        """The value of `remote_cluster`."""
        return clip(self.destination.name or without_passwords(self.destination.server))

    def is_named_by(self, globs: tuple[str, ...]) -> bool:
        """Tell whether these globs name it. They never name the local cluster."""
        return (
            self.is_cluster
            and self.destination.server != LOCAL_SERVER
            and any(fnmatchcase(text, glob) for glob in globs for text in self.destination if text)
        )


class _Tls(msgspec.Struct):
    insecure: bool = False
    servername: str = ""
    cadata: bytes = b""
    certdata: bytes = b""
    keydata: bytes = b""


class _Config(msgspec.Struct):
    """A cluster's config, with its keys in lower case, since Go's JSON takes any."""

    bearertoken: str = ""
    username: str = ""
    password: str = ""
    proxyurl: str = ""
    tlsclientconfig: _Tls = msgspec.field(default_factory=_Tls)
    awsauthconfig: Any = None
    execproviderconfig: Any = None


@dataclass(frozen=True, repr=False)
class RemoteCluster:
    secret: str
    title: str
    server: URL
    # As it is stored.
    config: bytes
    authority: bytes
    insecure: bool
    server_name: str
    proxy_url: URL | None
    certificate: bytes
    key: bytes
    # The header that the Secret itself holds. A plugin's token is known only to the controller.
    authorization: str

    @property
    def address(self) -> str:
        """The host and port, as a CONNECT names them."""
        host = self.server.raw_host or ""
        return f"{f'[{host}]' if ':' in host else host}:{self.server.port}"

    def routed(self, proxy_url: str, authority: bytes) -> bytes:
        """Change the config to reach the cluster through a proxy with this authority."""
        config = json.loads(self.config or b"{}")
        tls = dict[str, Any]()
        for key in list(config):
            # The apiserver forgives a space after a token, and HTTP/2 proper does not.
            if key.lower() == "bearertoken" and config[key]:
                config[key] = config[key].strip(" ")
            if key.lower() == "tlsclientconfig":
                tls |= config.pop(key) or {}
        # client-go refuses `insecure` beside a CA. The proxy applies it on its own side.
        trusted = base64.b64encode(b"\n".join(filter(None, (self.authority, authority)))).decode()
        tls = _replaced(tls, insecure=False, caData=trusted)
        return json.dumps(_replaced(config, tlsClientConfig=tls, proxyUrl=proxy_url)).encode()

    def unrouted(self, config: bytes, proxy_url: str) -> bytes:
        """Undo `routed` in a config that the controller writes back, and keep its other changes.

        Raises ValueError if it was not made from this Secret as it is now stored.
        """
        sent = json.loads(config)
        stored = json.loads(self.config or b"{}", object_hook=_folded)
        if sent.pop("proxyUrl", None) != proxy_url:
            raise ValueError("it has another proxyUrl")
        tls = sent["tlsClientConfig"] | {"insecure": self.insecure}
        tls["caData"] = stored.get("tlsclientconfig", {}).get("cadata")
        sent["tlsClientConfig"] = {key: value for key, value in tls.items() if value is not None}
        sent |= {"proxyUrl": stored["proxyurl"]} if self.proxy_url else {}
        return json.dumps(sent, separators=(",", ":")).encode()


def parse(secret: Secret) -> RemoteCluster:
    """Read a cluster Secret, or raise a ValueError that quotes nothing of it."""
    stored = (secret.data and secret.data.config) or b""
    try:
        config = msgspec.convert(json.loads(stored or b"{}", object_hook=_folded), _Config)
    except (ValueError, RecursionError, msgspec.ValidationError):
        raise ValueError("its config is not the JSON that Argo CD takes") from None
    tls = config.tlsclientconfig
    if bool(tls.certdata) != bool(tls.keydata) or (tls.insecure and tls.cadata):
        raise ValueError("its tlsClientConfig has half a key pair, or a CA beside `insecure`")
    pair = base64.b64encode(
        f"{config.username}:{config.password}".encode(errors="replace")
    ).decode()
    authorization = f"Basic {pair}" if config.username else ""
    authorization = (
        f"Bearer {config.bearertoken.strip(' ')}" if config.bearertoken else authorization
    )
    if not all(text.isascii() and text.isprintable() for text in (authorization, tls.servername)):
        raise ValueError("its bearerToken or serverName has stray characters")
    by_plugin = config.awsauthconfig is not None or config.execproviderconfig is not None
    return RemoteCluster(
        secret.metadata.name,
        secret.title,
        _url(secret.destination.server, "server", ("https",)),
        stored,
        tls.cadata,
        tls.insecure,
        tls.servername,
        _url(config.proxyurl, "proxyUrl", ("http", "https", "socks5")) if config.proxyurl else None,
        tls.certdata,
        tls.keydata,
        "" if by_plugin else authorization,
    )


def _url(text: str, key: str, schemes: tuple[str, ...]) -> URL:
    try:
        url = URL(text)
        if url.scheme in schemes and url.host and url.port != 0:
            return url
    except ValueError:
        pass
    raise ValueError(f"its {key} is no URL that starts with {' or '.join(schemes)}")


def _folded(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in mapping.items() if value is not None}


def _replaced(mapping: dict[str, Any], **values: Any) -> dict[str, Any]:
    names = {name.lower() for name in values}
    return {key: value for key, value in mapping.items() if key.lower() not in names} | values
