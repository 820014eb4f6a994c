"""Who still calls what: flagged requests, summed up in bounded memory, and the verdict on them."""

from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.apis.release import Release, reached
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.coverage import Coverage, Gap, GapCause, Outcome, Source
from kube_discovery_proxy.gitops.pruning import RefusedDelete
from kube_discovery_proxy.policy import unjudged
from kube_discovery_proxy.policy.client import Client
from kube_discovery_proxy.policy.hiding_less import BYPASSED, Notice
from kube_discovery_proxy.policy.stuck import Stuck
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.traffic.failing_list import FailingList
from kube_discovery_proxy.traffic.flagging import Flag, Status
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
# How much of the time that --since asks about may lie before the first record, and after the last.
# A log never quite reaches either end, and it grows older between its export and its reading.
_MISSING_AT_START, _MISSING_AT_END = 0.01, 0.05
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


class CallerRow(msgspec.Struct):
    user: str
    user_agent: str
    verb: str
    forwarded: int = 0
    denied: int = 0
    kubernetes_own: bool = False
    last_seen: datetime | None = None


class ObjectRow(msgspec.Struct):
    """A create has its name only in the body, so it is known by its namespace."""

    namespace: str
    name: str
    requests: int = 0


class ApiRow(msgspec.Struct):
    group: str
    version: str
    resource: str
    status: Status
    deprecated_in: str
    removed_in: str
    replacement: str
    forwarded: int
    denied: int
    first_seen: datetime
    last_seen: datetime
    last_forwarded: datetime | None
    callers: list[CallerRow]
    objects: list[ObjectRow]
    # Lists and watches that name no object: the mark of a sweep, not of a manifest.
    sweeps: int
    # Requests that are in the totals, but whose caller or object is no longer listed.
    unlisted_caller_requests: int
    unlisted_object_requests: int
    # For the status `removed`: kubernetes or vendor.
    removed_by: str = ""
    # The vendor's release that removes it, if that is known.
    vendor_release: str = ""
    # Those of `forwarded` that came from Kubernetes' own controllers, which an upgrade replaces.
    kubernetes_own: int = 0
    # What to do, where no manifest is at fault.
    remedy: str = ""
    # Those of `forwarded` that got a 404, because the server no longer serves the API.
    not_served: int = 0
    # The last call by anyone but Kubernetes' own controllers.
    last_by_others: datetime | None = None

    @property
    def only_kubernetes(self) -> bool:
        return self.kubernetes_own == self.forwarded + self.denied

    @property
    def blocks(self) -> bool:
        return self.status is Status.REMOVED and not self.only_kubernetes

    @property
    def api(self) -> Api:
        return Api(self.group, self.version, self.resource)

    def since(self, moment: datetime) -> "ApiRow":
        """Drop the callers who last called before this moment. The others keep their totals."""
        recent = [row for row in self.callers if (row.last_seen or moment) >= moment]
        earlier = [row for row in self.callers if row not in recent]
        own = self.kubernetes_own - sum(r.forwarded + r.denied for r in earlier if r.kubernetes_own)
        forwarded = self.forwarded - sum(row.forwarded for row in earlier)
        denied = self.denied - sum(row.denied for row in earlier)
        if (self.last_by_others or moment) < moment:  # also those that are no longer listed
            forwarded, denied = own, 0
        return msgspec.structs.replace(
            self, callers=recent, forwarded=forwarded, denied=denied, kubernetes_own=own
        )


