"""The way of every request: authenticate, classify, decide, filter or relay, record."""

import asyncio
import time

from aiohttp import web

from kube_discovery_proxy.cluster.state import Cluster
from kube_discovery_proxy.core.errors import StatusError, UpstreamError
from kube_discovery_proxy.core.request import RequestInfo, classify
from kube_discovery_proxy.runtime.http1 import status_response
from kube_discovery_proxy.server import message
from kube_discovery_proxy.server.discovery import Discovery
from kube_discovery_proxy.server.identity import Identity
from kube_discovery_proxy.server.message import Outbound
from kube_discovery_proxy.server.recorder import Recorder
from kube_discovery_proxy.server.relay import Relay
from kube_discovery_proxy.server.tunnel import Tunnel
from kube_discovery_proxy.upstream.client import READS

# As nginx logs a caller who left before the response began. The request may still have arrived.
CALLER_LEFT = 499


class Handler:
    def __init__(self, cluster: Cluster, identity: Identity) -> None:
        self._cluster = cluster
        self._identity = identity
        self._metrics = cluster.metrics
        self._recorder = Recorder(cluster, identity)
        self._discovery = Discovery(cluster)
        self._watches: set[Relay | Tunnel] = set()
        self._stopping = False
        self._metrics.open_watches.set_function(lambda: len(self._watches))

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        started = time.perf_counter()
        target = message.target_of(request)
        info = classify(request.method, target)
        upgrade = message.is_upgrade(request) and not request.body_exists
        try:
            if not target.startswith("/") or request.method == "CONNECT":
                raise StatusError(400, "the request must name a path; this is no forward proxy")
            headers = message.request_headers(request)
            self._identity.authenticate(headers)
            outbound = Outbound(request.method, target, headers, self._identity.lends)

            if info.document and self._cluster.judge.policy.filters:
                await self._cluster.known(lend=outbound.lend)
                response = await self._discovery.answer(info.document, outbound)
                self._recorder.answered(info, headers, response.status, response.headers)
                return response
            return await self._forward(request, info, outbound, Tunnel if upgrade else Relay)
        except (StatusError, UpstreamError) as error:
            refusal = _refusal(error, request, info)
            self._metrics.answered(info, refusal.code)
            return status_response(refusal)
        finally:
            if not (info.long_running or upgrade):
                self._metrics.finished(info, time.perf_counter() - started)

    def end_watches(self) -> None:
        self._stopping = True
        for watch in self._watches:
            watch.end()

    async def _forward(
        self,
        request: web.BaseRequest,
        info: RequestInfo,
        outbound: Outbound,
        way: type[Relay | Tunnel],
    ) -> web.StreamResponse:
        cluster, recorder = self._cluster, self._recorder
        try:
            await cluster.known(lend=outbound.lend)
            policy = cluster.judge.policy
            if policy.denies and info.api and (flag := cluster.flag(info.api)) and flag.denied:
                recorder.flagged(info, outbound.headers, 403, denied=True)
                # Never a 404, which a caller would take for a finished delete.
                raise StatusError(403, f"refused by `deny: {policy.deny}`: {flag.message}")
            reply = await way.open(cluster.upstream, request, outbound)
        except UpstreamError as error:
            recorder.flagged(info, outbound.headers, _refusal(error, request, info).code)
            raise
        except asyncio.CancelledError:
            recorder.flagged(info, outbound.headers, CALLER_LEFT)
            raise

        try:
            recorder.answered(info, outbound.headers, reply.status, reply.headers)
            if info.verb == "watch" and reply.status < 300:
                self._watches.add(reply)
                if self._stopping:
                    reply.end()
            if reply.status != 101:
                return await reply.deliver(request)
            with self._metrics.open_tunnels.track_inprogress():
                return await reply.deliver(request)
        finally:
            self._watches.discard(reply)
            reply.close()


def _refusal(
    error: StatusError | UpstreamError, request: web.BaseRequest, info: RequestInfo
) -> StatusError:
    if isinstance(error, StatusError):
        return error
    # A GET that upgrades runs a command, so it is no read.
    read = request.method in READS and "Upgrade" not in request.headers
    return error.answer(read=read, watch=info.verb == "watch")
