"""What is kept of a request: the log event, the metrics and the report's entry."""

import time
from dataclasses import replace

from kube_discovery_proxy import NAME
from kube_discovery_proxy.cluster.state import Cluster
from kube_discovery_proxy.core.api import Api
from kube_discovery_proxy.core.lifecycle import warning
from kube_discovery_proxy.core.policy.verdicts import Judge
from kube_discovery_proxy.core.text import clip
from kube_discovery_proxy.core.traffic import report
from kube_discovery_proxy.core.traffic.flagging import Flag
from kube_discovery_proxy.core.traffic.report import Caller
from kube_discovery_proxy.core.traffic.request import RequestInfo
from kube_discovery_proxy.server.identity import Identity
from kube_discovery_proxy.upstream.client import Headers


class Recorder:
    def __init__(self, cluster: Cluster, identity: Identity) -> None:
        self._cluster = cluster
        self._identity = identity
        self._metrics = cluster.metrics

    def answered(
        self,
        info: RequestInfo,
        asked: Headers,
        code: int,
        answered: Headers,
        judge: Judge | None = None,
    ) -> None:
        """Note an answer of the apiserver's as it starts, and add a warning where it gave none."""
        self._metrics.answered(info, code)
        self._identity.observe(asked, code)
        warnings = answered.getall("Warning", ())
        if info.api is None:
            self._cluster.warnings.ignore(warnings)
            return
        read = info.verb in ("get", "list", "watch")
        warned = self._cluster.hear(info.api, warnings, read=read, success=code < 300)
        audit_id, counted = answered.get("Audit-Id", ""), report.counts(code, warned=warned)
        flag = self.flagged(info, asked, code, audit_id=audit_id, judge=judge, counted=counted)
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
        judge: Judge | None = None,
        counted: bool = True,
    ) -> Flag | None:
        """Log a request if it is flagged. If `counted`, it enters the report and the metrics."""
        if info.api is None or (flag := self._cluster.flag(info.api, judge, code)) is None:
            return None
        if flag.denied != denied:  # a fresh reading has not borne the denial out
            flag = replace(flag, denied=denied)
        api = Api(*map(clip, info.api))
        info = RequestInfo(
            info.verb, api, clip(info.subresource), clip(info.namespace), clip(info.name)
        )
        caller = Caller(self._identity.user(asked), clip(asked.get("User-Agent", "")))
        if counted:
            self._cluster.ledger.record(api, info, flag, caller, time.time())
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
