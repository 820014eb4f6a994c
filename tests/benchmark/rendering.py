"""Charts, pull requests and fleets."""

import json
import os
import select
import socket
import socketserver
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path

import yaml
from yarl import URL

from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.benchmark import routes, table
from tests.support.clients import PROXY, connection, helm_binary, run, with_helm
from tests.support.fleet import by_token, cluster_secret
from tests.support.manifests import application as live_application
from tests.support.manifests import crd, create, install
from tests.support.repositories import (
    Repository,
    application,
    flux_build,
    flux_source,
    helm_release,
    item,
    serving,
)
from tests.support.vendor import TEXT, version

JOB = "batch/v1beta1/CronJob"
ADAPTING = """{{ if .Capabilities.APIVersions.Has "batch/v1beta1/CronJob" }}
apiVersion: batch/v1beta1
{{ else }}
apiVersion: batch/v1
{{ end }}
kind: CronJob
metadata: {name: "{{ .Release.Name }}"}
"""


def _measured(folder, *arguments, saying, runs=1):
    """The median seconds and the peak MiB of a command in a folder."""
    os.environ.update(with_helm())
    with chdir(folder), tempfile.NamedTemporaryFile() as log:
        results = [routes.measured([PROXY, *arguments], Path(log.name)) for _ in range(runs)]
        said = " ".join(Path(log.name).read_text().split())
    assert saying in said, said[:2000]
    return statistics.median(result[1] for result in results), results[0][2]


def _seconds(work):
    start = time.monotonic()
    work()
    return time.monotonic() - start


def _charts(folder, number):
    """Each is what `helm create` makes, with a job that tests for its API."""
    repository = Repository(folder)
    for n in range(number):
        run(helm_binary(), "create", folder / f"chart{n}")
        repository.write({f"chart{n}/templates/job.yaml": ADAPTING})
    repository.commit({})
    return repository


def _create_all(cluster, path, items):
    with connection(cluster.kubeconfig()) as (link, headers):
        for each in items:
            link.request(
                "POST", path, json.dumps(each), headers | {"Content-Type": "application/json"}
            )
            assert link.getresponse().read()


async def charts():
    with tempfile.TemporaryDirectory() as name, Sandbox("1.23.6", audit=False) as cluster:
        folder = Path(name)
        repository = _charts(folder, 20)
        install(cluster, "argoproj.io", "Application", "v1alpha1")
        items = [live_application(f"a{n}", f"{JOB}/a{n}", source="Helm") for n in range(300)]
        for n, each in enumerate(items):
            helm = {"valuesObject": {"replicaCount": n}}
            each["spec"]["source"] = {
                "repoURL": repository.url,
                "path": f"chart{n % 20}",
                "helm": helm,
            }
        _create_all(cluster, "/apis/argoproj.io/v1alpha1/namespaces/default/applications", items)

        def loop():
            for n in range(300):
                for release in (Release(1, 23), Release(1, 25)):
                    apis = ",".join(Offer.default(release).apis)
                    flags = (
                        f"--kube-version={release}",
                        f"--api-versions={apis}",
                        f"--set=replicaCount={n}",
                    )
                    run(helm_binary(), "template", f"a{n}", folder / f"chart{n % 20}", *flags)

        seconds, _ = _measured(
            folder, "plan", "-t1.25", f"--kubeconfig={cluster.kubeconfig()}", saying="300 charts"
        )
        measure = "`plan` on 300 Applications of 20 charts, s"
        table.beside(measure, _seconds(loop), seconds, 0.6, "a loop of helm")


def _arguments(folder, size):
    files = {f"apps/{n}/job.yaml": item(JOB, f"j{n}") for n in range(200 * size)}
    Repository(folder).write(files)
    return "fix", "-t1.25", *files


def _applications(folder, size):
    repository = _charts(folder, 3 * size)
    for n in range(30 * size):
        source = {"path": f"chart{n // 10}", "helm": {"valuesObject": {"replicaCount": n}}}
        repository.write({f"apps/{n}.yaml": application(f"a{n}", source)})
    return "scan", "-t1.25", "."


