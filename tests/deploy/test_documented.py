"""The commands of docs/deployment.md, pasted into a shell."""

import json
import os
import re
import sys

import pytest
import yaml

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from kube_discovery_proxy.sandbox.process import Process, free_port
from tests.deploy.installs import CONTROLLER, DEPLOY, IMAGE
from tests.support.clients import PROXY, ROOT, answers, chart, documented, helm_binary, run
from tests.support.manifests import CRDS, apply, crd, create, custom

pytestmark = pytest.mark.extended

OWN = {
    "env": [{"name": "HTTPS_PROXY", "value": "http://own:3128"}, {"name": "N", "value": "1e3"}],
    "volumes": [{"name": "own", "emptyDir": {}}],
}
VALUES = """
apiVersion: v1
kind: ConfigMap
metadata: {name: rendered}
data:
  version: {{ .Chart.Version | quote }}
  controller: {{ tpl (toYaml .Values.controller) . | quote }}
"""


@pytest.fixture(scope="module")
def cluster():
    with Sandbox("1.34.3") as cluster:
        for name in ("argocd", "openshift-gitops"):
            create(cluster, "/api/v1/namespaces", {"metadata": {"name": name}})
        yield cluster


@pytest.fixture
def paste(cluster, tmp_path):
    (tmp_path / "deploy").symlink_to(DEPLOY)
    programs = PROXY, binaries.kubernetes("kubectl", cluster.release), helm_binary()
    env = {"PATH": os.pathsep.join([*(str(each.parent) for each in programs), os.environ["PATH"]])}
    env |= {"KUBECONFIG": str(cluster.kubeconfig()), "IMAGE": IMAGE, "HOME": str(tmp_path)}
    env |= {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    return lambda text, **options: run("sh", "-c", text, env=env, cwd=tmp_path, **options)


def removing(commands):
    return commands.replace('--image "$IMAGE"', "--remove")


def merged(document, *flags, **options):
    result = run(sys.executable, DEPLOY / "merge.py", *flags, input=json.dumps(document), **options)
    return json.loads(result.stdout) if result.stdout else result.stderr


def test_helm_stays_on_its_version_and_keeps_every_value(cluster, paste, tmp_path):
    def rendered():
        found = cluster.kubectl("get", "-n=argocd", "configmap/rendered", "-ojson").stdout
        data = json.loads(found)["data"]
        return data["version"], yaml.safe_load(data["controller"])

    source = chart(tmp_path / "c", VALUES, name="argo-cd")
    served = tmp_path / "s"
    port = free_port()
    for version in ("7.0.0", "10.1.1"):
        run(helm_binary(), "package", source, f"--version={version}", "-d", served)
    run(helm_binary(), "repo", "index", served)
    (tmp_path / "own.json").write_text(json.dumps({"controller": OWN}))
    commands = documented("deployment.md", "helm upgrade")
    server = [sys.executable, "-m", "http.server", port, "--bind=127.0.0.1", "-d", served]
    with Process(server, tmp_path / "log") as process:
        process.wait_for(lambda: answers(f"http://127.0.0.1:{port}"))
        paste(f"helm repo add argo http://127.0.0.1:{port}")
        assert "on stdin" in paste(commands, code=1).stderr  # there is no such release
        flags = "--version=7.0.0 -f own.json --set 'controller.extraArgs={--own}'"
        paste(f"helm install argocd argo/argo-cd -n argocd {flags}")
        before = rendered()

        paste(commands)
        assert (tmp_path / "with-sidecar.json").stat().st_mode & 0o777 == 0o600
        version, controller = rendered()
        assert (version, controller["extraArgs"]) == ("7.0.0", ["--own"])
        assert all(controller[key][: len(own)] == own for key, own in OWN.items())
        assert [each["image"] for each in controller["extraContainers"]] == [IMAGE]
        paste(commands)
        assert rendered() == (version, controller)

        paste(removing(commands))
    assert rendered() == ("7.0.0", before[1] | {"podAnnotations": {}})


def test_values_in_git_stay_as_they_are_beside_the_sidecars(tmp_path):
    blocks = re.findall(r"```yaml\n(helm:.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
    settings = yaml.safe_load(blocks[0])["helm"]
    (tmp_path / "values.yaml").write_text("controller: {extraArgs: [--own]} # mine")
    (tmp_path / "sidecar.yaml").symlink_to(DEPLOY / "helm/values.yaml")
    (image,) = settings["parameters"]
    flags = [f"--values={name}" for name in settings["valueFiles"]]
    flags.append(f"--set={image['name']}={image['value']}")
    output = run(helm_binary(), "template", chart(tmp_path / "c", VALUES), *flags, cwd=tmp_path)
    controller = yaml.safe_load(yaml.safe_load(output.stdout)["data"]["controller"])
    assert controller["extraArgs"] == ["--own"]
    assert [each["image"] for each in controller["extraContainers"]] == [image["value"]]


def test_an_old_operator_changes_nothing_and_a_new_one_keeps_every_entry(cluster, paste):
    def define(*fields):
        lists = {"type": "array", "items": {"x-kubernetes-preserve-unknown-fields": True}}
        schema = {"type": "object", "properties": dict.fromkeys(fields, lists)}
        for name in ("controller", "spec"):
            schema = {"type": "object", "properties": {name: schema}}
        version = {"name": "v1beta1", "schema": {"openAPIV3Schema": schema}}
        apply(cluster, crd("argoproj.io", "ArgoCD", version))
        cluster.kubectl("wait", "--for=condition=Established", "crd/argocds.argoproj.io")

    def controller():
        found = cluster.kubectl(
            "get", "argocd", "openshift-gitops", "-n=openshift-gitops", "-ojson"
        )
        return json.loads(found.stdout)["spec"]["controller"]

    define("env", "volumes", "sidecarContainers")
    resource = custom("argoproj.io/v1beta1/ArgoCD", "openshift-gitops", spec={"controller": OWN})
    apply(cluster, resource, "-n=openshift-gitops")
    commands = documented("deployment.md", "kubectl replace")
    assert "unknown field" in paste(commands, code=1).stderr
    assert controller() == OWN

    cluster.kubectl("delete", "--raw", f"{CRDS}/argocds.argoproj.io")
    cluster.kubectl("wait", "--for=delete", "crd/argocds.argoproj.io")
    define("env", "volumes", "sidecarContainers", "volumeMounts", "initContainers")
    apply(cluster, resource, "-n=openshift-gitops")
    paste(commands)
    assert all(controller()[key][: len(own)] == own for key, own in OWN.items())
    assert [each["image"] for each in controller()["sidecarContainers"]] == [IMAGE]
    paste(removing(commands))
    assert controller() == OWN


def test_the_sidecar_of_0_3_0_is_replaced_and_what_was_set_on_it_stays():
    path = "/var/run/kube-discovery-proxy"
    mount = {"name": "discovery-proxy-kubeconfig", "mountPath": path}
    own = {"env": [{"name": "KUBE_DISCOVERY_PROXY_MODE", "value": "strict"}], "resources": {"a": 1}}
    sidecar = {"name": "discovery-proxy", "image": "old", "volumeMounts": [mount]} | own
    sidecar["args"] = ["serve", f"--write-kubeconfig={path}/kubeconfig", "--no-http2"]
    old = {
        "env": [
            {"name": "ARGOCD_FAKE_IN_CLUSTER", "value": "true"},
            {"name": "KUBECONFIG", "value": f"{path}/kubeconfig"},
        ],
        "extraCommandArgs": ["--own", "--context=argocd-settings"],
        "volumeMounts": [mount],
        "volumes": [{"name": mount["name"], "emptyDir": {}}],
        "sidecarContainers": [sidecar],
    }
    new, fresh = (
        merged({"kind": "ArgoCD", "spec": {"controller": each}}, "--image=new")["spec"][
            "controller"
        ]
        for each in (old, {})
    )
    fresh["sidecarContainers"][0] |= own
    fresh["sidecarContainers"][0]["args"].append("--no-http2")
    assert new == fresh | {"extraCommandArgs": ["--own"]}

    policy = {"kube-discovery-proxy/policy": "mode: strict"}
    values = merged({"controller": {"podAnnotations": policy}}, "--image=new")
    assert values["controller"]["podAnnotations"] == policy


def test_a_route_of_the_users_own_is_not_overwritten():
    own = {"controller": {"env": [{"name": "KUBERNETES_SERVICE_HOST", "value": "lb"}]}}
    assert "KUBERNETES_SERVICE_HOST" in merged(own, "--image=new", code=1)


def test_the_check_finds_a_quota_that_would_refuse_the_pod(cluster, paste):
    hard = {"limits.memory": "10Gi"}
    quotas = "/api/v1/namespaces/argocd/resourcequotas"
    create(cluster, quotas, {"metadata": {"name": "limits"}, "spec": {"hard": hard}})
    status = {"hard": hard, "used": {"limits.memory": "0"}}
    cluster.request("PATCH", f"{quotas}/limits/status", {"status": status})
    refused = paste(documented("deployment.md", "check.yaml"), code=1)
    assert "must specify limits" in refused.stderr

    check = yaml.safe_load((DEPLOY / "check.yaml").read_text())["spec"]["containers"][0]
    sidecar = yaml.safe_load((ROOT / "deploy/kustomize/common/sidecar.yaml").read_text())["sidecar"]
    assert all(check[key] == sidecar[key] for key in ("resources", "securityContext"))


def test_the_controllers_own_proxy_is_shown(cluster, paste):
    workload = yaml.safe_load(CONTROLLER)
    workload["spec"]["template"]["spec"]["containers"][0]["env"] = OWN["env"]
    apply(cluster, workload, "-n=argocd")
    assert (
        "HTTPS_PROXY=http://own:3128" in paste(documented("remote-clusters.md", "set env")).stdout
    )
