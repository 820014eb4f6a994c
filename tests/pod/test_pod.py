"""`make test-pod`: the image, as the shipped sidecar, in a real pod on a real kubelet."""

import json
import os
import random
import shutil
import tempfile
from pathlib import Path

import pytest

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.process import Process, free_port
from kube_discovery_proxy.sandbox.proxy import ProxyProcess
from tests.deploy.installs import DEPLOY, IMAGE, render
from tests.pod import images, node
from tests.support.clients import answers, documented, fetch, run, shell
from tests.support.manifests import apply, config_map, create
from tests.support.rig import total

POD = "argocd-application-controller-0"
NEEDED = (
    "containerd runc containernetworking-plugins buildah busybox-static tini debootstrap iproute2"
)

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def real():
    programs = ("containerd", "runc", "buildah", "busybox", "tini", "debootstrap", "ip")
    assert os.geteuid() == 0, "make test-pod needs root"
    assert all(map(shutil.which, programs)), f"apt-get install {NEEDED}"
    with tempfile.TemporaryDirectory() as built, tempfile.TemporaryDirectory() as work:
        archives = images.build(Path(built, "images"), node.RELEASE)
        binaries.program("kustomize", "kustomize==5.8.1")  # the node's network leads nowhere
        with node.started(Path(work), archives) as (cluster, on_node):
            cluster.kubectl("create", "namespace", "argocd")
            cluster.kubectl("create", "serviceaccount", "their-own", "-n=argocd")
            binding = "--clusterrole=cluster-admin", "--serviceaccount=argocd:their-own"
            cluster.kubectl("create", "clusterrolebinding", "controller", *binding)
            yield cluster, on_node


@pytest.fixture
def install(real, tmp_path):
    cluster, _ = real

    def install(name, **options):
        """A function that sums a metric of the sidecar's."""
        *others, workload = render(name, tmp_path, **options)
        pod = workload["spec"]["template"]["spec"]
        pod |= {"nodeName": node.NODE}
        next(c for c in pod["containers"] if c["image"] == "argocd")["image"] = images.CONTROLLER
        for item in (*others, workload):
            apply(cluster, item)
        cluster.kubectl("rollout", "status", "-n=argocd", "statefulset", "--timeout=110s")
        url = f"http://{status(cluster)['podIP']}:7080/metrics"
        return lambda name, **labels: answers(url) and total(fetch(url), name, **labels)

    yield install
    print(cluster.kubectl("logs", "-n=argocd", POD, "--all-containers", "--tail=20", check=False))
    cluster.kubectl("delete", "-n=argocd", "statefulset", "--all")
    cluster.kubectl("delete", "-n=argocd", "pod", POD)


def status(cluster):
    return json.loads(cluster.kubectl("get", "-n=argocd", "pod", POD, "-ojson").stdout)["status"]


def collects_garbage(cluster, name):
    path = "/api/v1/namespaces/argocd/configmaps"
    gone = {"apiVersion": "v1", "kind": "ConfigMap"}
    create(cluster, path, config_map(name, ownerReferences=[gone | {"name": "gone", "uid": name}]))
    return cluster.apiserver.wait_for(lambda: cluster.request("GET", f"{path}/{name}")[0] == 404)


@pytest.mark.parametrize("name", ["native-sidecar", "sidecar"])
def test_the_controller_works_through_the_sidecar_and_outlives_its_death(real, install, name):
    cluster, on_node = real
    metric = install(name, remote=True)
    cluster.apiserver.wait_for(lambda: metric("open_watches") > 40)
    assert metric("hidden_resources", verdict="hidden") > 0

    def sidecar():
        containers = (
            c for key, each in status(cluster).items() if "ontainerStatuses" in key for c in each
        )
        return next(container for container in containers if container["name"] == "discovery-proxy")

    on_node(
        "ctr",
        "-n",
        "k8s.io",
        "tasks",
        "kill",
        "-s",
        "SIGKILL",
        sidecar()["containerID"].split("/")[-1],
    )
    cluster.apiserver.wait_for(
        lambda: sidecar()["restartCount"] == 1 and metric("open_watches") > 40
    )
    assert collects_garbage(cluster, name)


