"""All that the proxy knows of one cluster, and the loop that keeps it current."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec
from cachetools import TTLCache

from kube_discovery_proxy.apis.names import Api, Catalog, fill_unread
from kube_discovery_proxy.apis.release import Release, target_for
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.gitops.destination import ClusterNames
from kube_discovery_proxy.kube.client import Upstream, own_headers
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint
from kube_discovery_proxy.policy import Policy, advice, stuck
from kube_discovery_proxy.policy.catalog import CatalogReader, Resources, read_catalog, read_release
from kube_discovery_proxy.policy.verdicts import PolicyView, State
from kube_discovery_proxy.serve.cluster.application_watch import ApplicationWatch
from kube_discovery_proxy.serve.cluster.health import Health
from kube_discovery_proxy.serve.cluster.holds import Holds
from kube_discovery_proxy.serve.cluster.notices import Notices
from kube_discovery_proxy.serve.cluster.owners import Owners
from kube_discovery_proxy.serve.cluster.record import Record
from kube_discovery_proxy.serve.cluster.warnings import Warnings
from kube_discovery_proxy.serve.metrics import Metrics, Snapshot
from kube_discovery_proxy.system.logs import log
from kube_discovery_proxy.system.single_flight import SingleFlight
from kube_discovery_proxy.system.supervise import supervise, wait_at_most
from kube_discovery_proxy.traffic import flagging
from kube_discovery_proxy.traffic.report import Report

# These readings only judge requests. Discovery answers never come from them.
RELEASE_SECONDS = 15
CATALOG_SECONDS = 60
RETRY_SECONDS = 1
MAX_RETRY_SECONDS = 15
# In mid-upgrade, members of two releases answer in turn. The newer counts until it has not been
# heard from for this long, which only a rollback brings about.
ROLLBACK_SECONDS = 600
_ARGO_CD_SETTINGS = ("applications", "appprojects", "configmaps", "secrets", "deployments")


class Remote(NamedTuple):
    """What makes a cluster a remote one: its applications are on the hub."""

    title: str
    names: ClusterNames
    hub: "Cluster"


class Cluster:
    def __init__(
        self,
        endpoint: Endpoint,
        policy: Policy,
        metrics: Metrics,
        record: Record,
        remote: Remote | None = None,
    ) -> None:
        self.title = remote.title if remote else ""
        self.names = remote.names if remote else ClusterNames.local(endpoint.url)
        self.log = log.bind(remote_cluster=self.title)
        self.upstream = Upstream(endpoint, self._failed)
        self.applications: ApplicationWatch = (
            remote.hub.applications
            if remote
            else ApplicationWatch(self.upstream, metrics.loop_failed)
        )
        self.view = PolicyView(
            policy.for_cluster(self.names.in_rules), target=policy.target_version
        )
        self.record = record
        self.ledger = record.ledger
        # None until Argo CD has listed or watched something, and then whether that was a sweep.
        self.is_swept: bool | None = None
        self.health = Health(self.log, metrics)
        self.warnings = Warnings()
        # With remote clusters: the address that changed cluster Secrets name as their proxy.
        self.route = ""
        # The reports of the remote clusters whose hub this is.
        self.remote_reports: Callable[[], list[Report]] = list
        self.notices = Notices(self.log)
        self.metrics = metrics
        self.owners: Owners = remote.hub.owners if remote else Owners(self.upstream)
        self.holds = Holds(self.notices.held, self.upstream, self.owners)
        # Set once discovery has been read, and keepInUse's scan has been tried.
        self.ready = asyncio.Event()
        # False from a bug in the loop that reads the cluster, until it has read it again.
        self.current = True
        self.refresh = SingleFlight(self._refresh)
        self._catalog_read_at = 0.0
        self._read_once = asyncio.Event()
        self._changed = asyncio.Event()
        self._releases: TTLCache[Release, bool] = TTLCache(8, ROLLBACK_SECONDS)
        self.view = self.view.depending_on(self.applications.needs(self.names))
        metrics.snapshot = self._snapshot
        for state in (State.HIDDEN, State.UNWATCHED):
            metrics.hidden_resources.labels(state.value).set_function(partial(self._count, state))

    async def follow(self) -> None:
        """Keep the readings current, until cancelled."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(
                    supervise("discovery", self._follow_readings, self.metrics.loop_failed)
                )
                tasks.create_task(self._keep_in_use())
                tasks.create_task(supervise("holds", self.holds.follow, self.metrics.loop_failed))
        finally:
            await self.refresh.cancel()

    @property
    def is_known(self) -> bool:
        return self._read_once.is_set()

    async def known(self, *, as_proxy: bool) -> None:
        """Hold a request until the cluster has been read once, and fail it only if it must fail.

        `as_proxy` says whether the request is to go under the proxy's own credentials.
        """
        if self.is_known:
            return
        try:
            await self.refresh()
        except UpstreamError as error:
            would_fail_too = not error.sent and (as_proxy or error.cause != "credentials")
            if would_fail_too or self.view.policy.denies:
                # Whatever became of the reading, no byte of the waiting request has left.
                raise UpstreamError("connect" if error.sent else error.cause, str(error)) from None

    def learn(self, fresh: Catalog, *, all_groups: bool = False) -> PolicyView:
        """Take in a reading of some groups, or of all but the core group, and judge by it."""
        before = self.view
        view = self.view_by(fresh, all_groups=all_groups)
        if view is not before:
            self.view = view
            self._changed.set()
            for group in view.catalog.keys() - before.catalog.keys():
                if not self.title:
                    self.applications.look_for(group)
        return view

    def view_by(self, fresh: Catalog, *, all_groups: bool = False) -> PolicyView:
        """Make the view of a reading that must change nothing for other callers."""
        known = self.view.catalog
        kept = {name: known[name] for name in known if not (all_groups and name)}
        catalog = {
            name: group for name, group in (kept | fill_unread(fresh, known)).items() if group
        }
        return self.view if catalog == known else self.view.with_catalog(catalog)

    def read_since(self, moment: float) -> dict[tuple[str, str], Resources]:
        """Give what the proxy's own reading found, if that began after this moment."""
        catalog = self.view.catalog if self._catalog_read_at >= moment else {}
        return {(g, v.name): v.resources for g in catalog for v in catalog[g] if v.resources}

    async def reread(self, group: str, *, everything: bool = False) -> PolicyView | None:
        """Give the view by a new reading of one group, or None if not all of it could be read."""
        reader = CatalogReader(
            self.upstream, self.view, own_headers(), as_proxy=True, everything=everything
        )
        fresh = await reader.read(await reader.with_twins(group, await reader.versions_of(group)))
        policy = self.view.policy
        unread = (
            version.resources is None and not policy.excluding(name, version.name)
            for name, versions in fresh.items()
            for version in versions
        )
        return None if reader.guessed or any(unread) else self.learn(fresh)

    def flag(self, api: Api, view: PolicyView | None = None, code: int = 0) -> flagging.Flag | None:
        warned = self.warnings.about.get(api)
        return flagging.flag(view or self.view, api, warned, may_be_gone=code == 404)

    def is_unremarkable(self, api: Api, view: PolicyView | None) -> bool:
        """Whether neither the tables, the policy nor a warning have anything against an API."""
        return (view or self.view).is_current(api) and api not in self.warnings.about

    def hear(self, api: Api, warnings: Sequence[str], *, read: bool, success: bool) -> bool:
        """Learn from a response's Warning headers, and say whether they deprecate the API."""
        return self.warnings.hear(api, warnings, read=read and success)

    def report(self) -> Report:
        report = self.ledger.report(self.view.server, self.view.effective_target, time.time())
        standing = self.notices.standing()
        remotes = self.remote_reports()
        return msgspec.structs.replace(
            report,
            hiding_less=list(standing.hiding_less),
            refused_deletes=list(standing.held),
            list_failing=list(standing.failing),
            stuck_applications=list(standing.stuck),
            remote_cluster=self.title,
            remote_clusters=remotes,
            unreachable=self.health.cause,
            remedy=str(self.health.problem or ""),
            cluster=self.upstream.endpoint.url,
            # A cluster Secret may name this very apiserver, and its sweep then comes that way.
            not_swept=self.is_swept is False
            and all(r.is_elsewhere or r.cluster != self.upstream.endpoint.url for r in remotes),
            has_applications=self.has_applications(self.names),
        ).concluded()

    def has_applications(self, names: ClusterNames) -> bool:
        """Whether an application may deploy to the cluster that has these names."""
        needs = self.applications.needs(names)
        return bool(needs.used or needs.unread or needs.pending or needs.stale)

    def listed_by_argo_cd(self, api: Api) -> None:
        """Every shard reads Argo CD's own settings. Only one sweeps this cluster."""
        self.is_swept = self.is_swept or api.resource not in _ARGO_CD_SETTINGS

    def rename(self, names: ClusterNames) -> None:
        """Take the names that the cluster Secrets now give, and so the applications for here."""
        if names != self.names:
            self.names = names
            if self.ready.is_set() and self.view.policy.keep_in_use:
                self._take_needs()

    async def _refresh(self) -> None:
        policy = self.view.policy
        before = self.view.server
        self._releases[await read_release(self.upstream)] = True
        server = max(self._releases)
        if server != before or time.monotonic() > self._catalog_read_at + CATALOG_SECONDS:
            reading = replace(self.view, server=server)
            began = time.monotonic()
            self.learn(
                await read_catalog(self.upstream, reading, everything=False), all_groups=True
            )
            self._catalog_read_at = began
        if server != before:
            self.view = replace(self.view, server=server, target=self._target(server))
            self.log.info("cluster_read", server=str(server), target=str(self.view.target))
            if before is None:
                self.ledger.flag_again(self.flag)
            for rule in policy.unmatched(self.view.catalog):
                self.log.warning("rule_matches_nothing", rule=rule.text)
            for rule_warning in advice.warnings(policy, self.view.catalog):
                self.log.warning("rule_warning", **rule_warning._asdict())
        await self.record.news_saved()
        self._read_once.set()
        self.current = True
        self.health.problem = None
        if self.ready.is_set():
            self.notices.update(self.view)
            self._find_stuck()

    def _target(self, server: Release) -> Release:
        """Choose the target. With `deny` the first one stays, over a restart too.

        If it moved on after an upgrade, `deny` would refuse what nobody has prepared for.
        """
        policy = self.view.policy
        fixed = None
        if policy.denies and not policy.target_version:
            fixed = self.record.deny_target or server.next()
        if fixed != self.record.deny_target:
            self.record.deny_target = fixed
            self.record.save_news()
        return target_for(server, policy.target_version or fixed)

    async def _follow_readings(self) -> None:
        failures = 0
        while True:
            self._changed.clear()
            try:
                await self.refresh()
            except UpstreamError as error:
                self.health.problem = error
                failures = failures + 1
                await asyncio.sleep(min(failures * RETRY_SECONDS, MAX_RETRY_SECONDS))
                continue
            except Exception:
                self.current = False
                raise
            if failures:
                self.health.recovered()
                failures = 0
            await asyncio.sleep(RETRY_SECONDS)
            # An upgrade shows as a failure or as other discovery, long before the next poll.
            await wait_at_most(self._changed, RELEASE_SECONDS)

    async def _keep_in_use(self) -> None:
        await self._read_once.wait()
        if not self.view.policy.keep_in_use:
            self.ready.set()
            return
        self.applications.listeners.append(self._take_needs)
        if not self.title:
            await self.applications.follow()
            return
        try:
            if self.applications.tried.is_set():
                self._take_needs()
            await asyncio.Future()  # the hub follows them
        finally:
            self.applications.listeners.remove(self._take_needs)

    def _take_needs(self) -> None:
        needs = self.applications.needs(self.names)
        if needs != self.view.needs or not self.ready.is_set():
            self.view = self.view.depending_on(needs)
            self.notices.update(self.view)
            self.ready.set()
        self._find_stuck()

    def _find_stuck(self) -> None:
        found = stuck.find(self.view, self.view.needs, self.applications.dependents, self.names)
        self.notices.stuck.replace(case for cases in found.values() for case in cases)

    def _failed(self, error: UpstreamError) -> None:
        self.health.failed(error)
        self._changed.set()

    def _snapshot(self) -> Snapshot:
        return Snapshot(
            server=str(self.view.server or ""),
            target=str(self.view.effective_target or ""),
            unreachable=self.health.cause,
            standing=self.notices.standing(),
        )

    def _count(self, state: State) -> int:
        verdicts = self.view.served() if self.view.policy.filters else ()
        return sum(verdict.state is state for _, verdict in verdicts)
