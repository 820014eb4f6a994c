"""Argo CD in its real in-cluster configuration: stock, and in the pod that deploy/ renders."""

import json
from contextlib import contextmanager

import pytest

from kube_discovery_proxy.gitops.destination import LOCAL_SERVER
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.deploy.installs import kustomize_binary, render
from tests.deploy.pod import CONTROLLER, Pod, token_for
from tests.support import audit
from tests.support.argo import CORE, Calls, installed
from tests.support.fleet import SECRETS, by_token, cluster_secret, config_of
from tests.support.manifests import apply, config_map, create, custom
from tests.support.manifests import install as install_crd

POD_USER, NARROW = (f"system:serviceaccount:argocd:{name}" for name in ("pod", "narrow"))
VERSION_LABEL = "argocd.argoproj.io/kubernetes-version"


@pytest.fixture(scope="module")
def hub():
    kustomize_binary()  # nothing can be fetched from inside
    with installed("1.21.2") as argo:
        cluster = argo.sandbox
        for name in ("pod", "narrow"):
            create(cluster, f"{CORE}/serviceaccounts", {"metadata": {"name": name}})
        rules = [
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
            {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]},
        ]
        apply(cluster, custom("rbac.authorization.k8s.io/v1/ClusterRole", "narrow", rules=rules))
        for role, user in (("cluster-admin", POD_USER), ("narrow", NARROW)):
            cluster.kubectl(
                "create", "clusterrolebinding", user, f"--clusterrole={role}", f"--user={user}"
            )
        for kind in ("Vault", "Note"):
            install_crd(cluster, "kept.test", kind, "v1")
        yield argo


@pytest.fixture
def argo(hub):
    yield hub
    hub.clear()


@contextmanager
def running(argo, directory, install):
    """The controller, with no sidecar if `install` is stock."""
    cluster = argo.sandbox
    is_stock = install == "stock"
    objects = render("sidecar" if is_stock else install, directory / install, remote=True)
    pod = Pod(objects, directory / install / "pod", cluster)
    pod.project(token_for(cluster, "pod"))
    if is_stock:
        env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(cluster.port)}
        with argo.controller(None, env, pod.service_account):
            yield
        return
    pod.initialize()
    env = {name: value for name, value in pod.env(CONTROLLER).items() if name != "HOME"}
    with pod.start() as sidecar:
        sidecar.wait_for(lambda: pod.probe("startupProbe"))
        with argo.controller(None, env, pod.route):
            yield
    assert '"level": "error"' not in sidecar.output()


def removed(calls):
    return audit.removed_in(calls.events(), "1.22")


@pytest.mark.extended
def test_a_local_secrets_token_holds(argo, tmp_path):
    cluster = argo.sandbox
    results = {}
    token = token_for(cluster, "narrow")
    create(cluster, SECRETS, cluster_secret("local", LOCAL_SERVER, {"bearerToken": token}))
    argo.push({"role/role.json": custom("rbac.authorization.k8s.io/v1/ClusterRole", "wide")})
    for install in ("stock", "operator"):
        create(cluster, "/api/v1/namespaces", {"metadata": {"name": install}})
        argo.push({f"{install}/{name}.json": config_map(name) for name in ("kept", "pruned")})
        argo.add(install, "role", namespace=install)
        narrow = Calls(cluster, NARROW)
        pod = Calls(cluster, POD_USER)
        with running(argo, tmp_path, install):
            argo.sync(install)
            argo.push({f"{install}/pruned.json": None})
            argo.sync(install)
            argo.until(
                lambda: f'User \\"{NARROW}\\" cannot create' in json.dumps(argo.status("role"))
            )
        argo.forget(install, "role")
        writes = "create", "update", "patch", "delete"
        results[install] = set(narrow.objects(*writes)), pod.objects(*writes), narrow.deleted()
        assert bool(removed(narrow) | removed(pod)) is (install == "stock")
    assert results["operator"] == results["stock"]
    assert results["stock"] == ({"configmaps/kept", "configmaps/pruned"}, [], ["configmaps/pruned"])


@pytest.mark.parametrize(
    ("key", "sidecar"), [("resource.exclusions", "native-sidecar"), ("resource.inclusions", "helm")]
)
def test_rules_hold_for_the_apiservers_address_and_not_for_the_proxys(argo, tmp_path, key, sidecar):
    cluster = argo.sandbox
    results = {}
    local = [f"https://{{kubernetes.default.svc,127.0.0.?:{cluster.port}}}"]
    # Every port of five digits on loopback but the apiserver's, and so the proxy's.
    port = str(cluster.port)
    others = [f"https://127.0.0.1:{port[:n]}[!{port[n]}]*" for n in range(len(port))]
    rules = [{"kinds": ["Vault"], "clusters": local}, {"kinds": ["Note"], "clusters": others}]
    if key == "resource.inclusions":
        rules = [{"kinds": ["Note"], "clusters": local}, {"kinds": ["Vault"], "clusters": others}]
    argo.settings({key: json.dumps(rules)})
    stored = cluster.request("GET", f"{CORE}/configmaps/argocd-cm")

    for install in ("stock", sidecar):
        name = f"{install}-{key[9:]}"
        create(cluster, "/api/v1/namespaces", {"metadata": {"name": name}})
        vault = custom("kept.test/v1/Vault", "data")
        tracking = {"argocd.argoproj.io/tracking-id": f"{name}:kept.test/Vault:{name}/data"}
        apply(
            cluster, vault | {"metadata": {"name": "data", "annotations": tracking}}, f"-n={name}"
        )
        argo.push({f"{name}/{n}.json": custom("kept.test/v1/Note", n) for n in ("kept", "pruned")})
        argo.push({f"{name}/vault.json": vault})
        argo.add(name, namespace=name)
        calls = Calls(cluster, POD_USER)
        with running(argo, tmp_path, install):
            argo.sync(name)
            argo.push({f"{name}/pruned.json": None})
            argo.sync(name)
        argo.forget(name)
        swept = {api for api in audit.apis(calls.events(), "list") if "kept.test" in api}
        results[install] = calls.deleted(), swept
    assert results[sidecar] == results["stock"] == (["notes/pruned"], {"kept.test/v1/notes"})
    assert cluster.request("GET", f"{CORE}/configmaps/argocd-cm") == stored


@pytest.mark.extended
def test_a_remote_cluster_is_covered_and_its_secret_gets_its_label(argo, tmp_path):
    hub = argo.sandbox
    results = {}
    with Sandbox("1.21.2") as spoke:
        for install in ("stock", "sidecar"):
            secret = cluster_secret("spoke", spoke.url, by_token(spoke))
            secret["metadata"]["labels"]["argocd.argoproj.io/auto-label-cluster-info"] = "true"
            create(hub, SECRETS, secret)
            argo.push({f"{install}/map.json": config_map(install)})
            argo.add(install, destination={"name": "spoke"})
            calls = Calls(spoke)
            with running(argo, tmp_path, install):
                argo.sync(install)
                argo.until(
                    lambda: VERSION_LABEL.encode() in hub.request("GET", f"{SECRETS}/spoke")[1]
                )
            stored = json.loads(hub.request("GET", f"{SECRETS}/spoke")[1])
            results[install] = stored["metadata"]["labels"], stored["data"]
            assert config_of(stored)["bearerToken"] == spoke.tokens["proxied"]
            assert bool(removed(calls)) is (install == "stock")
            argo.clear()
    assert results["sidecar"] == results["stock"]
