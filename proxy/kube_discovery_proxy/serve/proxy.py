"""A whole proxy, from its first socket to its last request."""

import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from yarl import URL

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint, is_loopback
from kube_discovery_proxy.policy import Policy
from kube_discovery_proxy.serve.cluster import saved_counts
from kube_discovery_proxy.serve.cluster.saved_counts import SavedCounts
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.serve.handler import Handler
from kube_discovery_proxy.serve.listen import access, probes, renewal
from kube_discovery_proxy.serve.listen.access import Access, Auth, Listening
from kube_discovery_proxy.serve.listen.front import Front
from kube_discovery_proxy.serve.metrics import Metrics
from kube_discovery_proxy.system.logs import log
from kube_discovery_proxy.system.supervise import in_background, supervise
from kube_discovery_proxy.wire.http1 import Listener
from kube_discovery_proxy.wire.sockets import bind

# With the sidecar's --shutdown-delay, this fits the 30 s that the kubelet gives a pod.
DRAIN_SECONDS = 15


@dataclass(frozen=True)
class Proxy:
    cluster: Cluster
    access: Access
    metrics_url: str
    counts: SavedCounts
    handler: Handler
    # The port of the context `argocd-settings`, which is left to `remote` to serve.
    settings_socket: socket.socket | None = None


@asynccontextmanager
async def running(
    endpoint: Endpoint, policy: Policy, listening: Listening, metrics: Metrics
) -> AsyncIterator[Proxy]:
    """Serve inside the block. On leaving it, watches end and requests in flight finish."""
    if listening.auth is Auth.KUBECONFIG and not is_loopback(listening.address):
        raise UserError(
            f"--address {listening.address} would offer your cluster credentials to the network; "
            "listen on loopback, or pass --auth passthrough"
        )
    async with AsyncExitStack() as stack:
        # First the ports: a proxy that cannot have them must not rewrite another's kubeconfig.
        sockets = [stack.enter_context(s) for s in bind([listening.address], listening.port)]
        metrics_sockets = [
            stack.enter_context(sock)
            for sock in bind(listening.metrics_addresses, listening.metrics_port, "--metrics-")
        ]
        if settings := _settings_socket(listening, policy):
            stack.enter_context(settings)
        listening = replace(listening, settings_route=settings is not None)
        ports = (sock.getsockname()[1] for sock in (sockets[0], settings) if sock)
        prepare = partial(access.prepare, listening, endpoint, *ports)
        entry = prepare()

        counts = await stack.enter_async_context(
            saved_counts.opened(listening.state_dir, endpoint.url, _place(listening))
        )
        await stack.enter_async_context(
            in_background(supervise("counts", counts.follow, metrics.loop_failed))
        )
        cluster = Cluster(endpoint, policy, metrics, counts.record(""))
        stack.push_async_callback(cluster.upstream.aclose)
        await stack.enter_async_context(in_background(cluster.follow()))
        if listening.keypair:
            renew = partial(renewal.follow, listening.keypair, entry, prepare)
            await stack.enter_async_context(
                in_background(supervise("certificate", renew, metrics.loop_failed))
            )

        handler = Handler(cluster, entry.identity)
        api = Front(handler.answer)
        monitoring = Listener(partial(probes.answer, cluster))
        stack.push_async_callback(monitoring.stop, 1)
        stack.push_async_callback(api.stop, DRAIN_SECONDS)
        stack.callback(handler.end_watches)
        if listening.http2:
            entry.serving.context.set_alpn_protocols(tls.ALPN)
        await api.start(sockets, entry.serving.context)
        await monitoring.start(metrics_sockets)

        host, port = metrics_sockets[-1].getsockname()[:2]
        yield Proxy(
            cluster,
            entry,
            str(URL.build(scheme="http", host=host, port=port)),
            counts,
            handler,
            settings,
        )


def _place(listening: Listening) -> str:
    """Say where clients find this proxy, in words that stay the same over a restart."""
    if listening.port or not listening.kubeconfig:
        return f"{listening.address} {listening.port}"
    return str(listening.kubeconfig.resolve())


def _settings_socket(listening: Listening, policy: Policy) -> socket.socket | None:
    if not listening.settings_route:
        return None
    try:
        return bind([access.SETTINGS_HOST], listening.port and listening.port + 1)[0]
    except UserError as error:
        if policy.remote_clusters or listening.controller_account:
            raise UserError(f"{error} (Argo CD's settings take the port after it)") from None
        log.warning("settings_route_off", message=str(error))
        return None