class Report(msgspec.Struct):
    server: str
    target: str
    watching_since: datetime
    watching_seconds: int
    blockers: list[str]
    # Per cloud, the earliest time at which the proxy will have seen a whole window with no call.
    clean_at: dict[str, datetime]
    scope: str
    apis: list[ApiRow]
    # How many requests were seen, flagged or not.
    requests: int
    hiding_less: list[Notice] = []
    not_read: list[str] = []
    # Empty for the local cluster, whose report also holds those of the remote ones.
    remote_cluster: str = ""
    remote_clusters: "list[Report]" = []
    # While the cluster cannot be reached: the cause, as in `upstream_errors_total`, and the remedy.
    unreachable: str = ""
    remedy: str = ""
    stuck_applications: list[Stuck] = []
    list_failing: list[FailingList] = []
    refused_deletes: list[RefusedDelete] = []
    # Of the whole fleet, in the local cluster's report.
    outcome: Outcome = Outcome.UNCERTAIN
    coverage: Coverage = msgspec.field(default_factory=Coverage)
    # Per cloud, the last call that it holds against the target, if there was one.
    last_counted: dict[str, datetime] = {}
    # The apiserver's URL. An audit log does not tell it.
    cluster: str = ""
    # Whether Argo CD uses this proxy, but not for this cluster. So does another shard.
    not_swept: bool = False
    # False if no application is known to deploy to this cluster, so that no shard has it.
    has_applications: bool = True

    @property
    def blocked(self) -> bool:
        return any(each.blockers for each in (self, *self.remote_clusters))

    @property
    def deprecated(self) -> bool:
        rows = (row for each in (self, *self.remote_clusters) for row in each.apis)
        return any(row.status is Status.DEPRECATED and not row.only_kubernetes for row in rows)

    @property
    def own_outcome(self) -> Outcome:
        """The outcome of this cluster alone."""
        return self.coverage.outcome(blocked=bool(self.blockers))

    @property
    def is_elsewhere(self) -> bool:
        """Whether the controller behind this proxy does not hold this cluster."""
        is_live = Source.PROXY in self.coverage.read
        return self.not_swept or (is_live and bool(self.remote_cluster) and not self.server)

    def concluded(self) -> "Report":
        """Add the gaps and the outcome that follow from all else that it says."""
        remotes = [each.concluded() for each in self.remote_clusters]
        coverage = self.coverage.with_gaps(*self._gaps())
        fleet = coverage.with_gaps(*(gap for each in remotes for gap in each.coverage.gaps))
        return msgspec.structs.replace(
            self,
            remote_clusters=remotes,
            coverage=coverage,
            not_read=coverage.not_read,
            outcome=fleet.outcome(blocked=self.blocked),
        )

    def since(self, moment: datetime, now: datetime) -> "Report":
        """Keep only the callers who last called at or after this moment."""
        rows = [row.since(moment) for row in self.apis if row.last_seen >= moment]
        scope = f"{self.scope} Callers last seen before {moment:%Y-%m-%d %H:%M} UTC are left out."
        ended = self.watching_since + timedelta(seconds=self.watching_seconds + 1)
        coverage = self.coverage.with_gaps()
        source = next(iter(coverage.read), Source.PROXY)
        asked = now - moment
        is_late = self.watching_since > moment + asked * _MISSING_AT_START
        if (is_late or ended < now - asked * _MISSING_AT_END) and not self.is_elsewhere:
            span = f"{self.watching_since:%Y-%m-%d %H:%M} to {ended:%Y-%m-%d %H:%M} UTC"
            message = f"The records span only {span}, which is less than --since asks about."
            coverage.miss(
                source, GapCause.PARTIAL, message, "Pass logs that cover it, or a shorter --since."
            )
        return msgspec.structs.replace(
            self,
            apis=rows,
            blockers=[str(row.api) for row in rows if row.blocks],
            scope=scope,
            coverage=coverage,
            remote_clusters=[each.since(moment, now) for each in self.remote_clusters],
        ).concluded()

    def _gaps(self) -> Iterator[Gap]:
        yield from unjudged.past_the_table(Release.parse(self.target) if self.target else None)
        gap = partial(Gap, Source.PROXY)
        if self.unreachable:
            remedy = f"{self.remedy[:1].upper()}{self.remedy[1:]}."
            yield gap(GapCause.FAILED, "The cluster cannot be reached.", remedy)
        elif self.is_elsewhere:
            remedy = "Ask that shard's proxy, or pass the logs of all shards to --audit-log."
            if self.has_applications:
                yield gap(
                    GapCause.EMPTY, "Another shard of the controller has this cluster.", remedy
                )
        elif Source.PROXY not in self.coverage.read:
            pass  # a log
        elif not self.target:
            yield gap(GapCause.FAILED, "The proxy has not reached the cluster.", "See its log.")
        elif self.requests == 0:
            remedy = "Check that the client uses the kubeconfig that the proxy wrote."
            yield gap(GapCause.EMPTY, "The proxy saw no request.", remedy)
        for notice in self.hiding_less:
            if notice.cause in BYPASSED:
                yield gap(GapCause.PARTIAL, notice.message, notice.next_step)


