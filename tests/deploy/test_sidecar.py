import json
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from kube_discovery_proxy import NAME, __version__
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.deploy.installs import CONTROLLER as WORKLOAD
from tests.deploy.installs import DEPLOY, IMAGE, INSTALLS, kustomize, render
from tests.deploy.pod import Pod, token_for
from tests.support import audit
from tests.support.clients import call, cli_json, fetch
from tests.support.manifests import application, apply, config_map, create, install
from tests.support.marks import in_test_all
from tests.support.rig import total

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
            apply(cluster, application("shop", "networking.k8s.io/v1/Ingress/shop", source="Helm"))
        yield {"1.21.2": old, "1.34.3": new}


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

    # Upstream sets it by valueFrom, beside which a value fails a mix of the two kinds of apply.
    assert not [e for e in controller["env"] if "IDLE_CONNECTIONS" in e["name"] and "value" in e]
    assert "ARGOCD_FAKE_IN_CLUSTER" not in str(controller)
    assert "discovery-proxy-state" not in str(controller["volumeMounts"])

    assert render(name, tmp_path, "compatible")[-1]["spec"]["template"] != template


def test_the_four_sidecars_differ_only_where_they_must(tmp_path):
    def normalized(name):
        pod = render(name, tmp_path / name)[-1]["spec"]["template"]["spec"]
        containers = {c["name"]: c for c in pod["initContainers"] + pod["containers"]}
        sidecar = containers["discovery-proxy"]
        sidecar["args"] = set(sidecar["args"])
        if name == "native-sidecar":  # the kubelet stops it last, so it needs no delay
            assert sidecar.pop("restartPolicy") == "Always"
            sidecar["args"].add("--shutdown-delay=10")
        if name == "operator":  # its policy is in variables, not in a file and an annotation
            sidecar["env"] = [e for e in sidecar["env"] if "KUBE_DISCOVERY" not in e["name"]]
        else:
            assert sidecar["env"].pop()["name"] == "KUBE_DISCOVERY_PROXY_REMOTE_CLUSTER"
            sidecar["args"].remove("--config=/etc/kube-discovery-proxy/policy.yaml")
            assert sidecar["volumeMounts"].pop()["name"] == "discovery-proxy-policy"
        controller = containers["argocd-application-controller"]
        controller["env"] = [
            entry for entry in controller["env"] if "value" in entry
        ]  # not its own
        return containers

    first, *others = map(normalized, INSTALLS)
    assert others == [first] * 3


@pytest.mark.parametrize("name", ["sidecar", "native-sidecar"])
def test_the_component_finds_a_controller_that_is_a_deployment_and_fails_without_one(
    name, tmp_path
):
    stateful_set = render(name, tmp_path)[-1]
    (tmp_path / "controller.yaml").write_text(
        f"{WORKLOAD}---{WORKLOAD.replace('StatefulSet', 'Deployment')}"
    )
    (deployment,) = (item for item in kustomize(tmp_path) if item["kind"] == "Deployment")
    assert deployment["spec"]["template"] == stateful_set["spec"]["template"]

    (tmp_path / "controller.yaml").write_text(WORKLOAD.replace("name: argocd-", "name: my-"))
    with pytest.raises(AssertionError, match="argocd-application-controller"):
        kustomize(tmp_path)


