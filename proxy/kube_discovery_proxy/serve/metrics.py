"""Prometheus metrics. No caller can make the number of series grow without bound."""

import collections
import platform
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from kube_discovery_proxy import __version__
from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.gitops.guard.deletes import GuardRule, RefusedDelete
from kube_discovery_proxy.policy.hiding_less import Notice, NoticeCause
from kube_discovery_proxy.serve.cluster.notices import Standing
from kube_discovery_proxy.traffic.flagging import Flag
from kube_discovery_proxy.traffic.request import RequestInfo

PREFIX = "kube_discovery_proxy_"
# Past this many series, new ones are named only by what the lifecycle table knows.
# A remote cluster has a tenth.
MAX_FLAGGED_SERIES = 1000
MAX_NOTICE_SERIES = 100
OTHER = "other"

_VERBS = frozenset(
    {"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}
)
_SEE_THE_LOG = "See the upstream_error event in the log."
_REMEDIES = {
    "connect": "Check that it is up, its address, and the firewalls on the way.",
    "tls": "Check the CA and the server name in its Secret or kubeconfig.",
    "credentials": "Renew its credentials, or repair its credential plugin.",
}
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 60)
_API_LABELS = ("status", "action", "group", "version", "resource")
# The product of a user agent, without its version: "argocd-application-controller", "kubectl".
_PRODUCT = re.compile(r"[\w.-]{1,64}", re.ASCII)


class Snapshot(NamedTuple):
    """The state of a cluster at the moment of a scrape."""

    server: str = ""
    target: str = ""
    unreachable: str = ""
    standing: Standing = Standing()


