"""While a CRD's conversion webhook fails, Argo CD lists and watches a version that needs none.

Nothing is invented or rewritten: each object is the apiserver's own, under its true apiVersion.
Only Argo CD's sweep is turned aside, never a get or a write. docs/conversion-webhooks.md has why.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qs

from aiohttp import web
from cachetools import TTLCache

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.errors import StatusError, UpstreamError
from kube_discovery_proxy.kube import discovery
from kube_discovery_proxy.kube.lists import path_of
from kube_discovery_proxy.kube.status import error_in
from kube_discovery_proxy.policy.client import Client
from kube_discovery_proxy.serve.cluster.notices import FAILING_SECONDS
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.serve.message import Request
from kube_discovery_proxy.serve.reply import Reply
from kube_discovery_proxy.serve.steps import relay
from kube_discovery_proxy.serve.steps.filtering import client_of, identity_of
from kube_discovery_proxy.serve.steps.recovery import Recovery
from kube_discovery_proxy.system.single_flight import start
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.traffic import failing_list, flagging
from kube_discovery_proxy.traffic.request import RequestInfo
from kube_discovery_proxy.wire.headers import Headers

# How often to see whether the version that was asked for works again.
PROBE_SECONDS = 5
# Argo CD holds the lock of its cache during a get, and a hanging webhook takes 30 s to fail one.
GET_SECONDS = 2
MAX_ERROR_BYTES = 1 << 20

# Only this, as an event, makes client-go list again. It would repeat a watch that is refused.
_LIST_AGAIN = b'{"type":"ERROR","object":%b}\n' % StatusError(410, "list again").body()

Forward = Callable[[RequestInfo, Request], Awaitable[Reply]]
# An API, and the namespace and selectors under which it is listed.
Swept = tuple[Api, str]


@dataclass(frozen=True)
class _Sweep:
    """One of Argo CD's lists or watches of a collection."""

    api: Api
    info: RequestInfo
    request: Request
    forward: Forward
    # Argo CD can be told to sweep only the objects with some labels.
    selectors: str

    @property
    def collection(self) -> Swept:
        return self.api, f"{self.info.namespace}?{self.selectors}"

    def send(self, version: str = "") -> Awaitable[Reply]:
        if not version:
            return self.forward(self.info, self.request)
        api = self.api._replace(version=version)
        headers = self.request.headers.copy()
        if self.info.verb == "watch":  # lines of JSON, so that one more event can follow
            headers["Accept"] = discovery.accept_json(headers.get("Accept") or "*/*")
            headers["Accept-Encoding"] = "identity"
        target = f"{path_of(*api, self.info.namespace)}?{self.request.target.partition('?')[2]}"
        request = replace(self.request, target=target, headers=headers)
        return self.forward(self.info._replace(api=api), request)


