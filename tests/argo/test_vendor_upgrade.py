"""A vendor's upgrade under real Argo CD, by the steps that `plan` prints."""

import json

import pytest

from tests.support.argo import Calls, chart_files
from tests.support.clients import SHIPPED, cli_json, with_helm
from tests.support.manifests import CRDS, apply, config_map, crd, custom, gated, install
from tests.support.planning import found_by
from tests.support.vendor import TEXT, Follower, release, version

pytestmark = pytest.mark.extended


def uid(cluster, name):
    return cluster.kubectl("get", name, "-ojsonpath={.metadata.uid}").stdout


def test_a_vendor_that_never_stores_the_new_version_beside_the_old(argo, serve, tmp_path):
    """As Strimzi: a release in between, a field that moves, and a storage version to move."""
    cluster = argo.sandbox
    kind = ("queue.test", "Broker")
    beta = version("v1beta2", old=TEXT, new=TEXT)
    stable = version("v1", ["new"], new=TEXT)
    first = release(tmp_path / "1", (*kind, version("v1beta2", old=TEXT)))
    between = release(tmp_path / "2", (*kind, beta, stable))
    goal = release(tmp_path / "3", (*kind, stable))

    def by_hand(table):
        if "spec.old is not in the schema" in " ".join(table.split()):
            text = (argo.repository / "shop/a.json").read_text()
            argo.push({"shop/a.json": text.replace('"old"', '"new"')})
            argo.sync("shop")

    follower = Follower(argo, by_hand)
    calls = Calls(cluster)
    with argo.controller(serve(cluster, SHIPPED).kubeconfig):
        item = custom("queue.test/v1beta2/Broker", "a", spec={"size": 1, "old": "x"})
        follower.start(first, {"shop/a.json": item})
        before = uid(cluster, "brokers/a")
        owner = {"apiVersion": item["apiVersion"], "kind": "Broker", "name": "a", "uid": before}
        apply(cluster, config_map("owned", ownerReferences=[owner]))
        assert follower.upgrade(goal, between) == [1, 5, 2, 4, 5]
    assert (uid(cluster, "brokers.v1.queue.test/a"), calls.deleted()) == (before, [])
    changed = custom("queue.test/v1/Broker", "a", spec={"size": 2})
    apply(cluster, changed, "--server-side", "--force-conflicts", "--validate=false")
    assert cluster.kubectl("get", "brokers.v1.queue.test/a", "-ojsonpath={.spec.new}").stdout == "x"
    with cluster.garbage_collector(cluster.kubeconfig()):
        cluster.kubectl(
            "delete", "brokers.v1.queue.test/a", "--cascade=foreground", "--timeout=60s"
        )
    assert "NotFound" in cluster.kubectl("get", "configmap/owned", check=False).stderr


def test_argo_cd_does_to_three_charts_what_the_plan_said(argo, tmp_path):
    cluster = argo.sandbox
    old = "chart.test/v1beta1"
    install(cluster, "chart.test", "Thing", "v1", "v1beta1")
    either = f'{{{{ ternary "{old}" "chart.test/v1" (.Capabilities.APIVersions.Has "{old}") }}}}'
    charts = {
        "needs": json.dumps(custom(f"{old}/Thing", "needs")),
        "either": f"apiVersion: {either}\nkind: Thing\nmetadata: {{name: either}}",
        "only": gated(old, config_map("only-while")),
    }
    for name, template in charts.items():
        argo.push(chart_files(name, template, json.dumps(config_map(name))))
    argo.add(*charts)
    with argo.controller(cluster.kubeconfig("proxied")):
        argo.sync(*charts)
    before = uid(cluster, "things/either")
    calls = Calls(cluster)

    new = crd("chart.test", "Thing", "v1", {"name": "v1beta1", "served": False})
    flags = f"--kubeconfig={cluster.kubeconfig()}", f"--crds={release(tmp_path / 'new', new)}"
    result = cli_json("plan", *flags, "--charts", env=with_helm(), code=3)
    found = [*found_by(result, "charts"), *found_by(result, "applications")]
    assert {(f["status"], p["application"], p["object"]) for f in found for p in f["places"]} == {
        ("removed", "Application argocd/needs", "needs"),
        ("removed", "Application argocd/needs", "default/needs"),
        ("pruned", "Application argocd/only", "only-while"),
    }

    cluster.request("PATCH", f"{CRDS}/things.chart.test", {"spec": new["spec"]})
    cluster.apiserver.wait_for(lambda: cluster.request("GET", f"/apis/{old}")[0] == 404)
    with argo.controller(cluster.kubeconfig("proxied")):
        argo.push({"needs/templates/more.json": config_map("more")})
        argo.sync("either", "only")
        argo.compare("needs")
        argo.until(lambda: "could not find" in json.dumps(argo.status("needs")))
        assert not argo.is_synced("needs")
    assert (uid(cluster, "things/either"), calls.deleted()) == (before, ["configmaps/only-while"])
