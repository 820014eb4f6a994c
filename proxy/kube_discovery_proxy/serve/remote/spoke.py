"""One remote cluster that the controller has connected to."""

import asyncio
import ssl
from contextlib import aclosing

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from kube_discovery_proxy.errors import StatusError, UpstreamError
from kube_discovery_proxy.gitops.cluster_secret import RemoteCluster
from kube_discovery_proxy.kube import connector
from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.policy import Policy
from kube_discovery_proxy.serve import message
from kube_discovery_proxy.serve.cluster.record import Record
from kube_discovery_proxy.serve.cluster.state import Cluster, Remote
from kube_discovery_proxy.serve.handler import Handler
from kube_discovery_proxy.serve.listen.certificates import Authority
from kube_discovery_proxy.serve.listen.front import Front
from kube_discovery_proxy.serve.listen.serving import server_context
from kube_discovery_proxy.serve.message import Request
from kube_discovery_proxy.serve.metrics import Metrics
from kube_discovery_proxy.serve.proxy import DRAIN_SECONDS
from kube_discovery_proxy.serve.remote import credentials
from kube_discovery_proxy.serve.remote.credentials import Borrowed
from kube_discovery_proxy.serve.reply import Answering, Reply
from kube_discovery_proxy.serve.steps.filtering import identity_of
from kube_discovery_proxy.system.supervise import in_background


def check(remote: RemoteCluster) -> None:
    """Raise ValueError if its certificates cannot be used."""
    try:
        context = tls.client_context(remote.authority or None, insecure=not remote.authority)
        if remote.certificate:
            tls.load_keypair(context, remote.certificate + b"\n" + remote.key)
            x509.load_pem_x509_certificate(remote.certificate)
    except (UpstreamError, ssl.SSLError, ValueError):
        raise ValueError("its caData, certData or keyData is damaged") from None


class Spoke:
    def __init__(
        self,
        remote: RemoteCluster,
        place: Remote,
        policy: Policy,
        authority: Authority,
        metrics: Metrics,
        record: Record,
    ) -> None:
        http2 = place.hub.upstream.endpoint.http2
        endpoint, self._identity = credentials.reach(remote, http2=http2)
        self.remote = remote
        self.cluster = Cluster(endpoint, policy, metrics, record, place)
        self.cluster.route = place.hub.route
        if isinstance(self._identity, Borrowed):
            self._identity.may_wait = lambda: self.cluster.view.server is not None
        self._handler = Handler(self.cluster, self._identity)
        self.front = Front(self._answer)
        self._prefix = remote.server.raw_path.rstrip("/")

        host = remote.server_name or remote.server.raw_host or ""
        self.context = server_context(authority.issue_for(host))
        if http2:
            self.context.set_alpn_protocols(tls.ALPN)
        self._certificate = None
        if remote.certificate:
            leaf = x509.load_pem_x509_certificate(remote.certificate)
            self._certificate = leaf.public_bytes(Encoding.DER)
            self.context.load_verify_locations(cadata=self._certificate)
            self.context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            self.context.verify_mode = ssl.CERT_REQUIRED
            self.front.admits = self._shows_the_certificate
        self.retired = asyncio.Event()

    async def run(self) -> None:
        """Serve until `retired`. Then watches end cleanly, and requests in flight finish."""
        async with aclosing(self.cluster.upstream), in_background(self.cluster.follow()):
            try:
                await self.retired.wait()
            finally:
                self._handler.end_watches()
                await self.front.stop(DRAIN_SECONDS if self.retired.is_set() else 0)

    def _shows_the_certificate(self, transport: asyncio.BaseTransport) -> bool:
        """Whether the caller shows that very certificate, and not one that it has signed."""
        shown = transport.get_extra_info("ssl_object").getpeercert(binary_form=True)
        return bool(shown == self._certificate)

    def _answer(self, request: Request) -> Answering:
        if self._prefix:  # the apiserver's own paths begin after it, and upstream adds it again
            if not request.target.startswith(f"{self._prefix}/"):
                return self._refuse_path()
            request.target = request.target.removeprefix(self._prefix)
        if isinstance(self._identity, Borrowed):
            return self._answer_on_borrowed_token(request)
        return self._handler.answer(request)

    async def _refuse_path(self) -> Reply:
        return Reply.refusing(StatusError(400, "the path is not under the Secret's server"))

    async def _answer_on_borrowed_token(self, request: Request) -> Reply:
        if self.cluster.view.server is None:
            refusal = await self._try_credentials(request)
            if refusal:
                return Reply.refusing(refusal)
        reply = await self._handler.answer(request)
        if reply.status == 401:
            self.cluster.upstream.failed(connector.rejection(self.cluster.upstream.endpoint))
        return reply

    async def _try_credentials(self, request: Request) -> StatusError | None:
        """Try a caller's token, since the proxy has none to read the cluster with before that."""
        upstream = self.cluster.upstream
        try:
            message.check(request)
            headers = identity_of(request.headers)
            answer = await upstream.read("/api", headers, as_proxy=False)
        except UpstreamError as error:
            return error.answer(read=True, watch=False)
        except StatusError as error:
            return error
        self._identity.observe(headers, answer.status)
        if answer.status in (401, 403) or "Authorization" not in headers:
            return StatusError(401, str(upstream.failed(connector.rejection(upstream.endpoint))))
        if answer.status >= 300:
            return StatusError(503, f"the apiserver answered {answer.status}", retry=True)
        return None
