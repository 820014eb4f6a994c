"""What `plan`, `report` and the log advise, followed to its end. Nothing may be lost on the way."""

import json

import pytest

from tests.support import audit
from tests.support.argo import Calls, chart_files, installed
from tests.support.clients import SHIPPED, causes, cli, cli_json, metric, report_of, with_helm
from tests.support.manifests import (
    NEW_INGRESS,
    OLD_INGRESS,
    config_map,
    custom,
    gated,
    install,
)
from tests.support.planning import excluded_by, found_by

pytestmark = pytest.mark.extended

PSP = "policy/v1beta1/PodSecurityPolicy"
ANY = {
    key: {"rule": "RunAsAny"} for key in ("seLinux", "runAsUser", "fsGroup", "supplementalGroups")
}


@pytest.fixture(scope="module")
def installation():
    with installed("1.21.2") as argo:
        yield argo


@pytest.fixture
def argo(argo):
    """An object that outlived its Application would be a gap in the next test's plan."""
    yield argo
    argo.sandbox.kubectl("delete", "psp,roles,ingresses.networking.k8s.io", "--all")


def plan(argo, *flags, command=cli_json, **options):
    return command("plan", f"--kubeconfig={argo.sandbox.kubeconfig()}", *flags, **options)


def blocking_sources(argo, *flags):
    """A `secured` chart always blocks 1.25, since it would stop rendering its Role."""
    return {found["source"] for found in plan(argo, *flags, code=3)["findings"] if found["blocks"]}


def secured(name, value="1"):
    """A chart with a PodSecurityPolicy and its Role, as many have."""
    role = custom("rbac.authorization.k8s.io/v1/Role", name)
    policy = f"{{{{ if .Values.psp }}}}\n{gated(PSP, custom(PSP, name, spec=ANY))}\n{{{{ end }}}}"
    files = chart_files(
        name, policy, gated(PSP, role), json.dumps(config_map(name, value), indent=1)
    )
    return files | {f"{name}/values.yaml": "psp: true"}


@pytest.mark.parametrize("rule", [f"--exclude={PSP}", "--deny=removed"])
def test_an_application_with_a_withheld_kind_is_named_and_both_cures_work(argo, serve, rule):
    cluster = argo.sandbox
    flags = (SHIPPED, "-t1.25", rule)
    name = rule[2:6]
    valued, excluded = names = f"{name}-a", f"{name}-b"
    argo.push(secured(valued) | secured(excluded))
    argo.add(*names)
    with argo.controller(cluster.kubeconfig("direct")):
        argo.sync(*names)

    calls = Calls(cluster)
    proxy = serve(cluster, *flags)
    with argo.controller(proxy.kubeconfig):
        argo.push(secured(valued, "2") | secured(excluded, "2"))
        argo.compare(*names)
        assert not any(map(argo.is_synced, names))
        stuck = report_of(proxy)["stuck_applications"]
        assert [each["application"] for each in stuck] == [f"Application argocd/{n}" for n in names]
        (found,) = found_by(plan(argo, *flags, code=3), "policy")
        owner = {"project": "default", "cluster": "admin"}
        assert found["places"] == [{"application": each["application"]} | owner for each in stuck]
        assert found["advice"] == stuck[0]["next_step"]
        assert len(proxy.events("application_stuck")) == metric(proxy, "application_stuck") == 2
        table = cli("report", "--url", proxy.metrics_url, "--fail-on=never").stdout
        assert stuck[0]["next_step"] in " ".join(table.split())

        argo.push({f"{valued}/values.yaml": "psp: false"})
        argo.sync(valued)
        argo.until(lambda: len(report_of(proxy)["stuck_applications"]) == 1)
        entry = stuck[1]["next_step"].partition("argocd-cm: ")[2]
        argo.settings({"resource.exclusions": f"- {entry}"})
        argo.sync(*names)
        argo.until(lambda: not report_of(proxy)["stuck_applications"])
    assert blocking_sources(argo, *flags) == {"charts"}
    assert calls.deleted() == []
    assert set(calls.objects("patch")) == {f"configmaps/{each}" for each in names}


