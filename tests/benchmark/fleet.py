"""Many remote clusters behind one sidecar. Each has a Secret of its own, for the one apiserver."""

import base64
import json
import time
from dataclasses import replace
from statistics import median

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.benchmark import goclient, routes, table
from tests.benchmark.http1 import EVENTS
from tests.benchmark.http2 import hold
from tests.benchmark.routes import RELEASE, Route
from tests.support.clients import report_of
from tests.support.fleet import SECRETS, b64, cluster_secret, config_of
from tests.support.forwarding import Wire
from tests.support.manifests import create


def _register(cluster, number):
    create(cluster, "/api/v1/namespaces", {"metadata": {"name": "argocd"}})
    config = {
        "bearerToken": cluster.tokens["direct"],
        "tlsClientConfig": {"caData": b64(cluster.authority.pem)},
    }
    for n in range(number):
        create(cluster, SECRETS, cluster_secret(f"c{n}", cluster.url, config))


def _routed(cluster, ours):
    get = "--context=argocd-settings", "get", "--raw", SECRETS
    secrets = json.loads(cluster.kubectl(*get, kubeconfig=ours.process.kubeconfig).stdout)["items"]
    return [
        Route(
            cluster.url,
            c["bearerToken"],
            base64.b64decode(c["tlsClientConfig"]["caData"]),
            proxy=c["proxyUrl"],
        )
        for c in map(config_of, secrets)
    ]


async def fleet():
    with Sandbox(RELEASE, audit=False) as cluster, goclient.started() as order:
        _register(cluster, 100)
        with routes.proxy(cluster, "--remote-cluster=*", "--keep-in-use") as ours:
            spokes = _routed(cluster, ours)
            before = ours.rss() / routes.MIB
            total, _, _, _, lost, _ = hold(cluster, order, ours, 200, through=spokes)
    table.limited("With remoteClusters, before any is connected: RSS, MiB", None, before)
    table.limited("100 clusters of 200 watches: total RSS, MiB", None, total, 400)
    table.limited(f"100 clusters of 200 watches: events lost of {20_000 * EVENTS:,}", None, lost, 0)


async def cold_start():
    def sweep(ways):
        with goclient.started() as order:
            started = time.perf_counter()
            order("sweep", *ways)
            return time.perf_counter() - started

    def apart(way):
        """The client keeps a transport for each route, as Argo CD does for each cluster."""
        return [replace(way, authority=way.authority + b"\n" * n) for n in range(20)]

    with Sandbox("1.21.2", audit=False) as cluster:
        _register(cluster, 20)
        direct = []
        peer = []
        proxied = []
        for _ in range(5):
            direct.append(sweep(apart(routes.direct(cluster))))
            with routes.go_proxy(cluster) as go:
                peer.append(sweep(apart(go)))
            with routes.proxy(cluster, "--remote-cluster=*", "--keep-in-use") as ours:
                proxied.append(sweep(_routed(cluster, ours)))
    what = f"Cold start of 20 clusters on legacy discovery, {median(direct):.2f} s directly, s"
    table.beside(what, median(peer), median(proxied), 1, "Go proxy")


async def secrets():
    with Sandbox(RELEASE, audit=False) as cluster, Wire(cluster, cluster.directory) as wire:
        _register(cluster, 1)
        for n in range(50):
            item = {"metadata": {"name": f"large-{n}"}, "data": {"a": b64(bytes(740_000))}}
            create(cluster, SECRETS, item)
        with routes.proxy(cluster, "--remote-cluster=*", f"--kubeconfig={wire.kubeconfig}") as ours:
            ours.process.wait_for(lambda: report_of(ours.process)["remote_clusters"])
            get = ("--context=argocd-settings", "get", "--raw", SECRETS)
            before = ours.rss()
            size = (
                len(cluster.kubectl(*get, kubeconfig=ours.process.kubeconfig).stdout) / routes.MIB
            )
            growth = (routes.peak_rss(ours.process.popen.pid) - before) / routes.MIB
        table.limited(f"A list of {size:.0f} MiB of Secrets: peak growth, MiB", None, growth, size)

        for number, protocol in enumerate(("--http2", "--no-http2"), 1):
            flags = "--remote-cluster=*", f"--kubeconfig={wire.kubeconfig}", protocol
            with routes.proxy(cluster, *flags, "--keep-in-use") as ours:
                time.sleep(2)
                wire.silence()
                started = time.perf_counter()
                create(cluster, SECRETS, cluster_secret(f"new-{number}", cluster.url, {}))
                while len(report_of(ours.process)["remote_clusters"]) == number:
                    time.sleep(0.2)
            what = f"A new Secret after the hub goes silent, {protocol}, s"
            table.limited(what, None, time.perf_counter() - started, 60)
