import json
from pathlib import Path

import pytest
import yaml

from kube_discovery_proxy import __version__
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.deploy.installs import DEPLOY, IMAGE, INSTALLS, render
from tests.deploy.pod import Pod
from tests.support import audit
from tests.support.clients import call, cli_json
from tests.support.manifests import application, apply, config_map, create, install

CONFIG_MAPS = "/api/v1/namespaces/argocd/configmaps"
ACCOUNTS = "/api/v1/namespaces/argocd/serviceaccounts"
CONTROLLER = "system:serviceaccount:argocd:their-own"
NEXT = {"1.21.2": "1.22", "1.34.3": "1.35"}


@pytest.fixture(scope="module")
def clusters():
    with Sandbox("1.21.2") as old, Sandbox("1.34.3") as new:
        for cluster in (old, new):
            labels = {"pod-security.kubernetes.io/enforce": "restricted"}
            create(
                cluster, "/api/v1/namespaces", {"metadata": {"name": "argocd", "labels": labels}}
            )
            for name in ("their-own", "roleless"):
                create(cluster, ACCOUNTS, {"metadata": {"name": name}})
            binding = ("controller", "--clusterrole=cluster-admin", f"--user={CONTROLLER}")
            cluster.kubectl("create", "clusterrolebinding", *binding)
            install(cluster, "argoproj.io", "Application", "v1alpha1")
            apply(cluster, application("shop", "extensions/v1beta1/Ingress/shop"))
        yield {"1.21.2": old, "1.34.3": new}


def token_for(cluster, account, secret=None):
    """A real token. Bound to a Secret, it dies with that."""
    spec = {"audiences": []}
    if secret:
        create(cluster, "/api/v1/namespaces/argocd/secrets", {"metadata": {"name": secret}})
        spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Secret", "name": secret}
    return create(cluster, f"{ACCOUNTS}/{account}/token", {"spec": spec})["status"]["token"]


def collects_garbage(cluster, collector, name):
    gone = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": name}
    create(cluster, CONFIG_MAPS, config_map(name, ownerReferences=[gone]))
    return collector.wait_for(lambda: cluster.request("GET", f"{CONFIG_MAPS}/{name}")[0] == 404)


@pytest.mark.parametrize("name", INSTALLS)
def test_what_every_install_must_hold(name, tmp_path):
    objects = render(name, tmp_path)
    assert {item["kind"] for item in objects} <= {"ConfigMap", "StatefulSet"}
    assert "kube-system" not in str(objects)
    template = objects[-1]["spec"]["template"]
    pod = template["spec"]
    assert pod["serviceAccountName"] == "their-own"

    containers = {c["name"]: c for c in pod["initContainers"] + pod["containers"]}
    controller = containers.pop("argocd-application-controller")
    assert list(containers) == ["discovery-proxy-init", "discovery-proxy"]
    for container in containers.values():
        assert container["image"] == IMAGE
        assert set(container["resources"]["requests"]) == {"cpu", "memory"}
        assert container["securityContext"]["readOnlyRootFilesystem"]
    native = containers["discovery-proxy"].get("restartPolicy") == "Always"
    assert native == (name == "native-sidecar")
    assert native != ("--shutdown-delay=10" in containers["discovery-proxy"]["args"])

    assert {"name": "ARGOCD_K8S_CLIENT_MAX_IDLE_CONNECTIONS", "value": "20000"} in controller["env"]
    assert {"name": "ARGOCD_FAKE_IN_CLUSTER", "value": "true"} in controller["env"]
    assert [mount["name"] for mount in controller["volumeMounts"]] == ["discovery-proxy-kubeconfig"]
    assert render(name, tmp_path, "compatible")[-1]["spec"]["template"] != template


def test_the_operators_removal_undoes_its_patch_and_images_have_this_version():
    patch, removal = (
        yaml.safe_load((DEPLOY / "operator" / name).read_text())["spec"]["controller"]
        for name in ("patch.yaml", "remove.yaml")
    )
    assert removal == dict.fromkeys(patch)
    for name in ("operator/patch.yaml", "helm/values.yaml"):
        assert (DEPLOY / name).read_text().count(f"kube-discovery-proxy:{__version__}") == 1


@pytest.mark.parametrize(
    ("name", "release"),
    [(n, r) for n in INSTALLS for r in NEXT if (n, r) != ("native-sidecar", "1.21.2")],
)
def test_the_rendered_pod_is_accepted_and_does_its_job(clusters, tmp_path, name, release):
    cluster, objects = clusters[release], render(name, tmp_path)
    template = objects[-1]["spec"]["template"]
    template["metadata"]["name"] = "controller-0"
    for manifest in [*objects, {"apiVersion": "v1", "kind": "Pod", **template}]:
        assert not apply(cluster, manifest, "--dry-run=server", "--namespace=argocd").stderr

    pod = Pod(objects, tmp_path / "pod", cluster)
    pod.project(token := token_for(cluster, "their-own"))
    pod.initialize()
    kubeconfig = Path(pod.env("argocd-application-controller")["KUBECONFIG"])
    assert [file.name for file in kubeconfig.parent.iterdir()] == ["kubeconfig"]
    assert token not in kubeconfig.read_text()
    assert "namespace" not in kubeconfig.read_text()

    with pod.start() as sidecar:
        sidecar.wait_for(lambda: pod.probe("startupProbe") and "version_kept" in sidecar.output())
        calls = audit.sweep(cluster, kubeconfig, CONTROLLER)
        assert len(audit.apis(calls, "watch")) > 40
        assert audit.removed_in(calls, NEXT[release]) == set()

        roleless = token_for(cluster, "roleless")
        for path, caller, code in [
            ("/apis", "", 403),
            ("/apis", "forged", 401),
            (CONFIG_MAPS, "", 403),
            (CONFIG_MAPS, roleless, 403),
        ]:
            assert call(kubeconfig, "GET", path, token=caller).status == code
        call(kubeconfig, "GET", "/apis/extensions/v1beta1/ingresses", token=token)
        report = cli_json("report", f"--url=127.0.0.1:{pod.ports['7080']}", code=3)
        assert report["apis"][0]["callers"][0]["user"] == CONTROLLER
        assert token not in sidecar.output()


def test_the_controller_outlives_a_killed_sidecar_and_a_rotated_token(clusters, tmp_path):
    cluster = clusters["1.21.2"]
    pod = Pod(render("sidecar", tmp_path), tmp_path / "pod", cluster)
    pod.project(first := token_for(cluster, "their-own", secret="first"))
    pod.initialize()
    kubeconfig = Path(pod.env("argocd-application-controller")["KUBECONFIG"])

    def own_reads():
        events = cluster.audit(CONTROLLER)
        return len([e for e in events if "kube-discovery-proxy" in e.get("userAgent", "")])

    with pod.start() as sidecar, cluster.garbage_collector(kubeconfig) as collector:
        sidecar.kill()
        with pod.start() as sidecar:
            assert collects_garbage(cluster, collector, "after-restart")

            pod.project(token_for(cluster, "their-own"))
            cluster.request("DELETE", "/api/v1/namespaces/argocd/secrets/first")
            sidecar.wait_for(lambda: call(kubeconfig, "GET", "/api", token=first).status == 401)
            before = own_reads()
            assert collects_garbage(cluster, collector, "after-rotation")
            sidecar.wait_for(lambda: own_reads() > before)

            sidecar.popen.terminate()
            assert sidecar.popen.wait(120) == 0
            events = map(json.loads, sidecar.output().splitlines())
            assert [event for event in events if event["level"] == "error"] == []