def _patches(folder, size):
    operation = json.dumps([{"op": "add", "path": "/spec/suspend", "value": True}])
    names = [f"j{n:04}" for n in range(100 * size)]
    target = {"group": "batch", "version": "v1beta1", "kind": "CronJob"}
    patches = [{"target": target | {"name": name}, "patch": operation} for name in names]
    files = {f"{name}.yaml": item(JOB, name, spec={}) for name in names}
    Repository(folder).write(
        files | {"kustomization.yaml": {"resources": list(files), "patches": patches}}
    )
    return "fix", "-t1.25", "."


async def growth():
    inputs = {
        "`fix` with 2,000 files as arguments": (_arguments, "refused 0"),
        "`scan` of 30 charts and 300 Applications": (_applications, "No API blocks"),
        "`fix` of a kustomization with 1,000 patches": (_patches, "refused 0"),
    }
    for measure, (make, saying) in inputs.items():
        seconds = []
        for size in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                seconds.append(_measured(folder, *make(Path(folder), size), saying=saying)[0])
        table.limited(
            f"{measure}, s (target: ten times a tenth of it)", None, seconds[1], 10 * seconds[0]
        )


def _vendor(server):
    """A chart with six CRDs of 100 kB, as cert-manager's has."""
    fields = {f"field{n}": TEXT | {"description": "words " * 60} for n in range(250)}
    for number, more in (("1.0.0", {}), ("2.0.0", {"more": TEXT})):
        crds = (crd("shop.test", f"Kind{n}", version("v1", **fields, **more)) for n in range(6))
        server.publish(
            "widgets", number, {f"templates/{n}.yaml": own for n, own in enumerate(crds)}
        )


def _releases(url, number, pin, by_flux):
    """Each release has ten files, and every tenth has an object of the vendor's."""
    files = {"sources/vendor.yaml": flux_source("HelmRepository", "vendor", url)}
    for n in range(number):
        chart, own = ("widgets", pin) if n == 0 else (f"chart{n}", "1.0.0")
        objects = {
            f"{k}.yaml": item("v1/ConfigMap", f"c{n}-{k}", data={"a": "b" * 500}) for k in range(7)
        }
        if n % 10 == 5:
            objects["0.yaml"] = item("shop.test/v1/Kind0", f"w{n}", spec={"size": 1})
        if by_flux:
            objects["release.yaml"] = helm_release(f"r{n}", chart, own, values={"a": n})
            files[f"clusters/prod/{n}.yaml"] = flux_build(f"a{n}", f"./apps/{n}")
        else:
            source = {"repoURL": url, "chart": chart, "targetRevision": own}
            files[f"argo/{n}.yaml"] = application(f"a{n}", source, {"path": f"apps/{n}"})
            objects["8.yaml"] = item("v1/ConfigMap", f"c{n}")
        settings = {"resources": list(objects), "labels": [{"pairs": {"app": f"a{n}"}}]}
        files |= {
            f"apps/{n}/{name}": own
            for name, own in (objects | {"kustomization.yaml": settings}).items()
        }
    return files


async def pull_request():
    with serving() as server, tempfile.TemporaryDirectory() as name:
        _vendor(server)

        def by_hand():
            for number in ("1.0.0", "2.0.0"):
                run(
                    helm_binary(),
                    "pull",
                    "widgets",
                    f"--repo={server.url}",
                    f"--version={number}",
                    cwd=name,
                )
                run(helm_binary(), "template", f"widgets-{number}.tgz", cwd=name)

        helm = statistics.median(_seconds(by_hand) for _ in range(3))
        first = 0
        for tool, size in (("Flux", 500), ("Argo CD", 500), ("Flux", 5000)):
            repository = Repository(Path(name, f"{tool}{size}"))
            files = _releases(server.url, size, "1.0.0", tool == "Flux")
            repository.commit(files)
            repository.write({"apps/7/1.yaml": item("v1/ConfigMap", "other")})
            idle, _ = _measured(
                repository.folder, "scan", "--base=main", saying="no release", runs=3
            )
            repository.write(_releases(server.url, 1, "2.0.0", tool == "Flux"))
            seconds, peak = _measured(
                repository.folder, "scan", "--base=main", saying="6 CRDs, and harm no", runs=3
            )
            if size == 5000:
                table.limited(
                    "Ten times that repository of Flux's: one bump, s", None, seconds, 10 * first
                )
                continue
            first = seconds if tool == "Flux" else first
            what = f"`scan --base`, 500 releases of {tool}'s in 5,000 files"
            table.limited(
                f"{what}: one bump, s (helm alone: {helm:.2f})", None, seconds, helm + 1.5
            )
            table.limited("The same: peak MiB", None, peak, 150)
            table.limited("A change that touches no release, s", None, idle, 1)