@dataclass(slots=True)
class _Entry:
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
    callers: MutableMapping[tuple[str, str, str], CallerRow] = field(
        default_factory=lambda: LRUCache(MAX_CALLERS)
    )
    objects: MutableMapping[tuple[str, str], ObjectRow] = field(
        default_factory=lambda: LRUCache(MAX_OBJECTS)
    )


class SavedEntry(NamedTuple):
    api: Api
    # With no callers and no objects, whose keys JSON cannot hold.
    counts: _Entry
    callers: list[CallerRow]
    objects: list[ObjectRow]


class SavedLedger(msgspec.Struct):
    since: float
    requests: int
    entries: list[SavedEntry]


class Ledger:
    def __init__(self, now: float, source: Source = Source.PROXY) -> None:
        self._source = source
        self.requests = 0
        self.since = now
        # It is called when an API is flagged for the first time.
        self.on_new: Callable[[], object] = lambda: None
        self.flagged = 0
        self._entries: dict[Api, _Entry] = {}

    def record(self, api: Api, info: RequestInfo, flag: Flag, caller: Caller, now: float) -> None:
        known = len(self._entries)
        entry = self._entry(api, flag, now)
        self.flagged += 1
        # An audit log need not be in order.
        entry.first_seen, entry.last_seen = min(entry.first_seen, now), max(entry.last_seen, now)
        who, own = (*caller, info.verb), caller.is_kubernetes_own
        row = entry.callers.setdefault(who, CallerRow(*who, kubernetes_own=own))
        entry.kubernetes_own += own
        row.last_seen = max(row.last_seen or _time(now), _time(now))
        if not own:
            entry.last_by_others = max(entry.last_by_others or now, now)
        if flag.denied:
            entry.denied += 1
            row.denied += 1
        else:
            entry.forwarded += 1
            row.forwarded += 1
            entry.last_forwarded = max(entry.last_forwarded or now, now)
            entry.not_served += flag.gone
            if not (own or flag.gone):
                for cloud in ("GKE",) if info.verb in READS else ("GKE", "AKS"):
                    entry.last_counted[cloud] = max(entry.last_counted.get(cloud, now), now)

        if info.verb in ("list", "watch") and not info.name:
            entry.sweeps += 1
        else:
            what = (clip(info.namespace), clip(info.name))
            entry.objects.setdefault(what, ObjectRow(*what)).requests += 1
        if len(self._entries) > known:
            self.on_new()

    def saved(self) -> SavedLedger:
        entries = (
            SavedEntry(
                api,
                replace(e, callers={}, objects={}),
                [*e.callers.values()],
                [*e.objects.values()],
            )
            for api, e in self._entries.items()
        )
        return SavedLedger(self.since, self.requests, list(entries))

    @classmethod
    def restored(cls, saved: SavedLedger) -> "Ledger":
        ledger = cls(saved.since)
        ledger.requests = saved.requests
        for api, counts, callers, objects in saved.entries:
            entry = replace(counts, callers=LRUCache(MAX_CALLERS), objects=LRUCache(MAX_OBJECTS))
            entry.callers.update({(row.user, row.user_agent, row.verb): row for row in callers})
            entry.objects.update({(row.namespace, row.name): row for row in objects})
            ledger._entries[api] = entry
        return ledger

    def flag_again(self, flag: Callable[[Api], Flag | None]) -> None:
        """Judge the restored entries by this process's policy, which may be another."""
        for api, entry in list(self._entries.items()):
            old = entry.flag
            if old.gone or api.group == "other":
                continue
            if new := flag(api):
                entry.flag = replace(new, gone=False, denied=old.denied)
            elif old.status is Status.HIDDEN or old.removed_by is Remover.VENDOR:
                del self._entries[api]

    def report(self, server: Release | None, target: Release | None, now: float) -> Report:
        # What was called only before an upgrade removed it says nothing of the next one.
        rows = [
            _row(api, entry, target)
            for api, entry in self._entries.items()
            if entry.flag.gone or not reached(entry.flag.removed_in, server)
        ]
        rows.sort(key=lambda row: (list(Status).index(row.status), row.api))
        blockers = [row for row in rows if row.blocks]
        since = _time(self.since)
        # The clouds count only what Kubernetes removes.
        counted = [self._entries[row.api] for row in blockers if row.removed_by != Remover.VENDOR]
        calls = sorted((at, cloud) for entry in counted for cloud, at in entry.last_counted.items())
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

    def _entry(self, api: Api, flag: Flag, now: float) -> _Entry:
        full = len(self._entries) >= MAX_APIS
        if full and api not in self._entries and api not in lifecycle.TABLE:
            # One entry per status takes the rest, so that totals and verdict stay right.
            api, flag = (
                Api("other", "other", flag.status.value),
                Flag(flag.status, "", removed_by=flag.removed_by),
            )
        if api not in self._entries:
            self._entries[api] = _Entry(flag, now)
        entry = self._entries[api]
        entry.flag = flag
        return entry


