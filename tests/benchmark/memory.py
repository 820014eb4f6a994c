"""Memory at rest, under a flood of flagged requests, and with many applications."""

import asyncio
import time

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from kube_discovery_proxy.sandbox.process import Process
from tests.benchmark import routes, table
from tests.benchmark.relay import RELEASE
from tests.benchmark.routes import MIB
from tests.support.clients import PROXY, fetch
from tests.support.manifests import application, create, install


async def idle():
    with Sandbox(RELEASE, audit=False) as cluster:
        (cluster.directory / "token").write_text(cluster.tokens["proxied"])
        pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(cluster.port)}
        flags = "--keep-in-use", f"--service-account-dir={cluster.directory}"
        with routes.kubectl(cluster) as theirs, routes.proxy(cluster, *flags, env=pod) as ours:
            fetch(f"{ours.process.metrics_url}/metrics")
            await asyncio.sleep(20)
            table.beside("Idle RSS as a sidecar, MiB", theirs.rss() / MIB, ours.rss() / MIB, 1.2)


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
    with Sandbox(RELEASE, audit=False) as cluster:
        install(cluster, "argoproj.io", "Application", "v1alpha1")
        for number in range(5000):
            objects = (f"{kind}/service-{number}-part-{n}" for n, kind in enumerate(kinds))
            item = application(f"application-{number}", *objects)
            create(cluster, "/apis/argoproj.io/v1alpha1/namespaces/default/applications", item)

        what = "5,000 Applications of 100 objects"
        for form in ("table", "json", "yaml"):
            command = [PROXY, "plan", f"--kubeconfig={cluster.kubeconfig()}", "-o", form]
            started, peak = time.perf_counter(), 0
            with Process(command, cluster.directory / "plan.log") as plan:
                while plan.popen.poll() is None:
                    peak = max(peak, routes.peak_rss(plan.popen.pid))
                    time.sleep(0.01)
            assert plan.popen.returncode == 3, plan.output()
            took = f"{time.perf_counter() - started:.1f} s"
            table.limited(f"{what}: `plan -o {form}` in {took}, peak MiB", None, peak / MIB, 200)

        started = time.perf_counter()
        with routes.proxy(cluster, "--keep-in-use") as ours:
            took, peak = time.perf_counter() - started, routes.peak_rss(ours.process.popen.pid)
            (scan,) = ours.process.wait_for(lambda: ours.process.events("keep_in_use_scanned"))
        assert scan["applications"] == 5000
        table.limited(f"{what}: `keepInUse` in {took:.1f} s, peak MiB", None, peak / MIB, 200)
