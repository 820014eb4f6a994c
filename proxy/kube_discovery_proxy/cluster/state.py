"""All that the proxy knows of one cluster, and the loop that keeps it current."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from cachetools import LRUCache, TTLCache

from kube_discovery_proxy.cluster.catalog import read_catalog, read_release
from kube_discovery_proxy.core import flagging, warning
from kube_discovery_proxy.core.api import Api, Catalog, api_version, fill_unread
from kube_discovery_proxy.core.errors import UpstreamError
from kube_discovery_proxy.core.lifecycle import Lifecycle
from kube_discovery_proxy.core.policy import Policy
from kube_discovery_proxy.core.report import Ledger, Report
from kube_discovery_proxy.core.text import clip
from kube_discovery_proxy.core.usage import Usage
from kube_discovery_proxy.core.verdicts import Judge, State
from kube_discovery_proxy.credentials.endpoint import Endpoint
from kube_discovery_proxy.runtime.single_flight import SingleFlight
from kube_discovery_proxy.sources.applications import ApplicationReader
from kube_discovery_proxy.telemetry.logs import log
from kube_discovery_proxy.telemetry.metrics import Metrics
from kube_discovery_proxy.upstream.client import Upstream

# These readings only judge requests. Discovery answers never come from them.
RELEASE_SECONDS = 15
CATALOG_SECONDS = 60
RETRY_SECONDS = 1
MAX_RETRY_SECONDS = 30
# An outage is logged when it starts and then this often, not once per request.
REPEAT_FAILURE_SECONDS = 300


class Cluster:
    def __init__(self, endpoint: Endpoint, policy: Policy, metrics: Metrics) -> None:
        self.upstream = Upstream(endpoint, self._failed)
        self.judge = Judge(policy.for_cluster(endpoint.urls), target=policy.target_version)
        self.ledger = Ledger(time.time())
        self.metrics = metrics
        # Set once discovery has been read, and keepInUse's scan has been tried.
        self.ready = asyncio.Event()
        self.refresh = SingleFlight(self._refresh)
        self._catalog_read_at = 0.0
        self._read_once = asyncio.Event()
        self._changed = asyncio.Event()
        self._warned: LRUCache[Api, Lifecycle] = LRUCache(1024)
        self._failures: TTLCache[str, bool] = TTLCache(16, REPEAT_FAILURE_SECONDS)
        for state in (State.HIDDEN, State.UNWATCHED):
            metrics.hidden_resources.labels(state.value).set_function(partial(self._count, state))

    async def follow(self) -> None:
        """Keep the readings current, until cancelled."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._follow_readings())
                tasks.create_task(self._keep_in_use())
        finally:
            await self.refresh.cancel()

    async def known(self, *, lend: bool) -> None:
        """Hold a request until the first reading, and fail it only if it must fail."""
        if self._read_once.is_set():
            return
        try:
            await self.refresh()
        except UpstreamError as error:
            same_fate = not error.sent and (lend or error.cause != "credentials")
            if same_fate or self.judge.policy.denies:
                # Whatever became of the reading, no byte of the waiting request has left.
                raise UpstreamError("connect" if error.sent else error.cause, str(error)) from None

    def learn(self, fresh: Catalog, *, all_groups: bool = False) -> Judge:
        """Take in a reading of some groups, or of all but the core group, and judge by it."""
        known = self.judge.catalog
        kept = {name: known[name] for name in known if not (all_groups and name)}
        catalog = {
            name: group for name, group in (kept | fill_unread(fresh, known)).items() if group
        }
        if catalog != known:
            self.judge = replace(self.judge, catalog=catalog)
            self._changed.set()
        return self.judge

    def flag(self, api: Api) -> flagging.Flag | None:
        return flagging.flag(self.judge, api, self._warned.get(api))

    def hear(self, api: Api, warnings: Sequence[str], *, read: bool, success: bool) -> bool:
        """Learn from a response's warnings, and say whether they call the API deprecated."""
        said = warning.deprecation(warnings, api, read=read) if warnings else None
        if said:
            # So that writes are flagged too, where a CRD's own wording could be about a field.
            self._warned[api] = said
        elif read and success:
            self._warned.pop(api, None)
        return said is not None

    def report(self) -> Report:
        return self.ledger.report(self.judge.server, self.judge.horizon, time.time())

    async def _refresh(self) -> None:
        policy, before = self.judge.policy, self.judge.server
        server = await read_release(self.upstream)
        if server != before or time.monotonic() > self._catalog_read_at + CATALOG_SECONDS:
            catalog = await read_catalog(self.upstream, self.judge, everything=False)
            self.learn(catalog, all_groups=True)
            self._catalog_read_at = time.monotonic()
        if server != before:
            # With `deny`, a target that moved on would refuse what a controller is still watching.
            fixed = policy.target_version or (self.judge.target if policy.denies else None)
            self.judge = replace(self.judge, server=server, target=fixed or server.next())
            log.info("cluster_read", server=str(server), target=str(self.judge.target))
            for rule in policy.unmatched(self.judge.catalog):
                log.warning("rule_matches_nothing", rule=rule.text)
        self._read_once.set()

    async def _follow_readings(self) -> None:
        failures = 0
        while True:
            self._changed.clear()
            try:
                await self.refresh()
            except UpstreamError:
                failures += 1
                await asyncio.sleep(min(failures * RETRY_SECONDS, RELEASE_SECONDS))
                continue
            if failures:
                log.info("upstream_recovered")
                self._failures.clear()
                failures = 0
            await asyncio.sleep(RETRY_SECONDS)
            # An upgrade shows as a failure or as other discovery, long before the next poll.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), RELEASE_SECONDS)

    async def _keep_in_use(self) -> None:
        await self._read_once.wait()
        delay = RETRY_SECONDS
        while self.judge.policy.keep_in_use and (problem := await self._scan()):
            self.ready.set()
            log.warning("keep_in_use_pending", acting_as="compatible", message=problem, retry=delay)
            await asyncio.sleep(delay)
            delay = min(delay * 2, MAX_RETRY_SECONDS)
        self.ready.set()

    async def _scan(self) -> str:
        """What went wrong, if anything."""
        usage = Usage(self.upstream.endpoint.url)
        try:
            await ApplicationReader(self.upstream, usage).run()
        except UpstreamError as error:
            return str(error)
        if not usage.complete:
            return " ".join([*usage.gaps, "Grant that, or turn keepInUse off."])
        in_use = usage.versions()
        self.judge = replace(self.judge, in_use=in_use)
        for (group, version), name in sorted(in_use.items()):
            log.info("version_kept", api=clip(api_version(group, version)), application=name)
        log.info(
            "keep_in_use_scanned", applications=usage.applications, message=" ".join(usage.gaps)
        )
        return ""

    def _failed(self, error: UpstreamError) -> None:
        self.metrics.upstream_errors.labels(error.cause).inc()
        self._changed.set()
        if str(error) not in self._failures:
            self._failures[str(error)] = True
            log.error("upstream_error", cause=error.cause, message=str(error))

    def _count(self, state: State) -> int:
        verdicts = self.judge.served() if self.judge.policy.filters else ()
        return sum(verdict.state is state for _, verdict in verdicts)
