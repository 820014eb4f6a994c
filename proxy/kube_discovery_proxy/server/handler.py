"""The way of every request: authenticate, classify, decide, filter or relay, record."""

import asyncio
import time
from contextlib import suppress

from aiohttp import web

from kube_discovery_proxy.cluster.state import Cluster
from kube_discovery_proxy.core import flagging
from kube_discovery_proxy.core.api import Api
from kube_discovery_proxy.core.errors import StatusError, UpstreamError
from kube_discovery_proxy.core.request import RequestInfo, classify
from kube_discovery_proxy.core.verdicts import Judge
from kube_discovery_proxy.runtime.http1 import status_response
from kube_discovery_proxy.runtime.supervise import wait_at_most
from kube_discovery_proxy.server import message
from kube_discovery_proxy.server.discovery import Discovery, identity_of, is_helm
from kube_discovery_proxy.server.identity import Identity
from kube_discovery_proxy.server.message import Outbound
from kube_discovery_proxy.server.recorder import Recorder
from kube_discovery_proxy.server.relay import Relay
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
            self._cluster.ledger.requests += 1
            outbound = Outbound(request.method, target, headers, self._identity.lends)

            if info.document and self._cluster.judge.policy.filters:
                await self._cluster.known(lend=outbound.lend)
                if self._cluster.judge.policy.keep_in_use:
                    left = FIRST_SCAN_SECONDS - (time.perf_counter() - started)
                    await wait_at_most(self._cluster.ready, left)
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
        judge = None
        try:
            await cluster.known(lend=outbound.lend)
            judge = cluster.judge.for_helm if is_helm(outbound.headers) else cluster.judge
            if judge.policy.denies and info.api and flagging.denies(judge, info.api):
                judge = await self._deny(judge, info.api, info, outbound)
            reply = await way.open(cluster.upstream, request, outbound)
        except UpstreamError as error:
            code = _refusal(error, request, info).code
            counted = error.sent or self._identity.is_accepted(outbound.headers)
            recorder.flagged(info, outbound.headers, code, judge=judge, counted=counted)
            raise
        except asyncio.CancelledError:
            recorder.flagged(info, outbound.headers, CALLER_LEFT, judge=judge)
            raise

        try:
            recorder.answered(info, outbound.headers, reply.status, reply.headers, judge)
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

    async def _deny(self, judge: Judge, api: Api, info: RequestInfo, outbound: Outbound) -> Judge:
        """Raise the denial, unless it rests on discovery and a fresh reading is against it."""
        if not judge.verdict(api).by_rule:
            fresh = await self._cluster.reread(api.group)
            if fresh is None:
                return judge
            judge = fresh.for_helm if judge.answers_helm else fresh
            if not flagging.denies(judge, api):
                return judge
        headers, identity = outbound.headers, self._identity
        if not identity.is_accepted(headers):  # a stranger's call must not block the upgrade
            with suppress(UpstreamError):
                answer = await self._cluster.upstream.read("/api", identity_of(headers), lend=False)
                identity.observe(headers, answer.status)
        counted = identity.is_accepted(headers)
        flag = self._recorder.flagged(info, headers, 403, denied=True, judge=judge, counted=counted)
        assert flag
        # Never a 404, which a caller would take for a finished delete.
        raise StatusError(403, f"refused by `deny: {judge.policy.deny}`: {flag.message}")


def _refusal(
    error: StatusError | UpstreamError, request: web.BaseRequest, info: RequestInfo
) -> StatusError:
    if isinstance(error, StatusError):
        return error
    # A GET that upgrades runs a command, so it is no read.
    read = request.method in READS and "Upgrade" not in request.headers
    return error.answer(read=read, watch=info.verb == "watch")