@pytest.mark.parametrize("name", INSTALLS)
def test_a_bad_policy_does_not_take_the_controller_down(clusters, tmp_path, name):
    cluster = clusters["1.21.2"]
    pod = Pod(render(name, tmp_path, "compatibel"), tmp_path / "pod", cluster)
    pod.containers["discovery-proxy"]["env"] += [
        {"name": "KUBE_DISCOVERY_PROXY_KEEP_IN_USE", "value": "ture"},
        {"name": "KUBE_DISCOVERY_PROXY_METRICS_PORT", "value": "tcp://10.0.0.1:80"},
    ]
    token = token_for(cluster, "their-own")
    pod.project(token)
    pod.initialize()
    kubeconfig = pod.in_cluster_kubeconfig()
    with pod.start() as sidecar:
        sidecar.wait_for(lambda: pod.probe("startupProbe") and "bad_policy" in sidecar.output())
        assert (
            call(kubeconfig, "GET", "/apis", token=token).body == cluster.request("GET", "/apis")[1]
        )
        exposition = fetch(f"http://127.0.0.1:{pod.ports['7080']}/metrics")
        assert total(exposition, "hiding_less", cause="bad_policy") == 1
        for mistake in ("did you mean compatible?", "'ture' is neither true nor false"):
            assert mistake in sidecar.output()


@pytest.mark.parametrize(("target", "status"), [("", 200), ("1.22", 403)])
def test_in_a_pod_deny_needs_a_target_that_cannot_move(clusters, tmp_path, target, status):
    cluster = clusters["1.21.2"]
    pod = Pod(render("sidecar", tmp_path), tmp_path / "pod", cluster)
    pod.containers["discovery-proxy"]["env"] += [
        {"name": "KUBE_DISCOVERY_PROXY_DENY", "value": "removed"},
        {"name": "KUBE_DISCOVERY_PROXY_TARGET_VERSION", "value": target},
    ]
    token = token_for(cluster, "their-own")
    pod.project(token)
    pod.initialize()
    with pod.start() as sidecar:
        sidecar.wait_for(lambda: pod.probe("startupProbe") and "cluster_read" in sidecar.output())
        path = "/apis/extensions/v1beta1/ingresses"
        assert call(pod.in_cluster_kubeconfig(), "GET", path, token=token).status == status
        assert ("deny_off" in sidecar.output()) == (not target)


@pytest.mark.parametrize("mode", [None, "typo"])
@pytest.mark.parametrize("name", INSTALLS)
@pytest.mark.extended
def test_one_step_opts_in_to_remote_clusters_and_a_bad_policy_keeps_the_route(
    clusters, tmp_path, name, mode
):
    cluster = clusters["1.34.3"]
    objects = render(name, tmp_path, mode, remote=True)
    assert {item["kind"] for item in objects} <= {"ConfigMap", "StatefulSet"}
    pod = Pod(objects, tmp_path / "pod", cluster)
    assert pod.env("discovery-proxy")["KUBE_DISCOVERY_PROXY_REMOTE_CLUSTER"] == "*"
    assert len(pod.containers["argocd-application-controller"]["args"]) == 1
    pod.project(token_for(cluster, "their-own"))
    pod.initialize()
    kubeconfig = Path(pod.env("argocd-application-controller")["KUBECONFIG"])
    written = kubeconfig.read_text()
    with pod.start() as sidecar:
        sidecar.wait_for(lambda: pod.probe("startupProbe"))
        for flags in ([], ["--context=argocd-settings"]):
            cluster.kubectl(*flags, "get", "secrets", "-n=argocd", kubeconfig=kubeconfig)
        assert "no_remote_cluster" in sidecar.output()  # so it has looked for some
    assert kubeconfig.read_text() == written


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
    [
        *((name, "1.34.3") for name in INSTALLS),
        *(in_test_all(name, "1.21.2") for name in ("sidecar", "helm", "operator")),
    ],
)
def test_the_rendered_pod_is_accepted_and_does_its_job(clusters, tmp_path, name, release):
    cluster = clusters[release]
    objects = render(name, tmp_path)
    template = objects[-1]["spec"]["template"]
    template["metadata"]["name"] = "controller-0"
    for manifest in [*objects, {"apiVersion": "v1", "kind": "Pod", **template}]:
        assert not apply(cluster, manifest, "--dry-run=server", "--namespace=argocd").stderr

    pod = Pod(objects, tmp_path / "pod", cluster)
    token = token_for(cluster, "their-own")
    pod.project(token)
    pod.initialize()
    kubeconfig = pod.in_cluster_kubeconfig()
    assert {file.name for file in pod.route.iterdir()} == {
        "ca.crt",
        "kubeconfig",
        "namespace",
        "token",
    }
    assert token not in (pod.route / "kubeconfig").read_text()
    assert "namespace" not in (pod.route / "kubeconfig").read_text()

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


