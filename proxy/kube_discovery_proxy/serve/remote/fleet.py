"""The remote clusters that the policy covers, each from its first CONNECT until it is idle."""

import asyncio
import hmac
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import msgspec

from kube_discovery_proxy.gitops import cluster_secret
from kube_discovery_proxy.gitops.cluster_secret import RemoteCluster, Secret
from kube_discovery_proxy.gitops.destination import ClusterNames, Destination
from kube_discovery_proxy.policy import Policy, hiding_less
from kube_discovery_proxy.policy.hiding_less import Notice, NoticeCause
from kube_discovery_proxy.serve import state_folder
from kube_discovery_proxy.serve.cluster.saved_counts import SavedCounts
from kube_discovery_proxy.serve.cluster.state import Cluster, Remote
from kube_discovery_proxy.serve.listen.access import SETTINGS_HOST, Listening
from kube_discovery_proxy.serve.listen.certificates import Authority
from kube_discovery_proxy.serve.metrics import Metrics
from kube_discovery_proxy.serve.remote import spoke as spokes
from kube_discovery_proxy.serve.remote.spoke import Spoke
from kube_discovery_proxy.system.logs import log
from kube_discovery_proxy.system.single_flight import start
from kube_discovery_proxy.system.supervise import supervise
from kube_discovery_proxy.traffic.report import Report

# With no connection for this long, a cluster has moved to another shard of the controller.
IDLE_SECONDS = 1800
# The controller hears of a changed Secret at about the same time as the proxy, not always later.
CATCH_UP_SECONDS = 2


