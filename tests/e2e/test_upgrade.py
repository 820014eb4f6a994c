"""The product's promise: a sweeping controller stops calling what the next release removes."""

import json

import pytest

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from kube_discovery_proxy.sandbox.proxy import ProxyProcess
from tests.support import audit
from tests.support.clients import ARGO_CD, call, cli, cli_json, metric
from tests.support.manifests import (
    NEW_INGRESS,
    OLD_INGRESS,
    application,
    apply,
    config_map,
    create,
    install,
)
from tests.support.planning import excluded_by, found_by

pytestmark = pytest.mark.extended

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


@pytest.fixture(scope="module")
def old():
    with Sandbox("1.21.2") as sandbox:
        yield sandbox


def test_directly_the_garbage_collector_calls_what_the_next_release_removes(old):
    calls = audit.sweep(old, old.kubeconfig("direct"), "direct")
    assert audit.removed_in(calls, "1.22") == {"extensions/v1beta1/ingresses"}


def test_through_the_proxy_it_calls_none_of_that_and_still_works(old, serve):
    def an_orphan_is_deleted(collector):
        uid = create(old, CONFIG_MAPS, config_map("owner"))["metadata"]["uid"]
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}
        create(old, CONFIG_MAPS, config_map("orphan", ownerReferences=[owner]))
        old.request("DELETE", f"{CONFIG_MAPS}/owner")
        collector.wait_for(lambda: old.request("GET", f"{CONFIG_MAPS}/orphan")[0] == 404)

    calls = audit.sweep(old, serve(old).kubeconfig, "proxied", an_orphan_is_deleted)
    assert audit.removed_in(calls, "1.22") == set()
    assert audit.apis(calls, "delete") == {"v1/configmaps"}
    assert audit.apis(calls, "watch") >= {
        "networking.k8s.io/v1/ingresses",
        "policy/v1beta1/podsecuritypolicies",
        "storage.k8s.io/v1beta1/csistoragecapacities",
    }


def test_compatible_stops_the_sweep_while_an_old_manifest_still_applies(old, serve):
    proxy = serve(old, "--mode=compatible")
    calls = audit.sweep(old, proxy.kubeconfig, "proxied")
    assert "networking.k8s.io/v1/ingresses" in audit.apis(calls, "watch")
    assert not [api for api in audit.apis(calls) if api.startswith("extensions/")]

    assert "created" in apply(old, OLD_INGRESS, kubeconfig=proxy.kubeconfig).stdout
    (event,) = proxy.wait_for(
        lambda: [e for e in proxy.events("flagged_request") if e["verb"] == "create"]
    )
    assert (event["status"], event["group"], event["code"]) == ("removed", "extensions", 201)
    assert event["audit_id"] in [entry["auditID"] for entry in old.audit("proxied")]


def test_by_default_an_old_manifest_no_longer_applies(old, serve):
    result = apply(old, OLD_INGRESS, kubeconfig=serve(old).kubeconfig, check=False)
    assert 'no matches for kind "Ingress"' in result.stderr


def test_a_denied_call_leaves_no_trace_in_the_audit_log(old, serve):
    proxy = serve(old, "--deny=removed")
    path = "/apis/apiextensions.k8s.io/{}/customresourcedefinitions"
    denied, allowed = (call(proxy.kubeconfig, "GET", path.format(v)) for v in ("v1beta1", "v1"))
    assert (denied.status, allowed.status) == (403, 200)
    for named in ("kube-discovery-proxy", "deny: removed", "io/v1/CustomResourceDefinition"):
        assert named in denied.json()["message"]

    def targets():
        return [event["requestURI"] for event in old.audit("proxied")]

    proxy.wait_for(lambda: path.format("v1") in targets())
    assert path.format("v1beta1") not in targets()
    (row,) = cli_json("report", "--url", proxy.metrics_url, code=3)["apis"]
    assert (row["forwarded"], row["denied"]) == (0, 1)


def test_the_hard_coded_call_of_an_old_argo_cd_ends_with_the_advised_rule(old, serve):
    def remedies(*flags):
        proxy = serve(old, *flags)
        path = "/apis/apiextensions.k8s.io/v1beta1"
        before = len(audit.removed_calls(old, "1.22"))
        call(proxy.kubeconfig, "GET", f"{path}/customresourcedefinitions/a", ARGO_CD)
        proxy.wait_for(lambda: len(audit.removed_calls(old, "1.22")) == before + (not flags))
        return cli_json("report", "--url", proxy.metrics_url, code=3)["apis"][0]["remedy"]

    assert "set `deny: removed`" in remedies()
    assert remedies("--deny=removed") == ""


def test_rehearsing_a_later_release_leaves_no_deprecated_call_at_all(old, serve):
    proxy = serve(old, "--deny=removed", "-t", "1.25")
    calls = audit.sweep(old, proxy.kubeconfig, "proxied")
    assert len(audit.apis(calls, "watch")) > 40
    assert audit.deprecated(calls) == set()
    assert metric(proxy, "flagged_requests_total", action="denied") == 0


