"""The way of every request: authenticate, classify, decide, filter or relay, record."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from aiohttp import web

from kube_discovery_proxy.cluster.state import Cluster
from kube_discovery_proxy.core import lifecycle
from kube_discovery_proxy.core.api import Api
from kube_discovery_proxy.core.errors import StatusError, UpstreamError
from kube_discovery_proxy.core.policy.verdicts import Judge
from kube_discovery_proxy.core.traffic.request import Document, RequestInfo, classify
from kube_discovery_proxy.runtime.supervise import wait_at_most
from kube_discovery_proxy.server import denial, message, over_http1, secret_guard
from kube_discovery_proxy.server.conversion import ConversionFallback
from kube_discovery_proxy.server.filtering import Discovery, client_of
from kube_discovery_proxy.server.identity import Identity
from kube_discovery_proxy.server.message import Outbound, Request
from kube_discovery_proxy.server.recorder import Recorder
from kube_discovery_proxy.server.relay import Relay
from kube_discovery_proxy.server.reply import Reply
from kube_discovery_proxy.server.tunnel import Tunnel
from kube_discovery_proxy.upstream.client import READS

# As nginx logs a caller who left before the response began. The request may still have arrived.
CALLER_LEFT = 499
# A controller reads discovery at once and then not for hours, so it is held until applications
# have been read. client-go gives up after 32 s.
FIRST_SCAN_SECONDS = 20


class Handler:
    def __init__(self, cluster: Cluster, identity: Identity) -> None:
        self._cluster = cluster
        self._identity = identity
        self._metrics = cluster.metrics
        self._recorder = Recorder(cluster, identity)
        self._discovery = Discovery(cluster)
        self._conversion = ConversionFallback(cluster)
        self._watches: set[Reply] = set()
        self._stopping = False
        self._metrics.open_watches.set_function(lambda: len(self._watches))

    async def answer(self, request: Request) -> Reply:
        started = time.monotonic()
        method, target = request.method, message.target_of(request)
        info = classify(method, target)
        upgrade = message.is_upgrade(request) and not request.body_exists
        timed = not (info.long_running or upgrade)
        try:
            if not (target.startswith("/") and method.isupper()) or method == "CONNECT":
                raise StatusError(400, "the request must name a path; this is no forward proxy")
            headers = message.request_headers(request)
            self._identity.authenticate(headers)
            self._cluster.ledger.requests += 1
            outbound = Outbound(method, target, headers, self._identity.lends)

            if info.document and self._cluster.judge.policy.filters:
                reply = await self._discover(info.document, outbound, started)
                self._recorder.answered(info, headers, reply.status, reply.headers)
            elif method == "GET" and not upgrade and self._conversion.concerns(info, headers):
                forward = partial(self._forward, Relay, request)
                reply = await self._conversion.answer(info, outbound, forward)
            else:
                if self._cluster.route and secret_guard.applies(info):
                    request = await secret_guard.checked(request, self._cluster.route)
                reply = await self._forward(Tunnel if upgrade else Relay, request, info, outbound)
        except (StatusError, UpstreamError) as error:
            reply = Reply.refusing(_refusal(error, request, info))
            self._metrics.answered(info, reply.status)
        self._follow(reply, info, started if timed else None)
        return reply

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        """As a handler of aiohttp's."""
        return await over_http1.serve(self.answer, request)

    def end_watches(self) -> None:
        self._stopping = True
        for watch in list(self._watches):
            watch.end()

    async def _discover(self, document: Document, outbound: Outbound, started: float) -> Reply:
        cluster = self._cluster
        await cluster.known(lend=outbound.lend)
        if cluster.judge.policy.keep_in_use:
            await wait_at_most(cluster.ready, started + FIRST_SCAN_SECONDS - time.monotonic())
        return await self._discovery.reply(document, outbound, started)

    async def _forward(
        self, way: type[Relay | Tunnel], request: Request, info: RequestInfo, outbound: Outbound
    ) -> Reply:
        cluster, recorder, headers = self._cluster, self._recorder, outbound.headers
        judge = None  # one for the whole request, whatever is learned while it is under way
        try:
            await cluster.known(lend=outbound.lend)
            client = client_of(headers)
            judge = cluster.judge.for_client(client)
            policy = judge.policy
            if (
                policy.denies
                and info.api
                and (denier := await denial.confirmed(cluster, judge, info.api))
            ):
                known = await denial.is_known(cluster, self._identity, headers)
                flag = recorder.flagged(
                    info, headers, 403, denied=True, judge=denier, counted=known
                )
                # Never a 404, which a caller would take for a finished delete.
                raise StatusError(403, f"refused by `deny: {policy.deny}`: {flag and flag.message}")
            reply = await way.open(cluster.upstream, request, outbound)
        except UpstreamError as error:
            counted = error.sent or self._identity.is_accepted(headers)
            code = _refusal(error, request, info).code
            recorder.flagged(info, headers, code, judge=judge, counted=counted)
            raise
        except asyncio.CancelledError:
            recorder.flagged(info, headers, CALLER_LEFT, judge=judge)
            raise
        try:
            if reply.status == 404 and info.api:
                judge = (await self._after_404(info.api, reply) or judge).for_client(client)
            recorder.answered(info, headers, reply.status, reply.headers, judge)
        except BaseException:
            reply.close()
            raise
        return reply

    async def _after_404(self, api: Api, reply: Reply) -> Judge | None:
        """Read a CRD's group again, since the version may have gone after the last reading.

        An object that is absent gets a `Status`. A path that nothing serves gets plain text.
        """
        is_unserved = reply.headers.get("Content-Type", "").startswith("text/plain")
        judge = self._cluster.judge
        if lifecycle.is_custom(api.group) and (is_unserved or judge.is_dropped(api, "")):
            with suppress(UpstreamError):
                return await self._cluster.reread(api.group, everything=True)
        return None

    def _follow(self, reply: Reply, info: RequestInfo, started: float | None) -> None:
        """Count it while it is open, and time it if it has `started`."""
        if started is not None:
            reply.on_close = lambda _: self._metrics.finished(info, time.monotonic() - started)
            return
        reply.on_close = self._closed
        if reply.status == 101:
            self._metrics.open_tunnels.inc()
        if info.verb == "watch" and reply.status < 300:
            self._watches.add(reply)
            if self._stopping:
                reply.end()

    def _closed(self, reply: Reply) -> None:
        self._watches.discard(reply)
        if reply.status == 101:
            self._metrics.open_tunnels.dec()


def _refusal(
    error: StatusError | UpstreamError, request: Request, info: RequestInfo
) -> StatusError:
    if isinstance(error, StatusError):
        return error
    # A GET that upgrades runs a command, so it is no read.
    read = request.method in READS and "Upgrade" not in request.headers
    return error.answer(read=read, watch=info.verb == "watch")
