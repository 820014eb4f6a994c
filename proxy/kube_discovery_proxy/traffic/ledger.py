"""Flagged requests, summed up in bounded memory."""

from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cachetools import LRUCache

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.apis.release import Release, reached
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.coverage import Coverage, Source
from kube_discovery_proxy.policy.client import Client
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.traffic.flagging import Flag, Status
from kube_discovery_proxy.traffic.report import ApiRow, CallerRow, ObjectRow, Report
from kube_discovery_proxy.traffic.request import RequestInfo

# Together about 20 MiB, if callers fill every slot with the longest text that is kept.
MAX_APIS = 256
MAX_CALLERS = 32
MAX_OBJECTS = 64

# How long each cloud wants to have seen no call before it upgrades.
CLEAN_WINDOWS = {"GKE": timedelta(days=30), "AKS": timedelta(hours=12)}
# AKS's docs say that it leaves reads out, and checks only upgrades from this release on.
AKS_FROM = Release(1, 26)
READS = ("get", "list", "watch")
# The control plane, and those of its controllers that call every kind.
_KUBERNETES_USERS = {
    *(f"system:{name}" for name in ("apiserver", "kube-controller-manager", "kube-scheduler")),
    "system:cluster-policy-controller",  # OpenShift's
    "aksService",  # AKS's
    *(
        f"system:serviceaccount:kube-system:{name}"
        for name in (
            "generic-garbage-collector",
            "namespace-controller",
            "resourcequota-controller",
        )
    ),
}
SCOPE = "This covers only callers that go through the proxy."
_HARD_CODED = (
    "Argo CD up to 2.2.7 gets CRDs in this version whatever discovery says. Once no application "
    "has a CRD in it, set `deny: removed`, or upgrade Argo CD."
)


class Caller(NamedTuple):
    user: str
    user_agent: str

    @property
    def is_kubernetes_own(self) -> bool:
        """Whether it is Kubernetes itself, by its user, since anyone can send any agent."""
        in_kube_system = self.user.startswith("system:serviceaccount:kube-system:")
        is_manager = in_kube_system and self.user_agent.startswith("kube-controller-manager")
        return is_manager or self.user in _KUBERNETES_USERS


@dataclass(slots=True)
class Tally:
    """The calls to one API. Times are Unix times."""

    flag: Flag
    first_seen: float
    last_seen: float = 0
    last_forwarded: float | None = None
    forwarded: int = 0
    denied: int = 0
    sweeps: int = 0
    kubernetes_own: int = 0
    not_served: int = 0
    last_by_others: float | None = None
    # By cloud.
    last_counted: dict[str, float] = field(default_factory=dict)
    # By user, user agent and verb.
    callers: MutableMapping[tuple[str, str, str], CallerRow] = field(
        default_factory=lambda: LRUCache(MAX_CALLERS)
    )
    # By namespace and name.
    objects: MutableMapping[tuple[str, str], ObjectRow] = field(
        default_factory=lambda: LRUCache(MAX_OBJECTS)
    )

    def add(self, info: RequestInfo, flag: Flag, caller: Caller, now: float) -> None:
        self.flag = flag
        # An audit log need not be in order.
        self.first_seen = min(self.first_seen, now)
        self.last_seen = max(self.last_seen, now)
        self._add_caller(caller, info.verb, now)
        if flag.denied:
            self.denied += 1
        else:
            self._add_forwarded(caller, info.verb, now)
        if info.verb in ("list", "watch") and not info.name:
            self.sweeps += 1
        else:
            key = (clip(info.namespace), clip(info.name))
            self.objects.setdefault(key, ObjectRow(*key)).requests += 1

    def _add_caller(self, caller: Caller, verb: str, now: float) -> None:
        key = (caller.user, caller.user_agent, verb)
        row = self.callers.setdefault(key, CallerRow(*key, kubernetes_own=caller.is_kubernetes_own))
        row.last_seen = max(row.last_seen or _time(now), _time(now))
        if self.flag.denied:
            row.denied += 1
        else:
            row.forwarded += 1
        if caller.is_kubernetes_own:
            self.kubernetes_own += 1
        else:
            self.last_by_others = max(self.last_by_others or now, now)

    def _add_forwarded(self, caller: Caller, verb: str, now: float) -> None:
        self.forwarded += 1
        self.last_forwarded = max(self.last_forwarded or now, now)
        if self.flag.gone:
            self.not_served += 1
        elif not caller.is_kubernetes_own:
            clouds = ["GKE"] if verb in READS else ["GKE", "AKS"]
            for cloud in clouds:
                self.last_counted[cloud] = max(self.last_counted.get(cloud, now), now)


