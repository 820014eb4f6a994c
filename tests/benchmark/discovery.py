"""Aggregated discovery on a cluster with many CRDs, and discovery beside a hanging version."""

import asyncio
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import structlog

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.benchmark import routes, table
from tests.benchmark.http1 import ROUNDS, latencies
from tests.benchmark.routes import RELEASE
from tests.support.clients import ARGO_CD, call
from tests.support.manifests import CRDS, crd, create
from tests.support.rig import Rig
from tests.support.served import AGGREGATED

AS_KUBECTL = {"Accept": AGGREGATED, "Accept-Encoding": "gzip"}


def add(cluster, numbers):
    """Ten kinds to a group, in two versions. The size of the document, once it has them all."""
    for number in numbers:
        create(cluster, CRDS, crd(f"group{number // 10}.ex.io", f"Kind{number}", "v1", "v1beta1"))
    while True:
        body = call(cluster.kubeconfig(), "GET", "/apis", {"Accept": AGGREGATED}).body
        if all(body.count(b'"kind%ds"' % number) == 2 for number in numbers[-20:]):
            return len(body)
        time.sleep(0.2)


async def settle(cluster):
    apiserver = routes.Route("", process=cluster.apiserver)
    for _ in range(300):
        before = apiserver.cpu()
        await asyncio.sleep(1)
        if apiserver.cpu() - before < 0.25:
            return


async def many_crds():
    with (
        Sandbox(RELEASE) as cluster,
        routes.kubectl(cluster) as theirs,
        routes.proxy(cluster) as ours,
    ):
        present = 0
        for number in (300, 3000):
            size = add(cluster, range(present, number))
            await settle(cluster)
            connections = [await way.connect() for way in (theirs, ours)]
            times = defaultdict(list)
            before = len(cluster.audit("proxied"))
            for _ in range(ROUNDS):
                for connection in connections:
                    times[connection] += await latencies(connection, "/apis", 10, AS_KUBECTL)
            caused = [e for e in cluster.audit("proxied")[before:] if e["userAgent"] == "benchmark"]
            what = f"Discovery, {number:,} CRDs ({size / 1e3:,.0f} kB)"
            table.beside(f"{what}: p50, ms", *(median(t) * 1e3 for t in times.values()), 1)
            table.limited(f"{what}: requests upstream", None, len(caused) / ROUNDS / 10, 1)

            present = number
            for who, agent in [("", {}), (", with chart entries", ARGO_CD)]:
                changed = defaultdict(list)
                headers = AS_KUBECTL | agent
                await latencies(connections[1], "/apis", 1, headers)
                for _ in range(5):
                    add(cluster, [present])
                    present += 1
                    await settle(cluster)
                    for connection in connections:
                        changed[connection] += await latencies(connection, "/apis", 1, headers)
                first = (median(times) * 1e3 for times in changed.values())
                table.beside(f"{what}: first answer after a change{who}, ms", *first, 2.5)
            for connection in connections:
                connection.close()


async def hanging_version():
    """With a scripted upstream, since a real one soon answers 503 for such an APIService."""
    with tempfile.TemporaryDirectory() as folder, structlog.testing.capture_logs() as logged:
        async with Rig(Path(folder), logged) as rig:
            await rig.start()
            rig.upstream.routes["/apis/ex.io/v1beta1"] = lambda exchange: exchange.closed()
            times = []
            for path in ("/apis", "/apis/ex.io", "/apis/ex.io/v1"):
                started = time.perf_counter()
                assert (await rig.get(path)).status == 200
                times.append(time.perf_counter() - started)
    table.limited("Legacy discovery beside a hanging version, s", None, max(times), 2)
