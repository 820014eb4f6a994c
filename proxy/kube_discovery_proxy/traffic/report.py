"""The report on who still calls what, and its verdict."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

import msgspec

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.coverage import Coverage, Gap, GapCause, Outcome, Source
from kube_discovery_proxy.gitops.guard.deletes import RefusedDelete
from kube_discovery_proxy.policy import unjudged
from kube_discovery_proxy.policy.client import Client
from kube_discovery_proxy.policy.hiding_less import BYPASSED, Notice
from kube_discovery_proxy.policy.stuck import Stuck
from kube_discovery_proxy.text import sentence
from kube_discovery_proxy.traffic.failing_list import FailingList
from kube_discovery_proxy.traffic.flagging import Status

# How much of the time that --since asks about may lie before the first record, and after the last.
# A log never quite reaches either end, and it grows older between its export and its reading.
_MISSING_AT_START = 0.01
_MISSING_AT_END = 0.05


class CallerRow(msgspec.Struct):
    user: str
    user_agent: str
    verb: str
    forwarded: int = 0
    denied: int = 0
    kubernetes_own: bool = False
    last_seen: datetime | None = None

    @property
    def is_cache_of_argo_cd(self) -> bool:
        return self.verb in ("list", "watch") and Client.of(self.user_agent) is Client.ARGO_CD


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
    def needs_no_fix(self) -> bool:
        """Whether only Kubernetes calls it, or Argo CD lists it and no release removes it."""
        is_lasting = (
            self.status is Status.DEPRECATED
            and not (self.removed_in or self.unlisted_caller_requests)
            and not lifecycle.is_custom(self.group)
        )
        return self.only_kubernetes or (
            is_lasting
            and all(row.kubernetes_own or row.is_cache_of_argo_cd for row in self.callers)
        )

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
            forwarded = own
            denied = 0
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
    # The deletes that the prune guard is holding now.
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
        return any(report.is_itself_blocked for report in (self, *self.remote_clusters))

    @property
    def is_itself_blocked(self) -> bool:
        """Whether a call or a held delete blocks this cluster, whatever its remote ones say."""
        return bool(self.blockers or self.refused_deletes)

    @property
    def deprecated(self) -> bool:
        rows = (row for clusters in (self, *self.remote_clusters) for row in clusters.apis)
        return any(row.status is Status.DEPRECATED and not row.needs_no_fix for row in rows)

    @property
    def own_outcome(self) -> Outcome:
        """The outcome of this cluster alone."""
        return self.coverage.outcome(blocked=self.is_itself_blocked)

    @property
    def is_elsewhere(self) -> bool:
        """Whether the controller behind this proxy does not hold this cluster."""
        is_live = Source.PROXY in self.coverage.read
        return self.not_swept or (is_live and bool(self.remote_cluster) and not self.server)

    def concluded(self) -> "Report":
        """Add the gaps and the outcome that follow from all else that it says."""
        remotes = [clusters.concluded() for clusters in self.remote_clusters]
        coverage = self.coverage.with_gaps(*self._gaps())
        fleet = coverage.with_gaps(*(gap for cluster in remotes for gap in cluster.coverage.gaps))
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
            remote_clusters=[clusters.since(moment, now) for clusters in self.remote_clusters],
        ).concluded()

    def _gaps(self) -> Iterator[Gap]:
        yield from unjudged.past_the_table(Release.parse(self.target) if self.target else None)
        gap = partial(Gap, Source.PROXY)
        if self.unreachable:
            yield gap(GapCause.FAILED, "The cluster cannot be reached.", sentence(self.remedy))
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
