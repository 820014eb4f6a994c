"""kubectl and helm through the proxy, on an old, a middle and a new release."""

import json
import re

import pytest

from kube_discovery_proxy.apis.names import api_version
from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from kube_discovery_proxy.sandbox.process import Process
from tests.support.clients import call, chart, connection, helm
from tests.support.manifests import apply, config_map, install
from tests.support.marks import in_test_all
from tests.support.served import AGGREGATED, offered

ANY_AGGREGATED = {"Accept": f"{AGGREGATED},{AGGREGATED.replace('v2', 'v2beta1')},application/json"}


@pytest.fixture(
    scope="module",
    params=[in_test_all("1.21.2"), in_test_all("1.29.4"), "1.34.3"],
)
def cluster(request):
    with Sandbox(request.param) as sandbox:
        install(sandbox, "ex.io", "Widget", "v1", "v1beta1")
        install(sandbox, "ex.io", "Gadget", "v1alpha2")
        yield sandbox


def legacy_offer(config):
    groups = call(config, "GET", "/apis").json()["groups"]
    versions = [("", version) for version in call(config, "GET", "/api").json()["versions"]]
    for group in groups:
        alone = call(config, "GET", f"/apis/{group['name']}").json()
        assert all(alone[key] == group[key] for key in ("versions", "preferredVersion"))
        versions += [(group["name"], entry["version"]) for entry in group["versions"]]
    offer = {}
    for name in (api_version(*version) for version in versions):
        entries = call(config, "GET", f"/{'apis' if '/' in name else 'api'}/{name}").json()[
            "resources"
        ]
        assert entries
        offer |= {
            f"{name}/{e['name']}": "watch" in e["verbs"] for e in entries if "/" not in e["name"]
        }
    return offer


def test_kubectl(cluster, serve, tmp_path):
    config = serve(cluster).kubeconfig

    def kubectl(*args, **options):
        return cluster.kubectl(*args, kubeconfig=config, **options)

    assert re.search(r"deployments +deploy +apps/v1", kubectl("api-resources").stdout)
    assert "replicas" in kubectl("explain", "deployment.spec").stdout
    assert "created" in apply(cluster, config_map("a"), kubeconfig=config).stdout

    watch = [binaries.kubernetes("kubectl", cluster.release), f"--kubeconfig={config}", "get"]
    watch += [f"--cache-dir={tmp_path}", "configmap/a", "-w", "-ojsonpath=<{.data.key}>"]
    with Process(watch, tmp_path / "watch.log") as watcher:
        watcher.wait_for(lambda: "<1>" in watcher.output())
        diff = kubectl("diff", "-f", "-", stdin=json.dumps(config_map("a", "2")), check=False)
        assert (diff.returncode, '+  key: "2"' in diff.stdout) == (1, True)
        apply(
            cluster, config_map("a", "2"), "--server-side", "--force-conflicts", kubeconfig=config
        )
        watcher.wait_for(lambda: "<2>" in watcher.output())

    assert kubectl("get", "configmap/a", "-ojsonpath={.data.key}").stdout == "2"
    kubectl("delete", "configmap/a")
    assert "NotFound" in cluster.kubectl("get", "configmap/a", check=False).stderr


def test_helm(cluster, serve, tmp_path):
    config = serve(cluster).kubeconfig
    for verb, value in (("install", "1"), ("upgrade", "2")):
        helm(config, verb, "shop", chart(tmp_path / "chart", json.dumps(config_map("b", value))))
        assert cluster.kubectl("get", "configmap/b", "-ojsonpath={.data.key}").stdout == value
    helm(config, "uninstall", "shop")
    assert "NotFound" in cluster.kubectl("get", "configmap/b", check=False).stderr


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--mode=preferred", ["v1/widgets", "v1alpha2/gadgets"]),
        ("--mode=strict", ["v1/widgets"]),
        ("--mode=compatible", ["v1/widgets", "v1alpha2/gadgets", "v1beta1/widgets"]),
        ("--exclude=ex.io/v1,v1/Endpoints,batch", ["v1alpha2/gadgets", "v1beta1/widgets"]),
    ],
)
def test_both_forms_of_discovery_agree_on_the_policy(cluster, serve, flag, expected):
    config = serve(cluster, flag).kubeconfig
    legacy = legacy_offer(config)
    assert sorted(api[6:] for api in legacy if api.startswith("ex.io/")) == expected
    assert ("v1/endpoints" in legacy) is flag.startswith("--mode")
    if cluster.release != "1.21.2":  # which has only the legacy form
        core, rest = (call(config, "GET", p, ANY_AGGREGATED).json() for p in ("/api", "/apis"))
        assert offered(core) | offered(rest) == legacy


def test_a_new_crd_is_in_the_very_next_answer(cluster, serve):
    config = serve(cluster).kubeconfig
    for number, headers in enumerate([{}, ANY_AGGREGATED]):
        group = f"new{number}.io"
        assert group.encode() not in call(config, "GET", "/apis", headers).body
        install(cluster, group, "Thing", "v1", "v1beta1")
        cluster.apiserver.wait_for(
            lambda g=group, h=headers: (
                g.encode() in call(cluster.kubeconfig(), "GET", "/apis", h).body
            )
        )
        assert group.encode() in call(config, "GET", "/apis", headers).body


@pytest.mark.parametrize("path", ["/apis", "/api/v1", "/api/v1/secrets"])
def test_a_caller_without_the_token_gets_401(cluster, serve, path):
    config = serve(cluster).kubeconfig
    assert [call(config, "GET", path, token=t).status for t in ("", cluster.tokens["admin"])] == [
        401
    ] * 2


def test_a_websocket_watch_is_tunnelled(cluster, serve):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Origin": "https://localhost"}
    upgrade |= {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA=="}
    with connection(serve(cluster).kubeconfig) as (link, headers):
        link.request(
            "GET", "/api/v1/namespaces?watch=1&resourceVersion=0", headers=headers | upgrade
        )
        received = b""
        while b'"ADDED"' not in received:
            received += link.sock.recv(1 << 16) or pytest.fail(str(received))
    assert received.startswith(b"HTTP/1.1 101")