class Metrics:
    """The metrics of one cluster. The local one also has the process's, and exposes all."""

    def __init__(
        self, dropped_log_lines: Callable[[], int] = lambda: 0, *, remote: bool = False
    ) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.dropped_log_lines = dropped_log_lines
        # The cluster sets this.
        self.snapshot: Callable[[], Snapshot] = Snapshot
        # By the value of `remote_cluster`. With None, no series has that label.
        self.remotes: dict[str, Metrics] | None = None
        self._registry = CollectorRegistry()
        self._process = CollectorRegistry()
        self._registry.register(_SnapshotCollector(lambda: self.snapshot()))
        self._series: set[tuple[str, ...]] = set()
        self._max_series = MAX_FLAGGED_SERIES // 10 if remote else MAX_FLAGGED_SERIES
        if not remote:
            ProcessCollector(registry=self._process)
            self._process.register(_DroppedLines(dropped_log_lines))
            labels = ("version", "python_version")
            build = Gauge(f"{PREFIX}build_info", "Always 1.", labels, registry=self._process)
            build.labels(__version__, platform.python_version()).set(1)

        self._flagged = self._counter(
            "flagged_requests_total",
            "Requests to a removed, deprecated or hidden API.",
            *(*_API_LABELS, "subresource", "removed_release", "verb", "client"),
        )
        self._last_flagged = self._gauge(
            "last_flagged_request_timestamp_seconds",
            "When a flagged API was last forwarded or denied, as Unix time.",
            *(*_API_LABELS, "removed_release", "client", "served"),
        )
        self._traffic = _Traffic()
        self._registry.register(self._traffic)
        self.answered = self._traffic.answered
        self.finished = self._traffic.finished
        self.open_watches = self._gauge("open_watches", "Watches being relayed.")
        self.open_tunnels = self._gauge("open_tunnels", "Upgraded connections being relayed.")
        self.hidden_resources = self._gauge(
            "hidden_resources", "Resources that discovery hides or lists as unwatched.", "verdict"
        )
        self.discovery_cache = self._counter(
            "discovery_cache_requests_total",
            "Aggregated discovery answers, by whether the filtered bytes were at hand.",
            "result",
        )
        self.upstream_errors = self._counter(
            "upstream_errors_total", "Times that the apiserver gave no usable answer.", "cause"
        )
        self.refused_deletes = self._counter(
            "refused_deletes_total", "Deletes that the prune guard did not let pass.", "rule"
        )
        self._background_failures = self._counter(
            "background_failures_total", "Times that a bug ended a background loop."
        )
        # A counter that first appears at 1 shows no increase.
        for cause in UpstreamError.CAUSES:
            self.upstream_errors.labels(cause)
        for rule in GuardRule:
            self.refused_deletes.labels(rule)
        for result in ("hit", "miss"):
            self.discovery_cache.labels(result)

    def loop_failed(self) -> None:
        self._background_failures.inc()

    def flagged(self, api: Api, info: RequestInfo, flag: Flag, user_agent: str) -> None:
        product = _PRODUCT.match(user_agent)
        client = product[0] if product else "unknown"
        subresource = info.subresource
        outcome = (flag.status.value, flag.action)
        verb = _verb(info)
        release = str(flag.removed_in or "")

        series = (*outcome, *api, subresource, release, verb, client)
        if len(self._series) < self._max_series:
            self._series.add(series)
        elif series not in self._series:
            client = OTHER
            subresource = subresource and OTHER
            if api not in lifecycle.TABLE:
                api = Api(OTHER, OTHER, OTHER)
                release = ""
        self._flagged.labels(*outcome, *api, subresource, release, verb, client).inc()
        served = "false" if flag.gone else "true"
        self._last_flagged.labels(*outcome, *api, release, client, served).set_to_current_time()

    def exposition(self) -> bytes:
        return prometheus_client.generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._process.collect()
        families: dict[str, Metric] = {}
        for title, metrics in {"": self, **(self.remotes or {})}.items():
            label = {} if self.remotes is None else {"remote_cluster": title}
            for family in metrics._registry.collect():
                samples, family.samples = family.samples, []
                families.setdefault(family.name, family).samples.extend(
                    sample._replace(labels=sample.labels | label) for sample in samples
                )
        yield from families.values()

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(PREFIX + name, meaning, labels, registry=self._registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(PREFIX + name, meaning, labels, registry=self._registry)


class _Traffic(Collector):
    """The two metrics that every request pays for, as plain numbers, which need no lock."""

    def __init__(self) -> None:
        self._answers: defaultdict[tuple[str, int], int] = defaultdict(int)
        # For each verb: how many requests fell into each bucket or past the last, and their time.
        self._durations: defaultdict[str, list[int]] = defaultdict(
            lambda: [0] * (len(_BUCKETS) + 1)
        )
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def answered(self, info: RequestInfo, code: int) -> None:
        self._answers[_verb(info), code] += 1

    def finished(self, info: RequestInfo, seconds: float) -> None:
        verb = _verb(info)
        self._durations[verb][bisect_left(_BUCKETS, seconds)] += 1
        self._seconds[verb] += seconds

    def collect(self) -> Iterator[Metric]:
        answers = CounterMetricFamily(
            f"{PREFIX}requests_total", "Requests answered.", labels=("verb", "code")
        )
        for (verb, code), count in self._answers.items():
            answers.add_metric((verb, str(code)), count)
        meaning = "Time to the end of the response, without watches, logs and tunnels."
        durations = HistogramMetricFamily(
            f"{PREFIX}request_duration_seconds", meaning, labels=("verb",)
        )
        bounds = [*(str(float(bound)) for bound in _BUCKETS), "+Inf"]
        for verb, counts in self._durations.items():
            buckets = list(zip(bounds, accumulate(counts), strict=True))
            durations.add_metric((verb,), buckets, self._seconds[verb])
        yield from (answers, durations)


class _DroppedLines(Collector):
    def __init__(self, count: Callable[[], int]) -> None:
        self._count = count

    def collect(self) -> Iterator[Metric]:
        meaning = "Log lines lost because stderr was not read fast enough."
        yield CounterMetricFamily(f"{PREFIX}dropped_log_lines_total", meaning, self._count())


class _SnapshotCollector(Collector):
    def __init__(self, snapshot: Callable[[], Snapshot]) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        now = self._snapshot()
        yield _ones(
            "cluster_info",
            "Always 1. The releases are empty until the cluster has been read.",
            ("server", "target"),
            [(now.server, now.target)],
        )
        remedy = _REMEDIES.get(now.unreachable, _SEE_THE_LOG)
        yield _ones(
            "cluster_unreachable",
            "1 while the cluster cannot be reached.",
            ("cause", "remedy"),
            [(now.unreachable, remedy)] if now.unreachable else [],
        )
        yield _ones(
            "hiding_less",
            "1 for each reason for which the proxy hides less than its mode asks.",
            ("cause", "api", "application", "next_step"),
            (
                (rest.cause, rest.api, rest.application, _step(rest))
                for rest in now.standing.hiding_less
            ),
        )
        yield _ones(
            "application_stuck",
            "1 for each application that has a kind which exclude or deny withholds.",
            ("application", "api", "next_step"),
            ((stuck.application, stuck.api, stuck.next_step) for stuck in now.standing.stuck),
        )
        yield _ones(
            "list_failing",
            "1 for each kind whose list fails for Argo CD.",
            ("api", "kind", "fallback"),
            ((failing.api, failing.kind, failing.fallback) for failing in now.standing.failing),
        )
        yield _held(now.standing.held)


def _held(deletes: Sequence[RefusedDelete]) -> Metric:
    meaning = "Deletes that the prune guard is holding now."
    family = GaugeMetricFamily(f"{PREFIX}held_deletes", meaning, labels=("application", "rule"))
    counts = collections.Counter((delete.application, delete.rule) for delete in deletes)
    for labels, number in counts.most_common(MAX_NOTICE_SERIES):
        family.add_metric(labels, number)
    return family


def _ones(name: str, meaning: str, labels: Sequence[str], rows: Iterable[Sequence[str]]) -> Metric:
    family = GaugeMetricFamily(PREFIX + name, meaning, labels=labels)
    for row in islice(rows, MAX_NOTICE_SERIES):
        family.add_metric(row, 1)
    return family


def _step(notice: Notice) -> str:
    """Give a notice's next step as a label. An error's own text would never settle."""
    failure = notice.cause in (NoticeCause.SCAN_PENDING, NoticeCause.WATCH_FAILED)
    return "See the hiding_less event in the log." if failure else notice.next_step


def _verb(info: RequestInfo) -> str:
    return info.verb if info.verb in _VERBS else OTHER