def counts(code: int, *, warned: bool) -> bool:
    """Whether an answer of the apiserver's makes its request a use of the API.

    A caller who is turned away has used nothing, and no cloud counts it: anyone could otherwise
    block the upgrade. A 403 that warns of the API came from admission, after the caller was let in.
    """
    return warned or code not in (401, 403)


def _row(api: Api, entry: _Entry, target: Release | None) -> ApiRow:
    flag, total = entry.flag, entry.forwarded + entry.denied
    callers = sorted(entry.callers.values(), key=lambda row: -row.forwarded - row.denied)
    objects = sorted(entry.objects.values(), key=lambda row: -row.requests)
    # The target may have moved on since the last call, and a flag keeps only its release.
    removed_by = Remover.KUBERNETES if reached(flag.removed_in, target) else flag.removed_by
    return ApiRow(
        *api,
        status=Status.REMOVED if removed_by else flag.status,
        removed_by=removed_by or "",
        vendor_release=flag.vendor_release,
        kubernetes_own=entry.kubernetes_own,
        remedy=_HARD_CODED if removed_by and _is_old_argo_cd(api, callers) else "",
        deprecated_in=str(flag.deprecated_in or ""),
        removed_in=str(flag.removed_in or ""),
        replacement=flag.replacement,
        forwarded=entry.forwarded,
        denied=entry.denied,
        first_seen=_time(entry.first_seen),
        last_seen=_time(entry.last_seen),
        last_forwarded=None if entry.last_forwarded is None else _time(entry.last_forwarded),
        not_served=entry.not_served,
        last_by_others=None if entry.last_by_others is None else _time(entry.last_by_others),
        callers=callers,
        objects=objects,
        sweeps=entry.sweeps,
        unlisted_caller_requests=total - sum(row.forwarded + row.denied for row in callers),
        unlisted_object_requests=total - entry.sweeps - sum(row.requests for row in objects),
    )


def _is_old_argo_cd(api: Api, callers: list[CallerRow]) -> bool:
    return api == Api("apiextensions.k8s.io", "v1beta1", "customresourcedefinitions") and any(
        row.verb == "get" and row.forwarded and Client.of(row.user_agent) is Client.ARGO_CD
        for row in callers
    )


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
