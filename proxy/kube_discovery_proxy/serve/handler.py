"""The way of every request: authenticate, classify, deny, guard, filter or relay, record."""

import asyncio
import time
from functools import partial

from kube_discovery_proxy.errors import StatusError, UpstreamError
from kube_discovery_proxy.kube.client import READS
from kube_discovery_proxy.runtime.supervise import wait_at_most
from kube_discovery_proxy.serve import message, secret_guard
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.serve.conversion import ConversionFallback
from kube_discovery_proxy.serve.denial import Denial
from kube_discovery_proxy.serve.filtering import Discovery, client_of
from kube_discovery_proxy.serve.identity import Identity
from kube_discovery_proxy.serve.message import Outbound, Request
from kube_discovery_proxy.serve.prune_guard import PruneGuard
from kube_discovery_proxy.serve.recorder import Recorder
from kube_discovery_proxy.serve.relay import Relay
from kube_discovery_proxy.serve.reply import Reply
from kube_discovery_proxy.serve.tunnel import Tunnel
from kube_discovery_proxy.traffic.request import Document, RequestInfo, classify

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
        self._denial = Denial(cluster, identity, self._recorder)
        self._guard = PruneGuard(cluster)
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
            outbound = Outbound(method, target, headers, self._identity.as_proxy)

            if info.document and self._cluster.view.policy.filters:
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

    def end_watches(self) -> None:
        self._stopping = True
        for watch in list(self._watches):
            watch.end()

    async def _discover(self, document: Document, outbound: Outbound, started: float) -> Reply:
        cluster = self._cluster
        await cluster.known(as_proxy=outbound.as_proxy)
        if cluster.view.policy.keep_in_use:
            await wait_at_most(cluster.ready, started + FIRST_SCAN_SECONDS - time.monotonic())
        return await self._discovery.reply(document, outbound, started)

    async def _forward(
        self, way: type[Relay | Tunnel], request: Request, info: RequestInfo, outbound: Outbound
    ) -> Reply:
        cluster, headers = self._cluster, outbound.headers
        view = None  # one for the whole request, whatever is learned while it is under way
        try:
            await cluster.known(as_proxy=outbound.as_proxy)
            view = cluster.view.for_client(client_of(headers))
            if view.policy.denies:
                await self._denial.check(view, info, headers)
            if info.verb == "delete":
                await self._guard.check(info, outbound)
            reply = await way.open(cluster.upstream, request, outbound)
        except UpstreamError as error:
            self._recorder.failed(info, headers, _refusal(error, request, info).code, error, view)
            raise
        except asyncio.CancelledError:
            self._recorder.flagged(info, headers, CALLER_LEFT, view=view)
            raise
        return await self._recorder.relayed(info, headers, reply, view)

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