def test_exclude_is_advised_only_once_no_application_has_the_kind(argo, serve):
    cluster = argo.sandbox
    argo.push(secured("late"))
    argo.add("late")
    with argo.controller(serve(cluster, SHIPPED).kubeconfig):
        argo.sync("late")
        result = plan(argo, SHIPPED, "-t1.25", "--charts", env=with_helm(), code=3)
        assert (PSP, "pruned") in [(f["api"], f["status"]) for f in found_by(result, "charts")]
        (sweep,) = found_by(result, "sweeps")
        assert (excluded_by(sweep["advice"]), "chart value" in sweep["advice"]) == ([], True)
        argo.push({"late/values.yaml": "psp: false"})
        argo.sync("late")
    (sweep,) = found_by(plan(argo, SHIPPED, "-t1.25", code=3), "sweeps")
    (rule,) = excluded_by(sweep["advice"])

    calls = Calls(cluster)
    flags = (SHIPPED, "-t1.25", f"--exclude={rule}")
    with argo.controller(serve(cluster, *flags).kubeconfig):
        argo.sync("late")
    assert blocking_sources(argo, *flags) == {"charts"}
    assert (calls.deleted(), audit.removed_in(calls.events(), "1.25")) == ([], set())
    cluster.kubectl("get", "role/late")


def test_the_printed_policy_suits_what_comes_later_too(argo, serve, tmp_path):
    cluster = argo.sandbox
    policy = tmp_path / "policy"
    argo.push(chart_files("first", gated("extensions/v1beta1/Ingress", config_map("first"))))
    argo.add("first")
    with argo.controller(cluster.kubeconfig("direct")):
        argo.sync("first")
    today = "--charts", "-t1.21"  # 1.22 itself would take the chart's object away
    policy.write_text(plan(argo, *today, "-oconfig", command=cli, env=with_helm()).stdout)
    plan(argo, f"--config={policy}", *today, env=with_helm())

    calls = Calls(cluster)
    proxy = serve(cluster, f"--config={policy}")
    with argo.controller(proxy.kubeconfig):
        for group in ("tested", "used"):
            install(cluster, f"{group}.test", "Thing", "v1", "v1beta1")
        argo.push(chart_files("later", gated("tested.test/v1beta1", config_map("later"))))
        argo.push({"old/thing.json": custom("used.test/v1beta1/Thing", "old")})
        argo.add("later", "old")
        argo.sync("later", "old")
    with argo.controller(proxy.kubeconfig):
        argo.sync("first", "later", "old")
    assert calls.deleted() == []
    cluster.kubectl("get", "configmap/first", "configmap/later")


def test_after_a_rewrite_and_a_restart_no_notice_and_no_removed_call_is_left(argo, serve):
    cluster = argo.sandbox
    cron = "moved.test/{}/Thing"
    install(cluster, "moved.test", "Thing", "v1", "v1beta1")
    argo.push({"shop/a.yaml": OLD_INGRESS, "shop/b.json": custom(cron.format("v1beta1"), "b")})
    argo.add("shop", "broken")
    calls = Calls(cluster)
    with serve(cluster, SHIPPED) as proxy, argo.controller(proxy.kubeconfig):
        argo.sync("shop")
        argo.until(
            lambda: causes(proxy) == ["application_not_read", "twin_shown", "version_in_use"]
        )
        assert (
            plan(argo, SHIPPED, code=3)["findings"][0]["replacement"]
            == "networking.k8s.io/v1/Ingress"
        )
        uid = cluster.kubectl("get", "ingress/shop", "-ojsonpath={.metadata.uid}").stdout
        argo.push({"shop/a.yaml": NEW_INGRESS, "shop/b.json": custom(cron.format("v1"), "b")})
        argo.push({"broken/map.json": config_map("repaired")})
        argo.sync("shop", "broken")
        argo.until(lambda: causes(proxy) == ["twin_unused", "version_in_use"])
        assert plan(argo, SHIPPED)["findings"] == []
    assert calls.deleted() == []

    with serve(cluster, SHIPPED) as proxy, argo.controller(proxy.kubeconfig):
        argo.sync("shop")
        assert (causes(proxy), report_of(proxy)["blockers"]) == ([], [])
    assert cluster.kubectl("get", "ingress/shop", "-ojsonpath={.metadata.uid}").stdout == uid