@pytest.mark.extended
def test_the_controller_outlives_a_killed_sidecar_and_a_rotated_token(clusters, tmp_path):
    cluster = clusters["1.21.2"]
    pod = Pod(render("sidecar", tmp_path), tmp_path / "pod", cluster)
    first = token_for(cluster, "their-own", secret="first")
    pod.project(first)
    pod.initialize()
    kubeconfig = pod.in_cluster_kubeconfig()

    def own_reads():
        events = cluster.audit(CONTROLLER)
        return len([e for e in events if "kube-discovery-proxy" in e.get("userAgent", "")])

    with pod.start() as killed:
        killed.wait_for(lambda: pod.probe("startupProbe"))
        with cluster.garbage_collector(kubeconfig) as collector, ExitStack() as stack:
            killed.kill()
            sidecar = stack.enter_context(pod.start())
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


@pytest.mark.parametrize("name", ["sidecar", "native-sidecar"])
def test_a_users_own_json_patches_change_what_they_changed_before(name, tmp_path):
    render(name, tmp_path, remote=True)
    workload = yaml.safe_load(WORKLOAD)
    pod = workload["spec"]["template"]["spec"]
    pod["containers"][0]["volumeMounts"] = [{"name": "own", "mountPath": "/own"}]
    pod["containers"].insert(0, {"name": "own"})
    pod |= {"initContainers": [{"name": "own"}], "volumes": [{"name": "own"}]}
    (tmp_path / "controller.yaml").write_text(json.dumps(workload))
    places = "containers/0", "containers/1", "containers/1/env/0", "containers/1/volumeMounts/0"
    steps = [
        {"op": "add", "path": f"/spec/template/spec/{place}/mark", "value": place}
        for place in (*places, "initContainers/0", "volumes/0")
    ]
    settings = yaml.safe_load((tmp_path / "kustomization.yaml").read_text())
    settings["patches"] = [{"target": {"kind": "StatefulSet"}, "patch": json.dumps(steps)}]

    def marked(components):
        (tmp_path / "kustomization.yaml").write_text(
            json.dumps(settings | {"components": components})
        )
        stack = kustomize(tmp_path)
        found = {}
        while stack:
            value = stack.pop()
            if isinstance(value, dict):
                found |= {value["mark"]: value["name"]} if "mark" in value else {}
                stack += value.values()
            elif isinstance(value, list):
                stack += value
        return found

    assert marked(settings["components"]) == marked([])
    assert len(marked([])) == len(steps)


@pytest.mark.extended
def test_a_pod_of_0_3_0_that_gets_only_the_new_image_still_runs(clusters, tmp_path):
    cluster = clusters["1.34.3"]
    pod = Pod(render("sidecar", tmp_path), tmp_path / "pod", cluster)
    for name in ("discovery-proxy-init", "discovery-proxy"):
        args = pod.containers[name]["args"]
        args[4] = "--write-kubeconfig=/var/run/kube-discovery-proxy/kubeconfig"
    pod.project(token_for(cluster, "their-own"))
    pod.initialize()
    assert [file.name for file in pod.route.iterdir()] == ["kubeconfig"]
    with pod.start() as sidecar:
        sidecar.wait_for(lambda: pod.probe("startupProbe"))
        for flags in ([], ["--context=argocd-settings"]):
            cluster.kubectl(*flags, "get", "namespaces", kubeconfig=pod.route / "kubeconfig")
    assert yaml.safe_load((pod.route / "kubeconfig").read_text())["current-context"] == NAME
