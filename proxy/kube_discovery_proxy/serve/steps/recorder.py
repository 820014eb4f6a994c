"""The step that keeps a record of a request: the log event, the metrics and the report's entry."""

import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kube_discovery_proxy import NAME
from kube_discovery_proxy.apis import lifecycle, warning
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.serve.reply import Reply
from kube_discovery_proxy.serve.steps.filtering import client_of
from kube_discovery_proxy.serve.steps.identity import Identity
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.traffic import ledger
from kube_discovery_proxy.traffic.flagging import Flag
from kube_discovery_proxy.traffic.ledger import Caller
from kube_discovery_proxy.traffic.request import RequestInfo
from kube_discovery_proxy.wire.headers import Headers


class Recorder:
    def __init__(self, cluster: Cluster, identity: Identity) -> None:
        self._cluster = cluster
        self._identity = identity
        self._metrics = cluster.metrics
        # Whether an API has been flagged for the first time, and that may not be saved yet.
        self._has_news = False

    def relayed(
        self, info: RequestInfo, asked: Headers, view: PolicyView, reply: Reply
    ) -> Reply | Coroutine[Any, Any, Reply]:
        """Record a reply that is about to be relayed."""
        if reply.status == 404 and info.api and self._may_have_gone(info.api, reply):
            return self._after_rereading(info.api.group, info, asked, view, reply)
        try:
            self.answered(info, asked, reply.status, reply.headers, view)
        except Exception:
            reply.close()
            raise
        return self._once_saved(reply) if self._has_news else reply

    def failed(
        self,
        info: RequestInfo,
        asked: Headers,
        code: int,
        error: UpstreamError,
        view: PolicyView | None,
    ) -> None:
        """Record a request to which the apiserver gave no answer."""
        counted = error.sent or self._identity.is_accepted(asked)
        self.flagged(info, asked, code, view=view, counted=counted)

    def _may_have_gone(self, api: Api, reply: Reply) -> bool:
        """Whether a 404 may mean that a CRD's version has gone since the last reading.

        An object that is absent gets a `Status`. A path that nothing serves gets plain text.
        """
        if not lifecycle.is_custom(api.group):
            return False
        ending = self._cluster.view.removals.ending(api, "", may_be_gone=True)
        is_unserved = reply.headers.get("Content-Type").startswith("text/plain")
        return is_unserved or bool(ending and ending.is_gone)

    async def _after_rereading(
        self, group: str, info: RequestInfo, asked: Headers, view: PolicyView, reply: Reply
    ) -> Reply:
        try:
            with suppress(UpstreamError):
                view = await self._cluster.reread(group, everything=True) or view
            self.answered(info, asked, reply.status, reply.headers, view)
        except BaseException:
            reply.close()
            raise
        return await self._once_saved(reply)

    async def _once_saved(self, reply: Reply) -> Reply:
        """Hold a reply until the first call to its API is on disk, so that no kill can lose it."""
        self._has_news = False
        try:
            await self._cluster.record.news_saved()
        except BaseException:
            reply.close()
            raise
        return reply

    def _count(self, api: Api, info: RequestInfo, flag: Flag, caller: Caller) -> None:
        record = self._cluster.record
        apis_before = len(record.ledger.tallies)
        record.ledger.record(api, info, flag, caller, time.time())
        record.has_changed = True
        if len(record.ledger.tallies) > apis_before:
            record.save_news()
            self._has_news = True

    def answered(
        self,
        info: RequestInfo,
        asked: Headers,
        code: int,
        answered: Headers,
        view: PolicyView | None = None,
    ) -> None:
        """Note an answer of the apiserver's as it starts, and add a warning where it gave none."""
        self._metrics.answered(info, code)
        self._identity.observe(asked, code)
        warnings = answered.get_all("Warning")
        if info.api is None:
            self._cluster.warnings.ignore(warnings)
            return
        if not warnings and self._cluster.is_unremarkable(info.api, view):  # nearly always
            return
        read = info.verb in ("get", "list", "watch")
        warned = self._cluster.hear(info.api, warnings, read=read, success=code < 300)
        audit_id = answered.get("Audit-Id")
        counted = ledger.counts(code, warned=warned)
        flag = self.flagged(info, asked, code, audit_id=audit_id, view=view, counted=counted)
        if flag and not warned:
            answered.add("Warning", warning.header(f"{flag.message} ({NAME})"))

    def flagged(
        self,
        info: RequestInfo,
        asked: Headers,
        code: int,
        *,
        denied: bool = False,
        audit_id: str = "",
        view: PolicyView | None = None,
        counted: bool = True,
    ) -> Flag | None:
        """Log a request if it is flagged. If `counted`, it enters the report and the metrics."""
        view = view and view.for_client(client_of(asked))
        if info.api is None:
            return None
        flag = self._cluster.flag(info.api, view, code)
        if flag is None:
            return None
        if flag.denied != denied:  # a fresh reading has not borne the denial out
            flag = replace(flag, denied=denied)
        api = Api(*map(clip, info.api))
        info = RequestInfo(
            info.verb, api, clip(info.subresource), clip(info.namespace), clip(info.name)
        )
        caller = Caller(self._identity.user(asked), clip(asked.get("User-Agent")))
        if counted:
            self._count(api, info, flag, caller)
            self._metrics.flagged(api, info, flag, caller.user_agent)
        self._cluster.log.warning(
            "flagged_request",
            status=flag.status.value,
            action=flag.action,
            verb=info.verb,
            **api._asdict(),
            subresource=info.subresource,
            namespace=info.namespace,
            name=info.name,
            **caller._asdict(),
            code=code,
            deprecated_in=str(flag.deprecated_in or ""),
            removed_in=str(flag.removed_in or ""),
            replacement=flag.replacement,
            audit_id=clip(audit_id),
        )
        return flag
