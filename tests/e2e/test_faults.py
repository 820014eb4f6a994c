"""A real apiserver that dies, and a real APIService that does not answer."""

import pytest

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.process import Process
from tests.support import audit
from tests.support.clients import answers, call, metric
from tests.support.manifests import apply, config_map, install
from tests.support.served import AGGREGATED

pytestmark = pytest.mark.extended

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


@pytest.mark.parametrize("protocol", ["--http2", "--no-http2"])
def test_the_apiserver_is_killed_and_comes_back(cluster, serve, protocol):
    proxy = serve(cluster, protocol)
    apply(cluster, config_map("kept"))
    assert call(proxy.kubeconfig, "GET", "/apis", {"Accept": AGGREGATED}).status == 200

    with cluster.garbage_collector(proxy.kubeconfig) as collector:
        collector.wait_for(lambda: metric(proxy, "open_watches") > 40)
        cluster.stop()
        collector.wait_for(lambda: metric(proxy, "requests_total", verb="watch", code="429"))
        late = serve(cluster, protocol)
        for running in (proxy, late):
            assert answers(f"{running.metrics_url}/livez")
            for method, target, code in [
                ("GET", "/apis", 503),
                ("GET", "/apis/apps/v1", 503),
                ("GET", CONFIG_MAPS, 503),
                ("DELETE", f"{CONFIG_MAPS}/kept", 503),
                ("GET", f"{CONFIG_MAPS}?watch=1", 429),
            ]:
                reply = call(running.kubeconfig, method, target, {"Accept": AGGREGATED})
                assert (reply.json()["code"], reply.headers["Retry-After"]) == (code, "1")

        cluster.start()
        collector.wait_for(lambda: metric(proxy, "open_watches") > 40)
    late.wait_for(lambda: answers(f"{late.metrics_url}/readyz"))
    for running in (proxy, late):
        cluster.kubectl("get", "configmap/kept", kubeconfig=running.kubeconfig)
    assert audit.apis(cluster.audit("proxied"), "delete") == set()


def test_a_broken_api_service_leaves_the_rest_of_discovery(cluster, serve):
    install(cluster, "ex.io", "Widget", "v1", "v1beta1")
    spec = {
        "group": "ex.io",
        "version": "v1alpha1",
        "groupPriorityMinimum": 1,
        "versionPriority": 1,
    }
    spec |= {"service": {"namespace": "default", "name": "gone"}, "insecureSkipTLSVerify": True}
    service = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "spec": spec}
    apply(cluster, service | {"metadata": {"name": "v1alpha1.ex.io"}})
    cluster.apiserver.wait_for(lambda: cluster.request("GET", "/apis/ex.io/v1alpha1")[0] == 503)

    config = serve(cluster).kubeconfig
    versions = call(config, "GET", "/apis/ex.io").json()["versions"]
    assert [entry["version"] for entry in versions] == ["v1", "v1alpha1"]
    cluster.apiserver.wait_for(
        lambda: b"Stale" in call(config, "GET", "/apis", {"Accept": AGGREGATED}).body
    )
    cluster.kubectl("get", "widgets", kubeconfig=config)


def test_a_bad_token_harms_no_other_callers_watch(cluster, serve, tmp_path):
    """The apiserver answers a 401 with GOAWAY, on the connection that the watch shares."""
    proxy = serve(cluster, "--auth=passthrough")
    apply(cluster, config_map("watched"))
    watch = [binaries.kubernetes("kubectl", cluster.release), f"--kubeconfig={proxy.kubeconfig}"]
    watch += [f"--token={cluster.tokens['admin']}", f"--cache-dir={tmp_path}", "-v=6"]
    with Process(
        [*watch, "get", "configmap/watched", "-w", "-ojsonpath=<{.data.key}>"], tmp_path / "log"
    ) as watcher:
        watcher.wait_for(lambda: metric(proxy, "open_watches"))
        for value in range(2, 6):
            assert call(proxy.kubeconfig, "GET", CONFIG_MAPS, token="bad").status == 401
            apply(cluster, config_map("watched", str(value)))
            watcher.wait_for(lambda v=value: f"<{v}>" in watcher.output())
    assert metric(proxy, "requests_total", verb="watch") == 1
