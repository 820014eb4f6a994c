"""Memory at rest, under a flood of flagged requests, and with many applications."""

import asyncio
import time

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.benchmark import routes, table
from tests.benchmark.routes import MIB, RELEASE
from tests.support.clients import PROXY, call, fetch
from tests.support.manifests import application, create, install


async def idle():
    with Sandbox(RELEASE, audit=False) as cluster:
        (cluster.directory / "token").write_text(cluster.tokens["proxied"])
        pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(cluster.port)}
        flags = "--keep-in-use", f"--service-account-dir={cluster.directory}"
        with routes.kubectl(cluster) as theirs, routes.proxy(cluster, *flags, env=pod) as ours:
            fetch(f"{ours.process.metrics_url}/metrics")
            await asyncio.sleep(20)
            table.beside("Idle RSS as a sidecar, MiB", theirs.rss() / MIB, ours.rss() / MIB, 1.15)


async def flood():
    async def send(numbers):
        connection = await ours.connect()
        for n in numbers:
            target = f"/apis/group{n}.flood/v1/namespaces/space{n}/things/name{n}"
            await connection.get(target, {"User-Agent": f"agent{n}/1.0"}, expect=404)
        connection.close()

    with (
        Sandbox(RELEASE, audit=False) as cluster,
        routes.proxy(cluster, "--exclude=*.flood") as ours,
    ):
        levels = []
        for start, end in ((0, 25_000), (25_000, 100_000)):
            await asyncio.gather(*(send(range(start + n, end, 8)) for n in range(8)))
            lines = fetch(f"{ours.process.metrics_url}/metrics").splitlines()
            levels.append((ours.rss() / MIB, sum(not line.startswith("#") for line in lines)))
        (early_rss, early_series), (rss, series) = levels
        what = "100,000 all-different flagged requests"
        table.limited(f"{what}: RSS, MiB (target: as at 25,000, +5%)", None, rss, early_rss * 1.05)
        table.limited(f"{what}: series (target: as at 25,000)", None, series, early_series)


async def applications():
    """A tenth of each application's objects is in a hidden version, and so in the plan."""
    kinds = ["apps/v1/Deployment"] * 90 + ["autoscaling/v1/HorizontalPodAutoscaler"] * 10
    path = "/apis/argoproj.io/v1alpha1/namespaces/default/applications"
    what = "5,000 Applications"

    def stored(number, **more):
        objects = (f"{kind}/service-{number}-part-{n}" for n, kind in enumerate(kinds))
        item = application(f"application-{number}", *objects)
        return item | {"metadata": item["metadata"] | more}

    with Sandbox(RELEASE, audit=False) as cluster:
        install(cluster, "argoproj.io", "Application", "v1alpha1")
        install(cluster, "ex.io", "Widget", "v1", "v1beta1")
        with routes.proxy(cluster, "--keep-in-use") as ours:
            idle = ours.rss()
        versions = [
            create(cluster, path, stored(n))["metadata"]["resourceVersion"] for n in range(5000)
        ]

        for form in ("table", "yaml"):
            command = [PROXY, "plan", f"--kubeconfig={cluster.kubeconfig()}", "-o", form]
            command.append("--no-keep-in-use")
            code, seconds, peak = routes.measured(command, cluster.directory / "plan.log")
            assert code == 3
            table.limited(f"{what}: `plan -o {form}` in {seconds:.1f} s, peak MiB", None, peak, 200)

        started = time.perf_counter()
        with routes.proxy(cluster, "--keep-in-use") as ours:
            table.limited(
                f"{what}: until the sidecar is ready, s", None, time.perf_counter() - started, 20
            )
            started = time.perf_counter()
            cpu = ours.cpu()
            rate = 5000 / 180
            for number in range(int(30 * rate)):
                time.sleep(max(started + number / rate - time.perf_counter(), 0))
                item = stored(number, resourceVersion=versions[number], labels={"changed": "yes"})
                assert cluster.request("PUT", f"{path}/application-{number}", item)[0] == 200
            share = (ours.cpu() - cpu) / (time.perf_counter() - started) * 100
            table.limited(f"{what}, each changing every three minutes: % of a core", None, share, 5)
            grown = (routes.peak_rss(ours.process.popen.pid) - idle) / MIB
            table.limited(f"{what}: peak RSS above idle, MiB", None, grown, 30)

            started = time.perf_counter()
            create(cluster, path, application("new", "ex.io/v1beta1/Widget/w"))
            ours.process.wait_for(
                lambda: b"v1beta1" in call(ours.process.kubeconfig, "GET", "/apis/ex.io").body
            )
            table.limited(
                f"{what}: a new one is kept after, s", None, time.perf_counter() - started, 2
            )
