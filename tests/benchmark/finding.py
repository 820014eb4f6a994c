"""The commands that find and repair, on large inputs."""

import base64
import gzip
import json
import random
import tempfile
from pathlib import Path

import yaml

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.benchmark import discovery, routes, table
from tests.benchmark.routes import RELEASE
from tests.support.clients import PROXY, chart, connection, with_helm
from tests.support.manifests import (
    CRDS,
    NEW_INGRESS,
    OLD_INGRESS,
    backdate,
    config_map,
    crd,
    create,
    custom,
    install,
)
from tests.support.vendor import TEXT, release, version
from tests.support.webhook import widget


async def scan():
    """One file in a hundred has a finding."""
    filler = yaml.safe_dump(config_map("a") | {"data": {f"key{n}": "value" for n in range(400)}})
    results = []
    fixes = []
    for number in (2000, 20_000):
        with tempfile.TemporaryDirectory() as folder:
            for n in range(number):
                path = Path(folder, str(n // 100), f"{n}.yaml")
                path.parent.mkdir(exist_ok=True)
                path.write_text(f"{filler}---{NEW_INGRESS if n % 100 else OLD_INGRESS}")
            results.append(routes.measured([PROXY, "scan", "-t1.32", folder], Path(folder, "log")))
            fix = [PROXY, "fix", "-t1.32", "--write", folder]
            fixes.append(routes.measured(fix, Path(folder, "log")))
    (_, seconds, peak), (code, tenfold, peak_tenfold) = results
    assert code == 3
    table.limited(
        "`scan` of 20,000 files of 6 kB, s (target: ten times that of 2,000)",
        None,
        tenfold,
        10 * seconds,
    )
    table.limited("The same: peak MiB (target: as for 2,000, +10%)", None, peak_tenfold, 1.1 * peak)
    (_, _, peak), (code, seconds, peak_tenfold) = fixes
    assert code == 0
    table.limited(
        "`fix --write` of those files, s (target: twice `scan`)", None, seconds, 2 * tenfold
    )
    table.limited("The same: peak MiB (target: as for 2,000, +10%)", None, peak_tenfold, 1.1 * peak)


async def audit_log():
    """The worst case for memory: every request is a different one, and is flagged."""
    reference = {
        "apiGroup": "batch",
        "apiVersion": "v1beta1",
        "resource": "cronjobs",
        "name": "job-%d",
    }
    event = {"auditID": "%036d", "stage": "ResponseComplete", "verb": "get", "objectRef": reference}
    event |= {"requestReceivedTimestamp": "2026-01-01T00:00:00.000000Z", "requestURI": "/" * 700}
    line = json.dumps(event) + "\n"
    with (
        tempfile.TemporaryDirectory() as folder,
        (path := Path(folder, "audit.log")).open("w") as file,
    ):
        file.writelines(line % (n, n) for n in range(10**9 // len(line % (0, 0))))
        file.flush()
        code, seconds, peak = routes.measured(
            [PROXY, "report", "-t1.25", "--audit-log", path], Path(folder, "log")
        )
    assert code == 3
    table.limited(f"1 GB of audit log in {seconds:.0f} s: peak MiB", None, peak, 150)


async def releases():
    """Each has 100 objects, one of them in a removed version, and 50 kB of chart."""
    manifest = "---".join([OLD_INGRESS, *[NEW_INGRESS] * 99])
    record = {"manifest": manifest, "chart": random.Random(0).randbytes(25_000).hex()}
    stored = base64.b64encode(gzip.compress(json.dumps(record).encode())).decode()
    with Sandbox(RELEASE, audit=False) as cluster:
        for n in range(2000):
            labels = {"owner": "helm", "name": f"r{n}", "version": "1", "status": "deployed"}
            item = {
                "metadata": {"name": f"r{n}", "labels": labels},
                "stringData": {"release": stored},
            }
            create(cluster, "/api/v1/namespaces/default/secrets", item)
        command = [PROXY, "plan", f"--kubeconfig={cluster.kubeconfig()}"]
        code, seconds, peak = routes.measured(command, cluster.directory / "plan.log")
    assert code == 3
    table.limited(f"2,000 Helm releases: `plan` in {seconds:.0f} s, peak MiB", None, peak, 150)


def _one_line(folder, size):
    event = {"verb": "get", "requestReceivedTimestamp": "2026-01-01T00:00:00Z", "level": "x" * 400}
    (folder / "log").write_text(json.dumps([event] * 3 * size))
    return "report", "--audit-log", folder / "log"


def _one_template(folder, size):
    return "scan", chart(folder, *[OLD_INGRESS] * (size * 3 // 10))


def _merge_keys(folder, size):
    bases = "- {name: a}\n" * size
    users = "- {<<: *list}\n" * size
    (folder / "a.yaml").write_text(f"{OLD_INGRESS}a: &list\n{bases}b:\n{users}")
    return "scan", folder


async def awkward_inputs():
    """Shapes on which a reader could go over its input again and again."""
    shapes = {
        "An audit log on one line, 14 MB": _one_line,
        "One template with 3,000 findings": _one_template,
        "10,000 merge keys": _merge_keys,
    }
    for what, write in shapes.items():
        seconds = []
        for size in (1000, 10_000):
            with tempfile.TemporaryDirectory() as folder:
                command = [PROXY, *write(Path(folder), size), "-t1.22", "--fail-on=never"]
                code, took, _ = routes.measured(command, Path(folder, "out"), with_helm())
            assert code == 0
            seconds.append(took)
        table.limited(
            f"{what}: time, as a multiple of a tenth's", None, seconds[1] / seconds[0], 15
        )


async def migrate():
    """Each in its turn moves all objects to the version that the other has left."""
    name = "widgets.ex.io"
    path = "/apis/ex.io/v1beta1/namespaces/default/widgets"
    with Sandbox(RELEASE, audit=False) as cluster:
        install(cluster, "ex.io", "Widget", "v1beta1", "v1")
        config = cluster.kubeconfig()
        log = cluster.directory / "log"
        with connection(config) as (link, token):
            for n in range(20_000):
                body = json.dumps(widget(f"w{n}", group="ex.io", text="x" * 1000))
                link.request("POST", path, body, token | {"Content-Type": "application/json"})
                link.getresponse().read()
        kubectl = f"{binaries.kubernetes('kubectl', RELEASE)} --kubeconfig={config}"
        commands = {
            ("v1", "v1beta1"): [
                PROXY,
                "migrate",
                "crds",
                name,
                "--write",
                f"--kubeconfig={config}",
            ],
            ("v1beta1", "v1"): [
                "sh",
                "-ec",
                f"{kubectl} get {name} -A -ojson | {kubectl} replace -f -",
            ],
        }
        results = []
        for versions, command in commands.items():
            change = {"spec": crd("ex.io", "Widget", *versions)["spec"]}
            cluster.request("PATCH", f"{CRDS}/{name}", change)
            backdate(cluster, name)
            await discovery.settle(cluster)
            results.append(routes.measured(command, log))
    (code, seconds, peak), (their_code, theirs, _) = results
    assert code == their_code == 0
    what = "`migrate crds` of 20,000 objects, s (target: `kubectl get` into `kubectl replace`)"
    table.limited(what, None, seconds, theirs)
    table.limited("The same: peak MiB", None, peak, 100)


async def new_crds():
    """Each CRD has 200 fields, and each object sets 20 of them. Its new release drops v1beta1."""
    fields = {
        f"field{n}": TEXT | {"pattern": "^[a-z]+$", "description": "x" * 500} for n in range(200)
    }
    stable = version("v1", **fields)
    beta = version("v1beta1", **fields)
    spec = dict.fromkeys(list(fields)[:20], "x" * 40)
    with Sandbox(RELEASE, audit=False) as cluster:
        config = cluster.kubeconfig()
        folder = cluster.directory / "new"
        with connection(config) as (link, token):
            groups = [f"g{n}.ex.io" for n in range(100)]
            for group in groups:
                install(cluster, group, "Widget", beta, stable)
                release(folder, (group, "Widget", stable))
            for group in groups:
                path = f"/apis/{group}/v1beta1/namespaces/default/widgets"
                for n in range(200):
                    body = json.dumps(widget(f"w{n}", group=group, **spec))
                    link.request("POST", path, body, token | {"Content-Type": "application/json"})
                    link.getresponse().read()
        command = [PROXY, "plan", f"--kubeconfig={config}", f"--crds={folder}"]
        code, seconds, peak = routes.measured(command, cluster.directory / "log")
    assert code == 3
    table.limited("`plan --crds` with 100 CRDs and 20,000 objects, s", None, seconds, 60)
    table.limited("The same: peak MiB", None, peak, 150)


def _many_objects(folder, size):
    (folder / "a.yaml").write_text(
        "---".join(OLD_INGRESS.replace("shop", f"s{n}") for n in range(size * 3))
    )


def _many_patches(folder, size):
    for n in range(size):
        (folder / f"app{n}").mkdir()
        (folder / f"app{n}/a.yaml").write_text(json.dumps(custom("batch/v1beta1/CronJob", f"a{n}")))
        target = {"group": "batch", "version": "v1beta1", "kind": "CronJob", "name": f"a{n}"}
        patch = {
            "target": target,
            "patch": '[{"op": "add", "path": "/spec/suspend", "value": true}]',
        }
        spec = {"path": f"./app{n}", "patches": [patch]}
        item = custom("kustomize.toolkit.fluxcd.io/v1/Kustomization", f"a{n}", spec=spec)
        (folder / f"ks{n}.yaml").write_text(yaml.safe_dump(item))


async def fix_growth():
    shapes = {"3,000 objects in a file": _many_objects, "1,000 patched applications": _many_patches}
    for what, write in shapes.items():
        seconds = []
        for size in (100, 1000):
            with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as log:
                write(Path(folder), size)
                code, took, _ = routes.measured([PROXY, "fix", "-t1.25", folder], Path(log.name))
            assert code == 3
            seconds.append(took)
        what = f"`fix` of {what} in {seconds[1]:.1f} s, as a multiple of a tenth's"
        table.limited(what, None, seconds[1] / seconds[0], 12)

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.yaml").write_text(f"{OLD_INGRESS}a: [{'1,' * 4_000_000}]")
        capped = ["sh", "-c", 'ulimit -v 600000 && exec "$@"', "sh", PROXY, "fix", "-t1.25", folder]
        _, took, _ = routes.measured(capped, Path(folder, "log"))
        assert "split it" in " ".join(Path(folder, "log").read_text().split())
    table.limited("Refusing a list of four million values under 600 MB, s", None, took, 2)