class ConversionFallback:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # The version that stands in, and the error that it stands in for. With no version, the
        # failure came too late for that list, and the next one is to look for a stand-in.
        self._detours: TTLCache[Swept, tuple[str, str]] = TTLCache(1e5, FAILING_SECONDS)
        # So that until a webhook fails, a get costs not even a look at the clock.
        self._has_detoured = False
        # Those of which a later page has failed, so that only a watch shows that all pages work.
        self._failing_later: set[Api] = set()

    def concerns(self, info: RequestInfo, request: Request) -> bool:
        is_read = info.verb in ("list", "watch") or (info.verb == "get" and self._has_detoured)
        return (
            is_read
            and request.method == "GET"
            and bool(info.api)
            and not (info.subresource or request.upgrade)
            and client_of(request.headers) is Client.ARGO_CD
        )

    async def answer(self, info: RequestInfo, request: Request, forward: Forward) -> Reply:
        assert info.api
        if info.verb == "get":
            return await self._get(info, request, forward)
        self._cluster.listed_by_argo_cd(info.api)
        options = parse_qs(request.target.partition("?")[2])
        if info.name:
            return await forward(info, request)
        selectors = repr([options.get(name) for name in ("labelSelector", "fieldSelector")])
        sweep = _Sweep(info.api, info, request, forward, selectors)
        if info.verb == "watch":
            return await self._watch(sweep)
        return await (self._later_page if "continue" in options else self._first_page)(sweep)

    async def _first_page(self, sweep: _Sweep) -> Reply:
        _, error = self._detours.get(sweep.collection, ("", ""))
        # Only `Recovery` ends a detour. To try first would leave the kind unwatched meanwhile.
        detoured = await self._detour(sweep, error) if error else None
        if detoured:
            return detoured
        reply = await sweep.send()
        self._detours.pop(sweep.collection, None)
        if reply.status < 500:
            if reply.status == 200 and sweep.api not in self._failing_later:
                self._cluster.notices.list_works(sweep.collection)
            return reply
        reply, error = await self._explained(sweep, reply)
        if other := await self._detour(sweep, error):
            return other
        self._fails(sweep, error)
        return reply

    async def _later_page(self, sweep: _Sweep) -> Reply:
        """Send for a later page, in the version of the first. A failure starts a new list."""
        version, _ = self._detours.get(sweep.collection, ("", ""))
        if version and self._is_denied(sweep.api, version):
            raise StatusError(410, "list again")
        reply = await sweep.send(version)
        if reply.status >= 500:
            reply, error = await self._explained(sweep, reply)
            self._detours.pop(sweep.collection, None)
            if not version and self._may_help(sweep.api, error):
                self._detours[sweep.collection] = "", error
            self._failing_later.add(sweep.api)
            self._fails(sweep, error)
        return reply

    async def _watch(self, sweep: _Sweep) -> Reply:
        version, error = self._detours.get(sweep.collection, ("", ""))
        if version and self._is_denied(sweep.api, version):
            return _list_again()
        reply = await sweep.send(version)
        if reply.status == 200:
            self._failing_later.discard(sweep.api)
            if version:
                return _Watch(reply, lambda: self._until_it_works(sweep, version, error))
            self._cluster.notices.list_works(sweep.collection)
        elif version and reply.status not in (401, 429):  # after a 404 it would never watch again
            reply.close()
            return _list_again()
        elif not version and reply.status >= 429:
            # A watch needs every object of the kind, also those that this list has left out.
            # Or the list that it goes on from was turned aside before a restart.
            reply = await _taken_in(reply)
            error = error_in(reply.body)
            if self._may_help(sweep.api, error):
                self._detours[sweep.collection] = "", error
                return _list_again()
        return reply

    async def _explained(self, sweep: _Sweep, reply: Reply) -> tuple[Reply, str]:
        """Take in a list that has failed, and find its error.

        From 1.37 the apiserver tries every object before it fails a list. If the webhook hangs,
        the time runs out first, and the answer does not name it.
        """
        reply = await _taken_in(reply)
        error = error_in(reply.body)
        if reply.status == 504 and lifecycle.is_custom(sweep.api.group):
            error = await self._recovery(sweep).explain_timeout() or error
        return reply, error

    async def _get(self, info: RequestInfo, request: Request, forward: Forward) -> Reply:
        errors = [error for (api, _), (_, error) in self._detours.items() if api == info.api]
        try:
            async with asyncio.timeout(GET_SECONDS if errors else None):
                return await forward(info, request)
        except TimeoutError:
            message = f"no answer in {GET_SECONDS} s; the apiserver last said: {errors[0]}"
            raise StatusError(504, message) from None

    async def _detour(self, sweep: _Sweep, error: str) -> Reply | None:
        """Get the first page from the first other version that can be listed."""
        if not self._may_help(sweep.api, error):
            return None
        stored = failing_list.stored_version(error)
        served = [version.name for version in self._cluster.view.catalog.get(sweep.api.group, ())]
        for version in sorted(served or filter(None, [stored]), key=lambda name: name != stored):
            if version == sweep.api.version or self._is_denied(sweep.api, version):
                continue
            reply = await sweep.send(version)
            if reply.status == 200:
                self._detours[sweep.collection] = (version, error)
                self._has_detoured = True
                if sweep.api not in self._failing_later:
                    self._fails(sweep, error, version)
                return reply
            reply.close()
        return None

    async def _until_it_works(self, sweep: _Sweep, version: str, error: str) -> None:
        recovery = self._recovery(sweep)
        while True:
            if sweep.collection in self._detours:  # so that neither expires
                self._detours[sweep.collection] = version, error
                self._fails(sweep, error, version)
            pause = asyncio.get_running_loop().time() + PROBE_SECONDS
            if await recovery.is_done(version):
                await asyncio.sleep(1)  # Argo CD lists again at once, and must not spin
                self._detours.pop(sweep.collection, None)
                return
            await asyncio.sleep(pause - asyncio.get_running_loop().time())

    def _recovery(self, sweep: _Sweep) -> Recovery:
        headers = identity_of(sweep.request.headers)
        as_proxy = sweep.request.as_proxy
        return Recovery(self._cluster.upstream, sweep.api, sweep.info.namespace, headers, as_proxy)

    def _may_help(self, api: Api, error: str) -> bool:
        """Argo CD would convert a built-in kind by itself, and could get that wrong."""
        policy = self._cluster.view.policy
        is_on = policy.conversion_fallback and policy.filters
        return is_on and lifecycle.is_custom(api.group) and bool(failing_list.stored_version(error))

    def _is_denied(self, api: Api, version: str) -> bool:
        view = self._cluster.view
        return flagging.denies(view, api._replace(version=version), view.kind(api))

    def _fails(self, sweep: _Sweep, error: str, fallback: str = "") -> None:
        api = Api(*map(clip, sweep.api))
        notice = failing_list.explain(api, self._cluster.view.kind(api), error, fallback)
        self._cluster.notices.list_fails(sweep.collection, notice)


class _Watch(Reply):
    """A watch in the version that stands in. However it ends, Argo CD is told to list again."""

    def __init__(self, events: Reply, until: Callable[[], Coroutine[Any, Any, None]]) -> None:
        super().__init__(events.status, events.headers)
        self.headers.pop(b"content-length")
        self._events = events
        self._rest = b""
        self._told = False
        self._probing = start(until())
        self._probing.add_done_callback(lambda _: events.end())

    async def read(self) -> bytes:
        if self._told:
            return b""
        with suppress(UpstreamError):
            while piece := await self._events.read():
                whole, newline, self._rest = (self._rest + piece).rpartition(b"\n")
                if newline:
                    return whole + newline
        self._told = True
        return _LIST_AGAIN

    async def deliver(self, request: web.BaseRequest) -> web.StreamResponse:
        return await relay.stream(request, self.status, self.headers, self.read)

    def end(self) -> None:
        self._events.end()

    def close(self) -> None:
        self._probing.cancel()
        self._events.close()
        super().close()


def _list_again() -> Reply:
    return Reply(200, Headers.of([("Content-Type", "application/json")]), _LIST_AGAIN)


async def _taken_in(error: Reply) -> Reply:
    """Read an error's body, and give the same answer with that at hand."""
    body = b""
    with closing(error):
        while piece := await error.read():
            body = body + piece
            if len(body) > MAX_ERROR_BYTES:
                raise StatusError(502, "the apiserver's error is larger than 1 MiB")
    return Reply(error.status, error.headers, body)
