from prometheus_client import CollectorRegistry, Histogram, generate_latest

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.serve.metrics import MAX_FLAGGED_SERIES, PREFIX, Metrics
from kube_discovery_proxy.traffic.flagging import Flag, Status
from kube_discovery_proxy.traffic.request import RequestInfo
from tests.support.rig import samples, total


def test_series_level_off_while_totals_and_known_apis_stay():
    metrics = Metrics()
    flag = Flag(Status.REMOVED, "")

    def call(numbers):
        for n in numbers:
            info = RequestInfo(f"verb{n}", subresource=f"sub{n}")
            metrics.answered(info, 200)
            metrics.finished(info, 0)
            metrics.flagged(Api(f"group{n}", "v1", "things"), info, flag, f"agent{n}/1")
        return metrics.exposition().count(b"\n")

    assert call(range(MAX_FLAGGED_SERIES + 1)) == call(range(2000, 5000))
    metrics.flagged(Api("batch", "v1beta1", "cronjobs"), RequestInfo("get"), flag, "late")
    exposition = metrics.exposition().decode()
    assert total(exposition, "flagged_requests_total") == MAX_FLAGGED_SERIES + 3002
    assert total(exposition, "flagged_requests_total", resource="cronjobs", client="other") == 1


def test_durations_are_exposed_as_the_librarys_own_histogram_would():
    metrics = Metrics()
    registry = CollectorRegistry()
    name = "request_duration_seconds"
    bounds = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 60)
    theirs = Histogram(PREFIX + name, "", ["verb"], buckets=bounds, registry=registry)
    for seconds in (0, 0.001, 0.002, 1, 60, 61):
        metrics.finished(RequestInfo("get"), seconds)
        theirs.labels("get").observe(seconds)
    for part in ("bucket", "count", "sum"):
        ours = samples(metrics.exposition().decode(), f"{name}_{part}")
        assert ours == samples(generate_latest(registry).decode(), f"{name}_{part}") != []
