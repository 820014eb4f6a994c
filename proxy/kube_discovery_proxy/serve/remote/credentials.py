"""Under whose name a remote cluster is called: by the controller, and by the proxy itself."""

import asyncio
from collections.abc import Callable

from cryptography import x509
from cryptography.x509.oid import NameOID

from kube_discovery_proxy.gitops import remote_endpoint
from kube_discovery_proxy.gitops.cluster_secret import RemoteCluster
from kube_discovery_proxy.kube.credentials.endpoint import (
    Credential,
    Endpoint,
    Login,
    static_login,
)
from kube_discovery_proxy.serve.steps.identity import Passthrough
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.wire.headers import Headers


class Certified(Passthrough):
    """The identity for a Secret with a client certificate, which the caller has shown."""

    as_proxy = True

    def __init__(self, certificate: x509.Certificate) -> None:
        super().__init__()
        names = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        self._name = str(names[0].value) if names else ""

    def is_accepted(self, headers: Headers) -> bool:
        return True

    def user(self, headers: Headers) -> str:
        return clip(headers.get("Impersonate-User") or self._name)


class Borrowed(Passthrough):
    """The identity for a Secret with a plugin. Our reads use the last accepted header."""

    def __init__(self) -> None:
        super().__init__()
        self.latest: str | None = None
        # False while callers wait for the proxy's own read, so that none could bring a token.
        self.may_wait: Callable[[], bool] = lambda: False
        self._given: str | None = None
        self._accepted = asyncio.Event()

    def observe(self, headers: Headers, code: int) -> None:
        super().observe(headers, code)
        header = headers.get("Authorization")
        if code < 300 and header:
            self.latest = header
            self._accepted.set()

    async def login(self) -> Credential:
        """Give the last token. After a 401 the controller will soon bring a new one."""
        if self.latest == self._given and self.may_wait():
            self._accepted.clear()
        await self._accepted.wait()
        self._given = self.latest
        return Credential(self.latest or "")


def reach(remote: RemoteCluster, *, http2: bool) -> tuple[Endpoint, Passthrough]:
    identity, login = _identity(remote)
    return remote_endpoint.of(remote, login, http2=http2), identity


def _identity(remote: RemoteCluster) -> tuple[Passthrough, Login]:
    if remote.certificate:
        identity = Certified(x509.load_pem_x509_certificate(remote.certificate))
        return identity, static_login(keypair=(remote.certificate, remote.key))
    if remote.authorization:
        return Passthrough(), static_login(remote.authorization)
    borrowed = Borrowed()
    return borrowed, borrowed.login
