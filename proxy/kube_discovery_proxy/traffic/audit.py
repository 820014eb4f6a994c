"""Audit events, from whichever platform, summed up as a report."""

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import msgspec

from kube_discovery_proxy import NAME
from kube_discovery_proxy.apis import lifecycle, warning
from kube_discovery_proxy.apis.lifecycle import Lifecycle
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.policy import unjudged
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.traffic import flagging, ledger
from kube_discovery_proxy.traffic.audit_events import AuditedRequest
from kube_discovery_proxy.traffic.flagging import Flag, Status
from kube_discovery_proxy.traffic.ledger import Caller, Ledger
from kube_discovery_proxy.traffic.own_log import Line
from kube_discovery_proxy.traffic.report import Report

SCOPE = "This covers only what the audit policy recorded, and only the time that the log spans."
# A request is known again for at least this many flagged requests after it. About 35 MiB.
REMEMBERED_REQUESTS = 250_000
MAX_GROUPS = 10_000
_ONLY_WRITES = Gap(
    Source.AUDIT_LOG,
    GapCause.PARTIAL,
    "The log holds no read, and a controller's sweep makes only reads.",
    "On GKE, turn on the Data Access log and export that too. On AKS, export kube-audit, not "
    "kube-audit-admin. Elsewhere, have the audit policy record get, list and watch.",
)


_DROPPED = Gap(
    Source.AUDIT_LOG,
    GapCause.PARTIAL,
    "The proxy has dropped lines of its log, because they were not read fast enough.",
    "Ask the proxy itself too, or pass the apiserver's audit log.",
)
# Audit policies often record every verb for these, and only writes for the rest.
_ALWAYS_AUDITED = ("secrets", "configmaps")


class AuditLedger:
    """Counts each request once, though it has up to three events, and logs may overlap."""

    def __init__(self, view: PolicyView, title: str = "") -> None:
        self._view = view
        self._title = title
        self._remotes: dict[str, AuditLedger] = {}
        self._ledger = Ledger(math.inf, Source.AUDIT_LOG)
        self._is_audit_log = self._has_reads = self._has_dropped = False
        self._end = 0.0
        self._groups: set[str] = set()
        self._flag = lru_cache(4096)(self._judge_api)
        self._counted: tuple[set[int], set[int]] = set(), set()
        self._unanswered: dict[int, tuple[AuditedRequest, Flag]] = {}

    def add(self, request: AuditedRequest) -> None:
        self._is_audit_log = True
        self._has_reads |= _shows_reads(request)
        self._ledger.requests += 1
        self._spans(request.time)
        deprecated = request.annotations.get("k8s.io/deprecated") == "true"
        release = request.annotations.get("k8s.io/removed-release")
        if not request.info.api:
            return
        flag = self._flag(request.info.api, release, deprecated=deprecated)
        if not flag:
            return
        if request.caller.user_agent.startswith(f"{NAME}/") and lifecycle.is_custom(
            request.info.api.group
        ):
            return  # `plan` and `migrate`, which read the old version to see that nothing is lost
        # A server marks each call to a deprecated API that it serves, even for an absent object.
        gone = request.code == 404 and not deprecated and flag.deprecated_in is not None
        flag = flag if flag.gone == gone else replace(flag, gone=gone)
        key = hash(request.id)
        self._unanswered.pop(key, None)
        if request.code is None and len(self._unanswered) < REMEMBERED_REQUESTS // 10:
            self._unanswered[key] = request, flag
        else:
            self._count(
                key, request, flag, counts=ledger.counts(request.code or 0, warned=deprecated)
            )

    def add_own(self, line: Line) -> None:
        """Take in a line of the proxy's own log, which has only the requests that were flagged."""
        self._spans(line.time.timestamp())
        self._has_dropped |= line.dropped_log_lines > 0
        if line.event != "flagged_request":
            return
        if line.remote_cluster and not self._title:
            remote = self._remotes.get(line.remote_cluster) or AuditLedger(
                self._view, line.remote_cluster
            )
            self._remotes[line.remote_cluster] = remote
            remote.add_own(line)
            return
        self._ledger.requests += 1
        info = line.info
        denied = line.action == "denied"
        assert info.api
        flag = self._flag(info.api, line.removed_in, deprecated=line.status != Status.HIDDEN)
        if flag and line.status == Status.REMOVED and not (line.removed_in or flag.removed_by):
            # The proxy's policy or its cluster knew of a vendor's removal.
            flag = replace(flag, status=Status.REMOVED, removed_by=Remover.VENDOR)
        if flag:
            flag = replace(
                flag,
                denied=denied,
                gone=False,
                replacement=flag.replacement or clip(line.replacement),
            )
            request = AuditedRequest(line, info, line.caller, line.code, {}, line.time.timestamp())
            counts = denied or ledger.counts(line.code, warned=False)
            self._count(hash(line), request, flag, counts=counts)

    def _spans(self, moment: float | None) -> None:
        if moment is not None:
            self._ledger.since = min(self._ledger.since, moment)
            self._end = max(self._end, moment)

    def report(self, gaps: Iterable[Gap]) -> Report | None:
        """Sum up the events, or give None if there was none."""
        while self._unanswered:
            key, (request, flag) = self._unanswered.popitem()
            self._count(key, request, flag, counts=True)
        if not (self._ledger.requests or self._end):
            return None
        if not self._end:  # every time was cut off
            self._spans(time.time())
        for remote in self._remotes.values():
            remote._spans(self._ledger.since)
            remote._spans(self._end)
        summed = self._ledger.report(None, self._view.target, self._end)
        own = []
        if self._is_audit_log and not self._has_reads:
            own.append(_ONLY_WRITES)
        if self._has_dropped:
            own.append(_DROPPED)
        return msgspec.structs.replace(
            summed,
            scope=SCOPE if self._is_audit_log else ledger.SCOPE,
            coverage=summed.coverage.with_gaps(*gaps, *own, *self._unknown_removals()),
            remote_cluster=clip(self._title),
            remote_clusters=[
                each for remote in self._remotes.values() if (each := remote.report(()))
            ],
        ).concluded()

    def _unknown_removals(self) -> Iterable[Gap]:
        """Say what was not judged. The proxy's own log need not know every group."""
        return unjudged.gaps(self._view, self._groups) if self._is_audit_log else ()

    def _count(self, key: int, request: AuditedRequest, flag: Flag, *, counts: bool) -> None:
        recent, older = self._counted
        if key in recent or key in older:
            return
        recent.add(key)
        if len(recent) >= REMEMBERED_REQUESTS:
            self._counted = set(), recent
        if counts and request.info.api:
            caller = Caller(*map(clip, request.caller))
            api = Api(*map(clip, request.info.api))
            info = request.info._replace(verb=clip(request.info.verb))
            self._ledger.record(api, info, flag, caller, request.time or self._end or time.time())

    def _judge_api(self, api: Api, release: str | None, *, deprecated: bool) -> Flag | None:
        said = Lifecycle(removed_in=warning.release_in(release)) if deprecated else None
        if len(self._groups) < MAX_GROUPS:
            self._groups.add(api.group)
        return flagging.flag(self._view, api, said)


def _shows_reads(request: AuditedRequest) -> bool:
    """Whether a log that has this request would have a sweep too. An exec is a GET, but no read."""
    info = request.info
    if request.without_reads or info.verb not in ledger.READS or info.subresource:
        return False
    return info.api.resource not in _ALWAYS_AUDITED if info.api else info.verb != "get"
