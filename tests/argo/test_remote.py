"""Argo CD on a hub, with remote clusters that it reaches through their Secrets."""

import pytest

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.support import audit
from tests.support.argo import RECORDER, Calls, chart_files, installed, offered_to_charts
from tests.support.clients import SHIPPED, cli, metric, report_of
from tests.support.fleet import SECRETS, by_token, cluster_secret
from tests.support.forwarding import Wire
from tests.support.manifests import apply, config_map, create, install
from tests.support.marks import in_test_all

COVERED = SHIPPED, "--remote-cluster=*"
ROUTE = {"context": "argocd-settings"}


@pytest.fixture(scope="module")
def hub():
    with installed("1.34.3", "1.21.2") as argo:
        yield argo


@pytest.fixture
def argo(hub):
    yield hub
    hub.clear()


@pytest.mark.parametrize("release", ["1.21.2", in_test_all("1.34.3")])
def test_a_remote_cluster_is_filtered_and_its_charts_lose_nothing(argo, serve, release):
    hub = argo.sandbox
    with Sandbox(release) as spoke, spoke.garbage_collector(spoke.kubeconfig()):
        install(spoke, "mesh.test", "Route", "v1", "v1beta1")
        create(hub, SECRETS, cluster_secret("spoke", spoke.url, by_token(spoke, "direct")))
        argo.push(chart_files("recorder", RECORDER))
        argo.push({f"plain/{name}.json": config_map(name) for name in ("healed", "pruned")})
        argo.add("recorder", destination={"name": "spoke"})
        argo.add("plain", destination={"server": spoke.url})
        with argo.controller(hub.kubeconfig("direct")):
            direct = offered_to_charts(argo, cluster=spoke)
            argo.sync("plain")

        stored = cluster_secret("spoke", spoke.url, by_token(spoke))
        apply(hub, stored)
        calls = Calls(spoke)
        proxy = serve(hub, *COVERED, "--exclude=mesh.test")
        with argo.controller(proxy.kubeconfig, **ROUTE):
            assert offered_to_charts(argo, cluster=spoke) == direct
            argo.push({"plain/pruned.json": None})
            argo.sync("plain")
            spoke.request("DELETE", "/api/v1/namespaces/default/configmaps/healed")
            argo.until(lambda: calls.objects("create") == ["configmaps/healed"])
        assert calls.deleted() == ["configmaps/pruned"]
        assert "mesh.test/v1/routes" not in audit.apis(calls.events())
        assert not audit.removed_in(calls.events(), "1.22")
        assert report_of(proxy)["remote_clusters"][0]["requests"] > 50
        assert hub.request("GET", f"{SECRETS}/spoke")[1].count(stored["data"]["config"].encode())


@pytest.mark.extended
def test_a_hub_that_is_down_at_the_start_lets_nothing_past_the_proxy(argo, serve, tmp_path):
    hub = argo.sandbox
    with Sandbox("1.21.2") as spoke, Wire(hub, tmp_path) as wire:
        create(hub, SECRETS, cluster_secret("spoke", spoke.url, by_token(spoke)))
        argo.push({"plain/map.json": config_map("late")})
        argo.add("plain", destination={"name": "spoke"})
        wire.refusing = True
        proxy = serve(hub, *COVERED, kubeconfig=wire.kubeconfig)
        with argo.controller(proxy.kubeconfig, **ROUTE):
            get = "get", "--raw", SECRETS, "--context=argocd-settings", "--request-timeout=22s"
            assert hub.kubectl(*get, kubeconfig=proxy.kubeconfig, check=False).returncode
            cli("report", "--url", proxy.metrics_url, "--require-complete", code=4)
            wire.refusing = False
            argo.sync("plain")
            cli("report", "--url", proxy.metrics_url, "--require-complete")
        assert not audit.removed_calls(spoke, "1.22")


@pytest.mark.parametrize("protocol", ["--http2", "--no-http2"])
@pytest.mark.extended
def test_after_the_hub_goes_silent_a_rotated_secret_works(argo, serve, tmp_path, protocol):
    """The bound of a minute is the benchmark's to measure."""
    hub = argo.sandbox
    with Wire(hub, tmp_path) as wire:
        apply(hub, cluster_secret("spoke", hub.url, by_token(hub, "nobody")))
        proxy = serve(hub, *COVERED, protocol, kubeconfig=wire.kubeconfig)
        proxy.wait_for(lambda: proxy.events("keep_in_use_scanned"))
        proxy.wait_for(lambda: report_of(proxy)["remote_clusters"])
        wire.silence()
        apply(hub, cluster_secret("spoke", hub.url, by_token(hub)))
        apply(hub, cluster_secret("added", f"{hub.url}?team=b", by_token(hub)))
        proxy.wait_for(lambda: len(report_of(proxy)["remote_clusters"]) == 2)
        argo.push({"plain/map.json": config_map("rotated")})
        argo.add("plain", destination={"name": "spoke"})
        with argo.controller(proxy.kubeconfig, **ROUTE):
            argo.sync("plain")


def test_a_shard_that_does_not_hold_the_cluster_gives_no_all_clear(argo, serve):
    hub = argo.sandbox
    argo.push({"plain/map.json": config_map("sharded")})
    argo.add("plain")
    for shard, code in ((0, 0), (1, 4)):
        proxy = serve(hub)
        env = {"ARGOCD_CONTROLLER_REPLICAS": "2", "ARGOCD_CONTROLLER_SHARD": str(shard)}
        with argo.controller(proxy.kubeconfig, env):
            argo.until(lambda p=proxy: metric(p, "open_watches") >= 4)
            if shard == 0:
                argo.sync("plain")
            table = cli("report", "--url", proxy.metrics_url, code=code).stdout
    assert "another shard" in table