async def whole_fleet():
    """One apiserver answers as each remote cluster, under a port of its own.

    BASELINE may name the program of another release for the loop.
    """
    with ExitStack() as stack:
        hub = stack.enter_context(Sandbox(routes.RELEASE, audit=False))
        spoke = stack.enter_context(Sandbox("1.29.4", audit=False))
        install(hub, "argoproj.io", "Application", "v1alpha1")
        create(hub, "/api/v1/namespaces", {"metadata": {"name": "argocd"}})
        for cluster in (hub, spoke):
            for n in range(30):
                create(
                    cluster,
                    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
                    crd(f"g{n}.test", "Thing", "v1"),
                )
        config = yaml.safe_load(hub.kubeconfig().read_text())
        measures = []
        for first, last in ((0, 4), (4, 40)):
            for n in range(first, last):
                url = stack.enter_context(forwarded(spoke))
                create(
                    hub,
                    "/api/v1/namespaces/argocd/secrets",
                    cluster_secret(f"c{n}", url, by_token(spoke)),
                )
                own = yaml.safe_load(spoke.kubeconfig().read_text())
                config["clusters"].append(
                    {"name": f"c{n}", "cluster": own["clusters"][0]["cluster"] | {"server": url}}
                )
                config["users"].append(own["users"][0] | {"name": f"c{n}"})
                config["contexts"].append(
                    {"name": f"c{n}", "context": {"cluster": f"c{n}", "user": f"c{n}"}}
                )
                objects = [f"apps/v1/Deployment/d{k}" for k in range(20)]
                old = "flowcontrol.apiserver.k8s.io/v1beta3/FlowSchema/a"
                items = [
                    live_application(
                        f"a{n}-{k}",
                        *objects,
                        *[old] * (k == 0),
                        last_sync=objects,
                        destination={"server": url},
                    )
                    for k in range(75)
                ]
                _create_all(
                    hub, "/apis/argoproj.io/v1alpha1/namespaces/default/applications", items
                )
            (hub.directory / "fleet").write_text(json.dumps(config))
            flags = f"--kubeconfig={hub.directory / 'fleet'}", "-t1.35"
            measures.append(
                _measured(
                    hub.directory, "plan", "--all-clusters", *flags, saying=f"wait on {last} of"
                )
            )
        (small, small_peak), (seconds, peak) = measures

        def loop():
            for n in range(40):
                at_hub = f"--hub-context={config['current-context']}"
                program = os.environ.get("BASELINE", PROXY)
                assert (
                    subprocess.run(
                        [program, "plan", f"--context=c{n}", at_hub, *flags], capture_output=True
                    ).returncode
                    == 3
                )

        table.beside(
            "`plan --all-clusters`, 40 clusters and 3,000 Applications, s",
            _seconds(loop),
            seconds,
            0.25,
            "a loop",
        )
        table.limited("The same: peak MiB", None, peak, 250)
        table.limited("The same, s (target: ten times 4 clusters)", None, seconds, 10 * small)
        table.limited("The same, MiB (target: ten times 4 clusters)", None, peak, 10 * small_peak)


@contextmanager
def forwarded(cluster):
    """Another port for the same apiserver."""
    target = URL(cluster.url)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((target.host, target.port)) as far, suppress(OSError):
                peers = {self.request: far, far: self.request}
                for own in peers:
                    own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while True:
                    for ready in select.select(list(peers), [], [])[0]:
                        if not (data := ready.recv(1 << 16)):
                            return
                        peers[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"https://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
