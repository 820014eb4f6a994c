"""A current cluster: vendors' removals, old charts, `run`, and rights in one namespace."""

import json
import os
import pty
import signal
import subprocess

import pytest
import yaml

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from kube_discovery_proxy.sandbox.process import Process
from tests.support import audit
from tests.support.clients import PROXY, call, chart, cli, cli_json, helm, helm_binary, metric
from tests.support.manifests import application, apply, create, install
from tests.support.planning import found_by, gaps_of

pytestmark = pytest.mark.extended

HPA = """
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: shop}
spec: {maxReplicas: %d, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: shop}}
"""
CRON_JOB = "/apis/batch/v1beta1/namespaces/default/cronjobs/x"


@pytest.fixture(scope="module")
def cluster():
    with Sandbox("1.34.3") as sandbox:
        own_words = {
            "name": "v1alpha1",
            "deprecated": True,
            "deprecationWarning": 'Go "away", café',
        }
        install(sandbox, "ex.io", "Widget", "v1", "v1beta1", own_words)
        install(sandbox, "argoproj.io", "Application", "v1alpha1")
        apply(sandbox, application("shop", "autoscaling/v1/HorizontalPodAutoscaler/shop"))
        yield sandbox


@pytest.fixture
def through(cluster):
    """The start of a `run` command line."""
    return "run", "--kubeconfig", cluster.kubeconfig("proxied")


@pytest.fixture
def kubectl(cluster):
    return binaries.kubernetes("kubectl", cluster.release)


def test_a_call_to_an_api_that_is_already_gone_is_forwarded_logged_and_counted(cluster, serve):
    proxy = serve(cluster)
    reply = call(proxy.kubeconfig, "GET", CRON_JOB)
    assert (reply.status, "batch/v1/CronJob" in reply.headers["Warning"]) == (404, True)
    proxy.wait_for(lambda: CRON_JOB in [e["requestURI"] for e in cluster.audit("proxied")])
    (event,) = proxy.wait_for(lambda: proxy.events("flagged_request"))
    assert (event["status"], event["replacement"]) == ("removed", "batch/v1/CronJob")
    assert metric(proxy, "flagged_requests_total", status="removed", action="forwarded") == 1


def test_deprecations_block_nothing_but_a_listed_removal_does(cluster, serve, tmp_path):
    (tmp_path / "policy").write_text("removals: [{api: ex.io/v1beta1, replacement: ex.io/v1}]")
    proxy = serve(cluster, "--config", tmp_path / "policy")
    report = ("report", "--url", proxy.metrics_url)
    for path in ("/api/v1/endpoints", "/apis/ex.io/v1alpha1/widgets"):
        assert len(call(proxy.kubeconfig, "GET", path).headers.get_all("Warning")) == 1
    assert [row["status"] for row in cli_json(*report)["apis"]] == ["deprecated"] * 2
    cli(*report, "--fail-on=deprecated", code=2)

    call(proxy.kubeconfig, "GET", "/apis/ex.io/v1beta1/widgets")
    assert cli_json(*report, code=3)["blockers"] == ["ex.io/v1beta1/widgets"]
    as_yaml = yaml.safe_load(cli(*report, "-o", "yaml", "--fail-on=never").stdout)
    assert as_yaml["apis"][0]["replacement"] == "ex.io/v1/Widget"


def test_an_old_chart_lives_on_under_the_policy_that_plan_prints(cluster, serve, tmp_path):
    plan = ("plan", "--kubeconfig", cluster.kubeconfig())
    policy = tmp_path / "policy.yaml"
    helm(cluster.kubeconfig(), "install", "shop", chart(tmp_path / "chart", HPA % 2))
    upgrade = ("upgrade", "shop", chart(tmp_path / "chart", HPA % 3))
    enforcing = serve(cluster, "--no-protect-charts", "--no-keep-in-use").kubeconfig
    assert "no matches for kind" in helm(enforcing, *upgrade, code=1).stderr
    cli(*plan)  # keepInUse keeps it
    plan += ("--no-keep-in-use",)
    assert "stop syncing" in cli_json(*plan, code=3)["findings"][0]["advice"]
    policy.write_text(cli(*plan, "-o", "config").stdout)
    cli(*plan, "--config", policy)
    config = serve(cluster, "--config", policy, "--no-protect-charts").kubeconfig
    helm(config, *upgrade)
    assert cluster.kubectl("get", "hpa/shop", "-ojsonpath={.spec.maxReplicas}").stdout == "3"
    helm(config, "uninstall", "shop")
    assert "NotFound" in cluster.kubectl("get", "hpa/shop", check=False).stderr


def test_plan_pages_through_applications_and_kustomizations_in_their_new_version(cluster):
    deprecated = {"name": "v1beta2", "deprecated": True}
    install(cluster, "kustomize.toolkit.fluxcd.io", "Kustomization", deprecated, "v1")
    cluster.kubectl("create", "namespace", "many")
    for number in range(120):
        item = application(f"app-{number}", "ex.io/v1beta1/Widget/w")
        create(cluster, "/apis/argoproj.io/v1alpha1/namespaces/many/applications", item)
    flux = {"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization"}
    flux["metadata"] = {"name": "flux", "namespace": "many"}
    flux["status"] = {"inventory": {"entries": [{"id": "a_b_ex.io_Widget", "v": "v1beta1"}]}}
    apply(cluster, flux)
    try:
        plan = cli_json(
            "plan",
            "--kubeconfig",
            cluster.kubeconfig("direct"),
            "-n",
            "many",
            "--no-keep-in-use",
            code=3,
        )
    finally:
        cluster.kubectl("delete", "-n", "many", "kustomization", "flux")
        cluster.request("DELETE", "/apis/argoproj.io/v1alpha1/namespaces/many/applications")
    (use,) = found_by(plan, "applications")
    assert len(use["places"]) == 121
    assert use["places"][-1] == {
        "application": "Kustomization many/flux",
        "object": "a/b",
        "cluster": "direct",
    }
    assert audit.deprecated(cluster.audit("direct")) == set()


