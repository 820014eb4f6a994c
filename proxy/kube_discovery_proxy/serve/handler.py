"""The way of every request: authenticate, classify, deny, guard, filter or relay, record.

Most requests are only relayed, and get no task: the relay calls back once the apiserver answers.
A request that must wait for anything else takes the same steps in a coroutine.
"""

import asyncio
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any

from kube_discovery_proxy.errors import StatusError, UpstreamError
from kube_discovery_proxy.kube.client import READS
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.serve import message
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.serve.message import Request
from kube_discovery_proxy.serve.reply import Answering, Reply
from kube_discovery_proxy.serve.steps import relay, secret_guard
from kube_discovery_proxy.serve.steps.cache_build import CacheBuild
from kube_discovery_proxy.serve.steps.conversion import ConversionFallback
from kube_discovery_proxy.serve.steps.denial import Denial
from kube_discovery_proxy.serve.steps.filtering import Discovery
from kube_discovery_proxy.serve.steps.identity import Identity
from kube_discovery_proxy.serve.steps.prune_guard import PruneGuard
from kube_discovery_proxy.serve.steps.recorder import Recorder
from kube_discovery_proxy.serve.steps.relay import Relay
from kube_discovery_proxy.serve.steps.tunnel import Tunnel
from kube_discovery_proxy.system.supervise import wait_at_most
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
        self._guard = PruneGuard(cluster, identity)
        self._cache_build = CacheBuild(cluster.record)
        self._discovery = Discovery(cluster)
        self._conversion = ConversionFallback(cluster)
        self._watches: set[Reply] = set()
        self._stopping = False
        self._metrics.open_watches.set_function(lambda: len(self._watches))

    def answer(self, request: Request) -> Answering:
        cluster = self._cluster
        started = time.monotonic()
        info = classify(request.method, request.target)
        try:
            message.check(request)
            self._identity.authenticate(request.headers)
        except StatusError as error:
            return self._turn_away(info, started, error)
        request.as_proxy = self._identity.as_proxy
        cluster.ledger.requests += 1

        view = cluster.view  # One view judges all of a request, whatever is learned meanwhile.
        if self._must_wait(info, request, view):
            return self._answer_in_steps(info, request, started)
        return relay.begin(
            cluster.upstream,
            request,
            on_reply=partial(self._relayed, info, request, view, started),
            on_error=partial(self._not_relayed, info, request, view, started),
        )

    def end_watches(self) -> None:
        self._stopping = True
        for watch in list(self._watches):
            watch.end()

    def _must_wait(self, info: RequestInfo, request: Request, view: PolicyView) -> bool:
        """Tell whether any step but the relay has work with a request."""
        cluster = self._cluster
        return bool(
            info.api is None
            or request.upgrade
            or not cluster.is_known
            or self._conversion.concerns(info, request)
            or (cluster.route and secret_guard.applies(info))
            or self._denial.concerns(view, info)
            or self._guard.concerns(info, request)
        )

    async def _answer_in_steps(self, info: RequestInfo, request: Request, started: float) -> Reply:
        cluster = self._cluster
        try:
            if info.api is None:
                reply = await self._cache_build.watch(
                    info, request, self._answer_other_path(info, request, started)
                )
            elif self._conversion.concerns(info, request):
                reply = await self._conversion.answer(info, request, self._forward)
            elif cluster.route and secret_guard.applies(info):
                checked = await secret_guard.checked(request, cluster.route)
                reply = await self._forward(info, checked)
            else:
                reply = await self._forward(info, request)
        except (StatusError, UpstreamError) as error:
            reply = self._refuse(info, _refusal(error, request, info))
        return self._follow(info, None if request.upgrade else started, reply)

    async def _answer_other_path(
        self, info: RequestInfo, request: Request, started: float
    ) -> Reply:
        """Answer a request that names no resource, such as one for discovery."""
        if info.document and self._cluster.view.policy.filters:
            return await self._discover(info.document, info, request, started)
        return await self._forward(info, request)

    async def _discover(
        self, document: Document, info: RequestInfo, request: Request, started: float
    ) -> Reply:
        cluster = self._cluster
        await cluster.known(as_proxy=request.as_proxy)
        if cluster.view.policy.keep_in_use:
            await wait_at_most(cluster.ready, started + FIRST_SCAN_SECONDS - time.monotonic())
        reply = await self._discovery.reply(document, request, started)
        self._recorder.answered(info, request.headers, reply.status, reply.headers)
        return reply

    async def _forward(self, info: RequestInfo, request: Request) -> Reply:
        cluster = self._cluster
        view = None
        try:
            await cluster.known(as_proxy=request.as_proxy)
            view = cluster.view
            await self._denial.check(view, info, request.headers)
            await self._guard.check(info, request)
            way = Tunnel if request.upgrade else Relay
            reply = await way.open(cluster.upstream, request)
        except (UpstreamError, asyncio.CancelledError) as error:
            self._record_unanswered(info, request, view, error)
            raise
        recorded = self._recorder.relayed(info, request.headers, view, reply)
        return recorded if isinstance(recorded, Reply) else await recorded

    def _relayed(
        self, info: RequestInfo, request: Request, view: PolicyView, started: float, reply: Reply
    ) -> Reply | Coroutine[Any, Any, Reply]:
        return self._recorder.relayed(
            info, request.headers, view, self._follow(info, started, reply)
        )

    def _not_relayed(
        self,
        info: RequestInfo,
        request: Request,
        view: PolicyView,
        started: float,
        error: BaseException,
    ) -> Reply | BaseException:
        self._record_unanswered(info, request, view, error)
        if not isinstance(error, UpstreamError):
            return error
        return self._follow(info, started, self._refuse(info, _refusal(error, request, info)))

    def _record_unanswered(
        self, info: RequestInfo, request: Request, view: PolicyView | None, error: BaseException
    ) -> None:
        """Record a request that the apiserver did not answer, or whose caller did not wait."""
        if isinstance(error, UpstreamError):
            code = _refusal(error, request, info).code
            self._recorder.failed(info, request.headers, code, error, view)
        elif isinstance(error, asyncio.CancelledError):
            self._recorder.flagged(info, request.headers, CALLER_LEFT, view=view)

    async def _turn_away(self, info: RequestInfo, started: float, error: StatusError) -> Reply:
        return self._follow(info, started, self._refuse(info, error))

    def _refuse(self, info: RequestInfo, error: StatusError) -> Reply:
        self._metrics.answered(info, error.code)
        return Reply.refusing(error)

    def _follow(self, info: RequestInfo, started: float | None, reply: Reply) -> Reply:
        """Time a reply if it is meant to end soon, or else count it while it is open."""
        if started is not None and not info.long_running:
            reply.on_close = lambda _: self._metrics.finished(info, time.monotonic() - started)
            return reply
        reply.on_close = self._closed
        if reply.status == 101:
            self._metrics.open_tunnels.inc()
        if info.verb == "watch" and reply.status < 300:
            self._watches.add(reply)
            if self._stopping:
                reply.end()
        return reply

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
    read = request.method in READS and not request.upgrade
    return error.answer(read=read, watch=info.verb == "watch")
