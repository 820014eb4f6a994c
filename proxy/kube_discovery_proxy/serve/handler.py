"""The way of every request: authenticate, classify, deny, guard, filter or relay, record.

The handler decides without waiting. A step that has to read from the apiserver first gives a
coroutine, and only such a request gets a task.
"""

import asyncio
import time
from functools import partial

from kube_discovery_proxy.errors import StatusError, UpstreamError
from kube_discovery_proxy.kube.client import READS
from kube_discovery_proxy.policy.client import Client
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.serve import message
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.serve.message import Request
from kube_discovery_proxy.serve.reply import Reply
from kube_discovery_proxy.serve.steps import secret_guard
from kube_discovery_proxy.serve.steps.cache_build import CacheBuild
from kube_discovery_proxy.serve.steps.conversion import ConversionFallback
from kube_discovery_proxy.serve.steps.denial import Denial
from kube_discovery_proxy.serve.steps.filtering import Discovery, client_of
from kube_discovery_proxy.serve.steps.identity import Identity
from kube_discovery_proxy.serve.steps.prune_guard import PruneGuard
from kube_discovery_proxy.serve.steps.recorder import Recorder
from kube_discovery_proxy.serve.steps.relay import Relay
from kube_discovery_proxy.serve.steps.tunnel import Tunnel
from kube_discovery_proxy.system.supervise import wait_at_most
from kube_discovery_proxy.traffic.request import Document, RequestInfo, classify
from kube_discovery_proxy.wire.pending import Pending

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

    def answer(self, request: Request) -> Pending[Reply]:
        started, info = time.monotonic(), classify(request.method, request.target)
        try:
            decided = self._decide(info, request, started)
        except Exception as error:
            decided = Pending(error)
        follow = partial(self._follow, info, None if request.upgrade else started)
        return decided.then(follow, partial(self._refuse, info, request, follow))

    def end_watches(self) -> None:
        self._stopping = True
        for watch in list(self._watches):
            watch.end()

    def _decide(self, info: RequestInfo, request: Request, started: float) -> Pending[Reply]:
        cluster = self._cluster
        message.check(request)
        self._identity.authenticate(request.headers)
        request.as_proxy = self._identity.as_proxy
        cluster.ledger.requests += 1

        if info.api is None:
            return self._answer_other_path(info, request, started)
        if self._conversion.concerns(info, request):
            return Pending(self._conversion.answer(info, request, self._forward))
        if cluster.route and secret_guard.applies(info):
            checked = secret_guard.checked(request, cluster.route)
            return Pending(checked).then(partial(self._forward, info))
        return self._forward(info, request)

    def _answer_other_path(
        self, info: RequestInfo, request: Request, started: float
    ) -> Pending[Reply]:
        """Answer a request that names no resource, such as one for discovery."""
        if info.document and self._cluster.view.policy.filters:
            pending: Pending[Reply] = Pending(self._discover(info.document, info, request, started))
        else:
            pending = self._forward(info, request)
        if client_of(request.headers) is not Client.ARGO_CD:
            return pending
        if request.target.partition("?")[0] == "/version":
            return pending.then(self._cache_build.begin)
        if info.document and self._cache_build.is_under_way:
            return self._cache_build.watch(info.document, pending)
        return pending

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

    def _forward(self, info: RequestInfo, request: Request) -> Pending[Reply]:
        """Send a request on. One view judges all of it, whatever is learned meanwhile."""
        view = self._cluster.view
        must_check = self._denial.concerns(view, info) or self._guard.concerns(info, request)
        if must_check or not self._cluster.is_known:
            return Pending(self._check_and_relay(info, request))
        return self._relay(info, request, view)

    async def _check_and_relay(self, info: RequestInfo, request: Request) -> Reply:
        view = None
        try:
            await self._cluster.known(as_proxy=request.as_proxy)
            view = self._cluster.view
            await self._denial.check(view, info, request.headers)
            await self._guard.check(info, request)
        except (UpstreamError, asyncio.CancelledError) as error:
            self._unanswered(info, request, view, error)
            raise
        return await self._relay(info, request, view)

    def _relay(self, info: RequestInfo, request: Request, view: PolicyView) -> Pending[Reply]:
        way = Tunnel if request.upgrade else Relay
        return way.open(self._cluster.upstream, request).then(
            partial(self._recorder.relayed, info, request.headers, view),
            partial(self._unanswered, info, request, view),
        )

    def _unanswered(
        self, info: RequestInfo, request: Request, view: PolicyView | None, error: BaseException
    ) -> BaseException:
        """Record a request that the apiserver did not answer, or whose caller did not wait."""
        if isinstance(error, UpstreamError):
            code = _refusal(error, request, info).code
            self._recorder.failed(info, request.headers, code, error, view)
        elif isinstance(error, asyncio.CancelledError):
            self._recorder.flagged(info, request.headers, CALLER_LEFT, view=view)
        return error

    def _refuse(
        self, info: RequestInfo, request: Request, follow: partial[Reply], error: BaseException
    ) -> Reply | BaseException:
        if not isinstance(error, StatusError | UpstreamError):
            return error
        reply = Reply.refusing(_refusal(error, request, info))
        self._metrics.answered(info, reply.status)
        return follow(reply)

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
