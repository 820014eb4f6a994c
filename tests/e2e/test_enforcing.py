"""The shipped policy loses nothing: real helm and apiservers, and statuses as in Argo CD."""

import pytest

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.support import audit
from tests.support.clients import capabilities, chart, cli, cli_json, helm, helm_binary, metric, run
from tests.support.manifests import application, apply, config_map, crd, flux, install

APPLICATIONS = "/apis/argoproj.io/v1alpha1/namespaces/default/applications"
SECRET = "{apiVersion: v1, kind: Secret, metadata: {name: gated}}"
HPA = """
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: shop}
spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: shop}}
"""
TESTED = [
    "vault.test/v1beta1",
    "autoscaling/v2beta2/HorizontalPodAutoscaler",
    "authorization.openshift.io/v1/RoleBinding",
    "policy/v1beta1/PodDisruptionBudget",
]


def gated(api):
    return f'{{{{ if .Capabilities.APIVersions.Has "{api}" }}}}\n{SECRET}\n{{{{ end }}}}'


def prepare(sandbox):
    install(sandbox, "vault.test", "Lease", "v1", "v1beta1")
    install(sandbox, "argoproj.io", "Application", "v1alpha1")


@pytest.fixture(scope="module")
def clusters():
    with Sandbox("1.21.2") as old, Sandbox("1.34.3") as new:
        prepare(old)
        prepare(new)
        for kind in ("RoleBinding", "RoleBindingRestriction"):
            install(old, "authorization.openshift.io", kind, "v1")
        yield old, new


@pytest.fixture
def old(clusters):
    yield clusters[0]
    clusters[0].request("DELETE", APPLICATIONS)


@pytest.fixture
def new(clusters):
    yield clusters[1]
    clusters[1].request("DELETE", APPLICATIONS)


def rendered(directory, offered):
    flags = [f"--api-versions={api}" for api in offered]
    return run(helm_binary(), "template", directory, *flags).stdout


def causes(proxy):
    report = cli_json("report", "--url", proxy.metrics_url, "--fail-on=never")
    return [notice["cause"] for notice in report["hiding_less"]]


@pytest.mark.parametrize("error", ["", "ComparisonError"])
def test_a_chart_renders_the_same_bytes_also_after_a_restart_in_a_git_outage(
    old, serve, tmp_path, error
):
    apply(
        old, application("shop", "policy/v1/PodDisruptionBudget/shop", source="Helm", error=error)
    )
    proxy, unprotected = serve(old, "--keep-in-use"), serve(old)
    direct, through, hiding = map(
        capabilities, (old.kubeconfig(), proxy.kubeconfig, unprotected.kubeconfig)
    )
    assert direct - through == {"extensions/v1beta1", "extensions/v1beta1/Ingress"}
    for api in TESTED:
        directory = chart(tmp_path / "chart", gated(api))
        assert (
            rendered(directory, through)
            == rendered(directory, direct)
            != rendered(directory, hiding)
        )
    assert metric(proxy, "hiding_less", cause="chart", application="Application default/shop") == 1


@pytest.mark.parametrize("source", ["Directory", "Helm"])
def test_with_or_without_a_chart_the_sweep_calls_nothing_that_is_removed(old, serve, source):
    apply(old, application("shop", "networking.k8s.io/v1/Ingress/shop", source=source))
    proxy = serve(old, "--keep-in-use")
    assert ("vault.test/v1beta1" in capabilities(proxy.kubeconfig)) is (source == "Helm")
    assert audit.removed_in(audit.sweep(old, proxy.kubeconfig, "proxied"), "1.22") == set()