def test_rights_in_one_namespace_are_enough_and_the_gaps_are_named(cluster, serve, tmp_path):
    cluster.kubectl("create", "role", "apps", "--verb=list", "--resource=*.*")
    cluster.kubectl("create", "rolebinding", "apps", "--role=apps", "--user=nobody")
    plan = ("plan", "--kubeconfig", cluster.kubeconfig("nobody"))
    assert "Not allowed to list applications.argoproj.io" in cli(*plan, code=4).stdout
    scoped = cli_json(*plan, "-n", "default", code=4)
    assert gaps_of(scoped) == [
        "Not allowed to list customresourcedefinitions, which mark deprecated and stored versions.",
    ]

    config = json.loads(cluster.kubeconfig("nobody").read_text())
    config["contexts"][0]["context"]["namespace"] = "default"
    (tmp_path / "config").write_text(json.dumps(config))
    proxy = serve(cluster, "--keep-in-use", kubeconfig=tmp_path / "config")
    assert proxy.wait_for(lambda: proxy.events("version_kept"))[0]["api"] == "autoscaling/v1"


def test_run_is_a_gate_that_leaves_nothing_behind(through, kubectl, tmp_path):
    env = {"TMPDIR": str(tmp_path), "HOME": str(tmp_path)}
    clean = cli(*through, "--", kubectl, "get", "namespace/default", "-oname", env=env)
    assert (clean.stdout, "No API call so far blocks 1.35" in clean.stderr) == (
        "namespace/default\n",
        True,
    )
    assert list(tmp_path.iterdir()) == []

    tolerant = ("sh", "-c", f"{kubectl} get --raw {CRON_JOB} || exit $0")
    assert "Replace batch/v1beta1/cronjobs" in cli(*through, "--", *tolerant, "0", code=3).stderr
    cli(*through, "--", *tolerant, "7", code=7)
    cli(*through, "--fail-on=never", "--", *tolerant, "0")
    cli(*through, "--fail-on=deprecated", "--", kubectl, "get", "endpoints", code=2)
    assert "the proxy saw no request" in cli(*through, "true", code=4).stderr
    assert "cannot run no-such-program" in cli(*through, "no-such-program", code=1).stderr


def test_run_gates_helm(through, tmp_path):
    widget = "{apiVersion: ex.io/v1beta1, kind: Widget, metadata: {name: w}}"
    (tmp_path / "policy").write_text("{mode: compatible, removals: [ex.io/v1beta1]}")
    command = (helm_binary(), "upgrade", "--install", "widgets", chart(tmp_path / "chart", widget))
    flags = "--config", tmp_path / "policy", "-ojson", "--output-file", tmp_path / "report"
    result = cli(*through, *flags, "--", *command, code=3)
    assert "STATUS: deployed" in result.stdout
    report = json.loads((tmp_path / "report").read_text())
    assert report["blockers"] == ["ex.io/v1beta1/widgets"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_run_passes_on_signals_and_serves_until_the_child_has_left(
    through, kubectl, tmp_path, number
):
    script = f"trap '{kubectl} get ns && exit 9' {number}; echo up; while :; do sleep 0.1; done"
    with Process([PROXY, *through, "sh", "-c", script], tmp_path / "log") as process:
        process.wait_for(lambda: "up\n" in process.output())
        process.popen.send_signal(number)
        assert process.popen.wait(60) == 9


def test_run_passes_on_the_terminal(through):
    near, far = pty.openpty()
    os.write(near, b"typed\n")
    script = 'test -t 0 && test -t 1 && read line && test "$line" = typed'
    try:
        result = subprocess.run(
            [PROXY, *through, "--allow-incomplete", "sh", "-c", script],
            stdin=far,
            stdout=far,
            timeout=60,
        )
    finally:
        os.close(near)
        os.close(far)
    assert result.returncode == 0


def test_plan_applies_the_sidecars_entries_and_drops_none_from_the_printed_policy(
    cluster, tmp_path
):
    entries = [
        {"apiGroups": ["batch"], "clusters": ["https://kubernetes.default.svc"]},
        {"apiGroups": ["apps"], "clusters": ["https://elsewhere"]},
    ]
    (tmp_path / "policy").write_text(json.dumps({"exclude": entries}))
    plan = "plan", "--kubeconfig", cluster.kubeconfig(), "--config", tmp_path / "policy"
    changed = {change["group"] for change in cli_json(*plan, "--fail-on=never")["changes"]}
    assert ("batch" in changed, "apps" in changed) == (True, False)
    printed = cli(*plan, "-oconfig", "--fail-on=never")
    assert yaml.safe_load(printed.stdout)["exclude"] == entries
    assert "it is not applied" in printed.stderr