def test_the_documented_check_report_and_way_back(real, install, tmp_path):
    cluster, _ = real
    cluster.kubectl("create", "serviceaccount", "default", "-n=argocd", check=False)
    check = documented("deployment.md", "check.yaml").replace("$IMAGE", IMAGE)
    (tmp_path / "deploy").mkdir()
    placed = f"spec:\n  nodeName: {node.NODE}\n"  # there is no scheduler
    text = (DEPLOY / "check.yaml").read_text().replace("spec:\n", placed)
    (tmp_path / "deploy/check.yaml").write_text(text)
    shell(check, cluster, cwd=tmp_path)

    metric = install("native-sidecar")
    cluster.apiserver.wait_for(lambda: metric("open_watches") > 40)
    assert not answers(f"http://{status(cluster)['podIP']}:7080/report")
    kubectl = binaries.kubernetes("kubectl", node.RELEASE), f"--kubeconfig={cluster.kubeconfig()}"
    forward = [*kubectl, "port-forward", "-n=argocd", POD, f"{(port := free_port())}:7080"]
    with Process(forward, tmp_path / "forward") as process:
        process.wait_for(lambda: "Forwarding" in process.output())
        assert json.loads(fetch(f"http://127.0.0.1:{port}/report"))["requests"] > 40

    cluster.kubectl("set", "image", "-n=argocd", "statefulset", "--all", "discovery-proxy=absent")
    cluster.apiserver.wait_for(
        lambda: "absent" in cluster.kubectl("get", "pods", "-A", "-ojson").stdout
    )
    for commands in ("rollout undo", "delete pod -n argocd argocd-"):
        shell(documented("deployment.md", commands), cluster)
    cluster.kubectl("rollout", "status", "-n=argocd", "statefulset", "--timeout=110s")
    assert collects_garbage(cluster, "back")


def test_a_typo_in_the_policy_leaves_the_controller_working(real, install):
    cluster, _ = real
    assert install("native-sidecar", mode="compatibel")("hiding_less", cause="bad_policy") == 1
    assert (
        "did you mean compatible?"
        in cluster.kubectl("logs", "-n=argocd", POD, "-c=discovery-proxy").stdout
    )
    assert collects_garbage(cluster, "typo")


@pytest.mark.parametrize(
    ("websockets", "verb"), [("true", "GET"), ("false", "POST")], ids=["WebSocket", "SPDY"]
)
def test_exec_cp_logs_and_port_forward_through_serve(real, tmp_path, websockets, verb):
    cluster, _ = real
    name = f"web-{verb.lower()}"
    content = random.Random(0).randbytes(5 << 20)
    script = "echo hello > /index.html; httpd -p 80; echo first; until test -e /go; do sleep 1; done; echo second; sleep 600"  # noqa: E501
    placed = json.dumps({"spec": {"nodeName": node.NODE}})
    cluster.kubectl(
        "run", name, f"--image={images.PAUSE}", f"--overrides={placed}", "--", "sh", "-c", script
    )
    cluster.kubectl("wait", f"pod/{name}", "--for=condition=Ready", "--timeout=110s")
    env = dict.fromkeys(
        ("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "KUBECTL_PORT_FORWARD_WEBSOCKETS"), websockets
    )

    with ProxyProcess(tmp_path / "proxy", f"--kubeconfig={cluster.kubeconfig()}") as proxy:
        kubectl = binaries.kubernetes("kubectl", node.RELEASE), f"--kubeconfig={proxy.kubeconfig}"
        echoed = run(
            *kubectl,
            "-v=6",
            "exec",
            "-i",
            name,
            "--",
            "sh",
            "-c",
            "cat; exit 7",
            input="in",
            env=env,
            code=7,
        )
        assert echoed.stdout == "in"
        assert any(
            f'verb="{verb}"' in line and "101 Switching" in line
            for line in echoed.stderr.splitlines()
        )

        (tmp_path / "up").write_bytes(content)
        run(*kubectl, "cp", tmp_path / "up", f"{name}:/file", env=env)
        run(*kubectl, "cp", f"{name}:/file", tmp_path / "down", env=env)
        assert (tmp_path / "down").read_bytes() == content

        with Process([*kubectl, "logs", "-f", name], tmp_path / "logs") as logs:
            logs.wait_for(lambda: "first" in logs.output())
            run(*kubectl, "exec", name, "--", "touch", "/go", env=env)
            logs.wait_for(lambda: "second" in logs.output())

        port = free_port()
        with Process(
            [*kubectl, "port-forward", name, f"{port}:80"], tmp_path / "forward", env
        ) as forward:
            forward.wait_for(lambda: "Forwarding" in forward.output())
            assert fetch(f"http://127.0.0.1:{port}/") == "hello\n"
