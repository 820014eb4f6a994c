"""Whether a cluster can be reached."""

from cachetools import TTLCache
from structlog.typing import FilteringBoundLogger

from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.serve.metrics import Metrics

# An outage is logged when it starts and then this often, not once per request.
REPEAT_FAILURE_SECONDS = 300


class Health:
    def __init__(self, log: FilteringBoundLogger, metrics: Metrics) -> None:
        # Why it cannot be reached, while it cannot.
        self.problem: UpstreamError | None = None
        self._log = log
        self._metrics = metrics
        self._said: TTLCache[str, bool] = TTLCache(16, REPEAT_FAILURE_SECONDS)

    @property
    def cause(self) -> str:
        return self.problem.cause if self.problem else ""

    def failed(self, error: UpstreamError) -> None:
        self._metrics.upstream_errors.labels(error.cause).inc()
        if not error.sent:
            self.problem = error
        if str(error) not in self._said:
            self._said[str(error)] = True
            self._log.error("upstream_error", cause=error.cause, message=str(error))

    def recovered(self) -> None:
        self._log.info("upstream_recovered")
        self._said.clear()