def test_a_twin_in_use_is_watched_so_that_it_can_be_pruned(old, serve):
    apply(old, application("shop", "authorization.openshift.io/v1/RoleBinding/shop"))
    proxy = serve(old, "--keep-in-use")
    calls = audit.sweep(old, proxy.kubeconfig, "proxied")
    assert "authorization.openshift.io/v1/rolebindings" in audit.apis(calls, "watch")
    plan = ("plan", "--kubeconfig", old.kubeconfig(), "--keep-in-use", "--fail-on=deprecated")
    report = cli_json("report", "--url", proxy.metrics_url)
    assert cli_json(*plan, code=2)["hiding_less"] == report["hiding_less"]

    apply(old, application("shop", "rbac.authorization.k8s.io/v1/RoleBinding/shop"))
    proxy.wait_for(lambda: causes(proxy) == ["twin_unused"])
    assert "restart the controller's pod" in proxy.events("hiding_less")[-1]["next_step"]


@pytest.mark.parametrize("where", ["status", "last sync"])
def test_a_new_application_or_a_hook_needs_no_restart(new, serve, where):
    proxy, used = serve(new, "--keep-in-use"), "autoscaling/v1/HorizontalPodAutoscaler/shop"
    trial = HPA, "--dry-run=server"
    assert "no matches" in apply(new, *trial, kubeconfig=proxy.kubeconfig, check=False).stderr
    apply(new, application("a", used) if where == "status" else application("a", last_sync=[used]))
    (notice,) = proxy.wait_for(lambda: proxy.events("hiding_less"))
    assert notice["message"] == "autoscaling/v1 stays, because Application default/a uses it."
    apply(new, *trial, kubeconfig=proxy.kubeconfig)


def test_a_crds_only_version_stays_when_it_gains_a_newer_one(new, serve):
    proxy = serve(new, "--keep-in-use")
    install(new, "late.test", "Thing", "v1beta1")
    apply(new, application("a", "late.test/v1beta1/Thing/x"))
    proxy.wait_for(lambda: proxy.events("version_kept"))
    apply(new, crd("late.test", "Thing", "v1beta1", "v1"))
    proxy.wait_for(lambda: "late.test/v1" in capabilities(proxy.kubeconfig))
    assert "late.test/v1beta1/Thing" in capabilities(proxy.kubeconfig)


def test_kustomize_is_a_chart_unless_argocd_cm_says_otherwise(new, serve):
    apply(new, application("a", source="Kustomize"))
    proxy = serve(new, "--keep-in-use")
    proxy.wait_for(lambda: causes(proxy) == ["chart"])
    apply(new, config_map("argocd-cm"))
    proxy.wait_for(lambda: causes(proxy) == [])
    apply(new, config_map("argocd-cm") | {"data": {"kustomize.buildOptions.v5": "--enable-helm"}})
    proxy.wait_for(lambda: causes(proxy) == ["chart"])


def test_flux_is_picked_up_when_it_is_installed_later(new, serve):
    proxy = serve(new, "--keep-in-use", "--no-protect-charts")
    proxy.wait_for(lambda: proxy.events("keep_in_use_scanned"))
    install(new, "helm.toolkit.fluxcd.io", "HelmRelease", "v1")
    try:
        apply(new, flux("HelmRelease", "a", ("a_b_vault.test_Lease", "v1beta1")))
        (kept,) = proxy.wait_for(lambda: proxy.events("version_kept"))
        assert kept["application"] == "HelmRelease default/a"
    finally:
        new.kubectl("delete", "crd", "helmreleases.helm.toolkit.fluxcd.io")


def test_helm_itself_deletes_nothing_and_can_uninstall(new, serve, tmp_path):
    directory = chart(tmp_path / "chart", gated("vault.test/v1beta1"), HPA)
    helm(new.kubeconfig(), "install", "shop", directory)
    before = len(new.audit("proxied"))
    cli(
        "run",
        "--kubeconfig",
        new.kubeconfig("proxied"),
        "--",
        helm_binary(),
        "upgrade",
        "shop",
        directory,
    )
    assert audit.apis(new.audit("proxied")[before:], "delete") == set()
    new.kubectl("get", "secret/gated")

    proxy = serve(new)
    helm(proxy.kubeconfig, "uninstall", "shop")
    assert "NotFound" in new.kubectl("get", "hpa/shop", check=False).stderr
    assert causes(proxy) == ["helm"]
    assert "autoscaling/v1" not in capabilities(proxy.kubeconfig)