def test_plan_names_the_sweep_that_only_a_rule_stops_and_other_callers(old):
    old.request("GET", "/apis/batch/v1beta1/cronjobs")
    before = len(old.audit("direct"))
    command = ("plan", "--kubeconfig", old.kubeconfig("direct"), "-t", "1.25")
    plan = cli_json(*command, "--exclude=typo.io", code=3)
    (sweep,) = found_by(plan, "sweeps")
    rules = excluded_by(sweep["advice"])
    assert rules == ["policy/v1beta1/PodSecurityPolicy"]
    assert "The rule typo.io matches nothing." in plan["notes"]
    assert any("has called" in note and "batch/v1beta1/cronjobs" in note for note in plan["notes"])
    cli(*command, "--exclude", *rules)
    assert {event["verb"] for event in old.audit("direct")[before:]} == {"get", "list"}
    assert audit.deprecated(old.audit("direct")[before:]) == set()


def test_from_a_blocked_upgrade_to_a_finished_one(serve):
    with Sandbox("1.21.2") as cluster:
        plan = ("plan", "--kubeconfig", cluster.kubeconfig("direct"))
        install(cluster, "argoproj.io", "Application", "v1alpha1")
        cli(*plan)

        apply(cluster, application("store", "extensions/v1beta1/Ingress/shop"))
        table = cli(*plan, code=3).stdout
        assert "Rewrite extensions/v1beta1/Ingress as networking.k8s.io/v1/Ingress" in table
        assert "Application default/store: default/shop" in table
        assert max(map(len, table.splitlines())) <= 80
        assert audit.deprecated(cluster.audit("direct")) == set()

        keeping = serve(cluster)
        (kept,) = keeping.wait_for(lambda: keeping.events("version_kept"))
        assert kept["api"] == "extensions/v1beta1"
        calls = audit.sweep(cluster, keeping.kubeconfig, "proxied")
        assert audit.removed_in(calls, "1.22") == {"extensions/v1beta1/ingresses"}  # it is in use
        assert "created" in apply(cluster, OLD_INGRESS, kubeconfig=keeping.kubeconfig).stdout
        table = cli("report", "--url", keeping.metrics_url, code=3).stdout
        for named in ("kubectl/", "default/shop", "(unnamed, in default)", "Blocked: 1.22", "GKE"):
            assert named in table
        assert max(map(len, table.splitlines())) <= 80

        apply(cluster, NEW_INGRESS, kubeconfig=keeping.kubeconfig)
        apply(cluster, application("store", "networking.k8s.io/v1/Ingress/shop"))
        assert "someone has called extensions/v1beta1/ingresses" in cli_json(*plan)["notes"][0]
        restarted = serve(cluster, "--keep-in-use")
        assert not audit.removed_in(audit.sweep(cluster, restarted.kubeconfig, "proxied"), "1.22")

        default = serve(cluster)
        default.wait_for(lambda: default.events("cluster_read"))
        cluster.stop()
        cluster.start("1.22.4")
        for proxy in (default, keeping):
            ingress = cluster.kubectl("get", "ingress/shop", "-ojson", kubeconfig=proxy.kubeconfig)
            assert json.loads(ingress.stdout)["apiVersion"] == "networking.k8s.io/v1"
            assert (
                "extensions/"
                not in cluster.kubectl("api-versions", kubeconfig=proxy.kubeconfig).stdout
            )
        default.wait_for(lambda: default.events("cluster_read")[-1]["target"] == "1.23")


def test_run_hides_nothing_from_a_program_that_calls_only_what_discovery_offers(old):
    """So does Ansible's k8s_info, which takes a hidden API for an empty list."""
    kubectl = binaries.kubernetes("kubectl", old.release)
    script = (
        f"{kubectl} api-versions | grep -q extensions/ && {kubectl} get ingresses.extensions; true"
    )
    through = "run", "-t1.22", f"--kubeconfig={old.kubeconfig('proxied')}"
    assert "Blocked: 1.22 removes extensions" in cli(*through, "sh", "-c", script, code=3).stderr
    cli(*through, "--mode=preferred", "sh", "-c", script)


def test_a_restart_forgets_no_call_and_three_seconds_are_not_thirty_days(old, tmp_path):
    def report(proxy, *flags, code):
        return cli_json("report", "--url", proxy.metrics_url, *flags, code=code)

    upstream = f"--kubeconfig={old.kubeconfig('proxied')}"
    with ProxyProcess(tmp_path, upstream) as proxy:
        call(proxy.kubeconfig, "GET", "/apis/batch/v1beta1/cronjobs")
        report(proxy, code=0)
        report(proxy, "--since=30d", code=4)
        call(proxy.kubeconfig, "GET", "/apis/extensions/v1beta1/ingresses")
    with ProxyProcess(tmp_path, upstream, "-t1.25") as proxy:
        proxy.wait_for(lambda: proxy.events("cluster_read"))
        assert [
            row["forwarded"] for row in report(proxy, code=3)["apis"] if row["status"] == "removed"
        ] == [1, 1]
        with ProxyProcess(tmp_path / "other", upstream, f"--state-dir={tmp_path}/state") as beside:
            assert report(beside, code=4)["apis"] == []
    for file in tmp_path.glob("state/counts-*.json"):
        file.write_text("{")
    with ProxyProcess(tmp_path, upstream) as proxy:
        assert (report(proxy, code=4)["apis"], len(proxy.events("state_replaced"))) == ([], 1)