class Ledger:
    """The flagged requests of one cluster."""

    def __init__(self, now: float, source: Source = Source.PROXY) -> None:
        self._source = source
        self.requests = 0
        self.since = now
        self.tallies: dict[Api, Tally] = {}

    def record(self, api: Api, info: RequestInfo, flag: Flag, caller: Caller, now: float) -> None:
        is_full = len(self.tallies) >= MAX_APIS
        if is_full and api not in self.tallies and api not in lifecycle.TABLE:
            # One tally per status takes the rest, so that totals and verdict stay right.
            api = Api("other", "other", flag.status.value)
            kept = Flag(flag.status, "", removed_by=flag.removed_by)
            flag = replace(kept, denied=flag.denied, gone=flag.gone)
        if api not in self.tallies:
            self.tallies[api] = Tally(flag, now)
        self.tallies[api].add(info, flag, caller, now)

    def flag_again(self, flag: Callable[[Api], Flag | None]) -> None:
        """Judge the restored entries by this process's policy, which may be another."""
        for api, tally in list(self.tallies.items()):
            old = tally.flag
            if old.gone or api.group == "other":
                continue
            if new := flag(api):
                tally.flag = replace(new, gone=False, denied=old.denied)
            elif old.status is Status.HIDDEN or old.removed_by is Remover.VENDOR:
                del self.tallies[api]

    def report(self, server: Release | None, target: Release | None, now: float) -> Report:
        # What was called only before an upgrade removed it says nothing of the next one.
        rows = [
            _row(api, tally, target)
            for api, tally in self.tallies.items()
            if tally.flag.gone or not reached(tally.flag.removed_in, server)
        ]
        rows.sort(key=lambda row: (list(Status).index(row.status), row.api))
        blockers = [row for row in rows if row.blocks]
        since = _time(self.since)
        # The clouds count only what Kubernetes removes.
        counted = [self.tallies[row.api] for row in blockers if row.removed_by != Remover.VENDOR]
        calls = sorted((at, cloud) for tally in counted for cloud, at in tally.last_counted.items())
        last = {
            cloud: _time(at) for at, cloud in calls if cloud != "AKS" or reached(AKS_FROM, target)
        }
        return Report(
            server=str(server or ""),
            target=str(target or ""),
            watching_since=since,
            watching_seconds=int(now - self.since),
            blockers=[str(row.api) for row in blockers],
            clean_at={
                cloud: last.get(cloud, since) + window for cloud, window in CLEAN_WINDOWS.items()
            },
            scope=SCOPE,
            apis=rows,
            requests=self.requests,
            coverage=Coverage({self._source: self.requests}),
            last_counted=last,
        )


def counts(code: int, *, warned: bool) -> bool:
    """Whether an answer of the apiserver's makes its request a use of the API.

    A caller who is turned away has used nothing, and no cloud counts it: anyone could otherwise
    block the upgrade. A 403 that warns of the API came from admission, after the caller was let in.
    """
    return warned or code not in (401, 403)


def _row(api: Api, tally: Tally, target: Release | None) -> ApiRow:
    flag = tally.flag
    total = tally.forwarded + tally.denied
    callers = sorted(tally.callers.values(), key=lambda row: -row.forwarded - row.denied)
    objects = sorted(tally.objects.values(), key=lambda row: -row.requests)
    # The target may have moved on since the last call, and a flag keeps only its release.
    removed_by = Remover.KUBERNETES if reached(flag.removed_in, target) else flag.removed_by
    return ApiRow(
        *api,
        status=Status.REMOVED if removed_by else flag.status,
        removed_by=removed_by or "",
        vendor_release=flag.vendor_release,
        kubernetes_own=tally.kubernetes_own,
        remedy=_HARD_CODED if removed_by and _is_old_argo_cd(api, callers) else "",
        deprecated_in=str(flag.deprecated_in or ""),
        removed_in=str(flag.removed_in or ""),
        replacement=flag.replacement,
        forwarded=tally.forwarded,
        denied=tally.denied,
        first_seen=_time(tally.first_seen),
        last_seen=_time(tally.last_seen),
        last_forwarded=None if tally.last_forwarded is None else _time(tally.last_forwarded),
        not_served=tally.not_served,
        last_by_others=None if tally.last_by_others is None else _time(tally.last_by_others),
        callers=callers,
        objects=objects,
        sweeps=tally.sweeps,
        unlisted_caller_requests=total - sum(row.forwarded + row.denied for row in callers),
        unlisted_object_requests=total - tally.sweeps - sum(row.requests for row in objects),
    )


def _is_old_argo_cd(api: Api, callers: list[CallerRow]) -> bool:
    return api == Api("apiextensions.k8s.io", "v1beta1", "customresourcedefinitions") and any(
        row.verb == "get" and row.forwarded and Client.of(row.user_agent) is Client.ARGO_CD
        for row in callers
    )


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