class Fleet:
    def __init__(
        self, hub: Cluster, counts: SavedCounts, policy: Policy, listening: Listening, port: int
    ) -> None:
        self.namespace = hub.upstream.endpoint.namespace or cluster_secret.DEFAULT_NAMESPACE
        self.address = hub.route = f"{SETTINGS_HOST}:{port}"
        # Set once the Secrets have been listed.
        self.read = asyncio.Event()
        self._hub = hub
        self._counts = counts
        self._policy = policy
        self._authority = Authority.kept_in(listening.state_dir)
        self._key = state_folder.secret(listening.state_dir)
        self._secrets: dict[str, Secret] = {}
        self._destinations: list[Destination] = []
        self._covered: dict[str, RemoteCluster] = {}
        # Those that the policy names but that cannot be used, each with the reason.
        self._skipped: dict[str, str] = {}
        self._spokes: dict[str, Spoke] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._metrics = hub.metrics.remotes = dict[str, Metrics]()
        hub.remote_reports = self._reports

    async def follow(self) -> None:
        """Follow the cluster Secrets until cancelled."""
        from kube_discovery_proxy.serve.remote import secrets

        hub = self._hub
        loop = partial(secrets.follow, hub.upstream, self.namespace, self._take, self._failed)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(supervise("cluster secrets", loop, hub.metrics.loop_failed))
            tasks.create_task(
                supervise("idle clusters", self._retire_idle, hub.metrics.loop_failed)
            )

    async def stop(self) -> None:
        self._covered = {}
        for name in list(self._spokes):
            self._retire(name)
        await asyncio.gather(*self._running)

    def covers(self, name: str) -> bool:
        return name in self._covered

    def routed(self, secret: Secret) -> bytes | None:
        """Give the config that the controller is to see in a Secret, or None to leave it."""
        if secret.metadata.namespace == self.namespace:
            with suppress(ValueError):
                if remote := self._parse(secret):
                    return remote.routed(self._proxy_url(remote), self._authority.pem)
        return None

    def unrouted(self, name: str, config: bytes) -> bytes:
        """Give the config to store for one that the controller read here, or raise ValueError."""
        return self._covered[name].unrouted(config, self._proxy_url(self._covered[name]))

    async def admit(self, name: str, password: str, address: str) -> Spoke | None:
        """Find the cluster for a CONNECT that has its Secret's password and names its address."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CATCH_UP_SECONDS):
                while not self._is_password(name, password):
                    await self._changed.wait()
            if address.lower() == self._covered[name].address:
                return self._spokes.get(name) or self._start(self._covered[name])
        return None

    def _parse(self, secret: Secret) -> RemoteCluster | None:
        if not secret.is_named_by(self._policy.remote_clusters):
            return None
        remote = cluster_secret.parse(secret)
        if remote != self._covered.get(remote.secret):
            spokes.check(remote)
        return remote

    def _proxy_url(self, remote: RemoteCluster) -> str:
        return f"http://{remote.secret}:{self._password(remote)}@{self.address}"

    def _password(self, remote: RemoteCluster) -> str:
        """Derive a password that outlives the process, and changes with the Secret."""
        subject = repr((remote.secret, str(remote.server), remote.config))
        return hmac.new(self._key, subject.encode(), "sha256").hexdigest()

    def _is_password(self, name: str, password: str) -> bool:
        remote = self._covered.get(name)
        return bool(
            remote and hmac.compare_digest(self._password(remote).encode(), password.encode())
        )

    def _take(self, secrets: dict[str, Secret]) -> None:
        before, self._secrets = self._secrets, dict(secrets)
        self._destinations = [secret.destination for secret in secrets.values()]
        for name in before.keys() | secrets.keys():
            if before.get(name) != secrets.get(name):
                self._update(name)
        self._counts.keep_only(set(map(_key, self._covered.values())))
        self._hub.rename(
            ClusterNames.local(self._hub.upstream.endpoint.url).resolve(self._destinations)
        )
        for name, spoke in self._spokes.items():
            spoke.cluster.rename(self._names(name))
        self._hub.notices.remove(hiding_less.SECRETS_NOT_READ)
        self._hub.notices.replace(NoticeCause.SECRET_NOT_COVERED, self._bypassing())
        if not (self.read.is_set() or self._covered):
            log.warning("no_remote_cluster", namespace=self.namespace, secrets=len(secrets))
        self.read.set()
        self._changed.set()
        self._changed = asyncio.Event()

    def _update(self, name: str) -> None:
        self._skipped.pop(name, None)
        try:
            remote = self._parse(self._secrets[name]) if name in self._secrets else None
        except ValueError as error:
            log.warning(
                "cluster_secret_skipped", secret=name, message=f"{error}, so it is not covered"
            )
            remote = None
            self._skipped[name] = str(error)
        self._covered.pop(name, None)
        if remote:
            self._covered[name] = remote
        spoke = self._spokes.get(name)
        if spoke and spoke.remote != remote:
            self._retire(name)
            if remote and remote.server == spoke.remote.server:
                self._start(remote, spoke.cluster.metrics)

    def _failed(self, why: str) -> None:
        log.warning("cluster_secrets_not_read", message=why)
        self._hub.notices.add(hiding_less.SECRETS_NOT_READ)

    def _bypassing(self) -> Iterator[Notice]:
        """Report the Secrets by which the controller can directly reach a cluster to cover."""
        servers = {self._secrets[name].destination.server for name in self._covered}
        for name, secret in sorted(self._secrets.items()):
            if name in self._skipped:
                why = self._skipped[name]
                step = "Repair it, or leave it out of remoteClusters."
            elif name not in self._covered and secret.destination.server in servers:
                why = "it has the server of a covered one, and Argo CD may take either"
                step = "Add its name to remoteClusters, or delete it."
            else:
                continue
            message = f"The controller may go past the proxy by the Secret {name}: {why}."
            yield Notice(NoticeCause.SECRET_NOT_COVERED, message, step, api=f"v1/Secret/{name}")

    def _names(self, name: str) -> ClusterNames:
        return ClusterNames((self._secrets[name].destination.server,)).resolve(self._destinations)

    def _start(self, remote: RemoteCluster, metrics: Metrics | None = None) -> Spoke:
        taken = remote.title in self._metrics  # Argo CD lets two clusters have one name
        title = f"{remote.title} ({remote.secret})" if taken else remote.title
        place = Remote(title, self._names(remote.secret), self._hub)
        metrics = metrics or Metrics(remote=True)
        spoke = self._spokes[remote.secret] = Spoke(
            remote, place, self._policy, self._authority, metrics, self._counts.record(_key(remote))
        )
        self._metrics[title] = metrics
        task = start(spoke.run())
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return spoke

    def _retire(self, name: str) -> None:
        spoke = self._spokes.pop(name)
        del self._metrics[spoke.cluster.title]
        spoke.retired.set()

    async def _retire_idle(self) -> None:
        """Idle is no connection, and no request since the last look."""
        seen: dict[Spoke, int] = {}
        while True:
            await asyncio.sleep(IDLE_SECONDS)
            for name, spoke in list(self._spokes.items()):
                if spoke.front.is_idle and seen.get(spoke) == spoke.cluster.ledger.requests:
                    self._retire(name)
            seen = {spoke: spoke.cluster.ledger.requests for spoke in self._spokes.values()}

    def _reports(self) -> list[Report]:
        reports = (
            self._spokes[name].cluster.report()
            if name in self._spokes
            else self._unconnected(remote)
            for name, remote in self._covered.items()
        )
        return sorted(reports, key=lambda report: report.remote_cluster)

    def _unconnected(self, remote: RemoteCluster) -> Report:
        """Report on a covered cluster to which this controller has no connection."""
        return msgspec.structs.replace(
            self._counts.record(_key(remote)).ledger.report(None, None, time.time()),
            remote_cluster=remote.title,
            has_applications=self._hub.has_applications(self._names(remote.secret)),
        )


def _key(remote: RemoteCluster) -> str:
    """Name a cluster's counts. New credentials are no reason to forget who has called what."""
    return f"{remote.secret} {remote.address}"
