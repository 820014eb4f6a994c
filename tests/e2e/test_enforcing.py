"""What the shipped policy shows to clients other than Argo CD. tests/argo has the real one."""

import shutil

import pytest

from kube_discovery_proxy.policy import Mode
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.support import audit
from tests.support.clients import (
    SHIPPED,
    call,
    capabilities,
    causes,
    chart,
    cli,
    cli_json,
    helm,
    helm_binary,
    report_of,
    run,
)
from tests.support.manifests import application, apply, crd, flux, gated, install
from tests.support.marks import in_test_all

APPLICATIONS = "/apis/argoproj.io/v1alpha1/namespaces/default/applications"
SECRET = "{apiVersion: v1, kind: Secret, metadata: {name: gated}}"
HPA = """
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: shop}
spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: shop}}
"""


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


@pytest.mark.parametrize("error", ["", "ComparisonError"])
@pytest.mark.extended
def test_any_client_on_client_go_gets_chart_entries_and_sweeps_nothing_removed(old, serve, error):
    apply(old, application("shop", "policy/v1/PodDisruptionBudget/a", source="Helm", error=error))
    proxy = serve(old, SHIPPED)
    assert capabilities(proxy.kubeconfig, query="?timeout=32s") == capabilities(old.kubeconfig())
    assert audit.removed_in(audit.sweep(old, proxy.kubeconfig, "proxied"), "1.22") == set()
    assert causes(proxy) == (["application_not_read"] if error else [])


def test_with_no_chart_another_client_gets_no_chart_entry(old, serve):
    apply(old, application("shop", "networking.k8s.io/v1/Ingress/shop"))
    listed = old.kubectl("api-versions", kubeconfig=serve(old, SHIPPED).kubeconfig).stdout.split()
    assert not {"vault.test/v1beta1", "extensions/v1beta1"} & set(listed)


def test_a_twin_in_use_is_watched_so_that_it_can_be_pruned(old, serve):
    apply(old, application("shop", "authorization.openshift.io/v1/RoleBinding/shop"))
    proxy = serve(old, "--keep-in-use")
    calls = audit.sweep(old, proxy.kubeconfig, "proxied")
    assert "authorization.openshift.io/v1/rolebindings" in audit.apis(calls, "watch")
    plan = ("plan", "--kubeconfig", old.kubeconfig(), "--keep-in-use", "--fail-on=deprecated")
    report = cli_json("report", "--url", proxy.metrics_url)
    said = [f"{each['message']} {each['next_step']}" for each in report["hiding_less"]]
    assert cli_json(*plan, code=2)["notes"][-len(said) :] == said

    apply(old, application("shop", "rbac.authorization.k8s.io/v1/RoleBinding/shop"))
    proxy.wait_for(lambda: causes(proxy) == ["twin_unused"])
    assert "restart the controller's pod" in proxy.events("hiding_less")[-1]["next_step"]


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
    directory = chart(tmp_path / "chart", gated("vault.test/v1beta1", SECRET), HPA)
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


@pytest.mark.parametrize("release", [in_test_all("old"), "new"])
def test_no_program_that_holds_helm_deletes_anything(request, serve, tmp_path, release):
    """Helm 3.9 sends its file's name, as Helm's library does in Terraform and the like."""
    cluster = request.getfixturevalue(release)
    space = "--namespace=held"
    install(cluster, "held.test", "Thing", "v1", "v1beta1")
    renamed = shutil.copy(helm_binary("3.9.0"), tmp_path / "terraform-provider-x")
    directory = chart(tmp_path / "chart", gated("held.test/v1beta1/Thing", SECRET))

    def uid_after_upgrade(program, config):
        flags = f"--kubeconfig={config}", space, "--install", "--create-namespace"
        run(program, "upgrade", "held", directory, *flags, env={"HOME": str(tmp_path)})
        return cluster.kubectl(
            "get", "secret/gated", space, "-ojsonpath={.metadata.uid}", check=False
        ).stdout

    uid = uid_after_upgrade(renamed, cluster.kubeconfig())
    assert uid
    assert uid_after_upgrade(renamed, cluster.kubeconfig()) == uid
    for flag in (*(f"--mode={mode}" for mode in Mode), "--exclude=held.test"):
        proxy = serve(cluster, flag)
        for program in (renamed, helm_binary("3.9.0"), *[helm_binary()] * (release == "new")):
            assert uid_after_upgrade(program, proxy.kubeconfig) == uid
        if flag == "--mode=preferred":
            listed = cluster.kubectl("api-versions", kubeconfig=proxy.kubeconfig).stdout
            for text in (listed, call(proxy.kubeconfig, "GET", "/apis").body.decode()):
                assert ("held.test/v1" in text, "held.test/v1beta1" in text) == (True, False)
    assert not uid_after_upgrade(renamed, serve(cluster, "--no-protect-charts").kubeconfig)


@pytest.mark.parametrize("release", ["old", "new"])
def test_a_call_to_a_version_that_its_crd_has_dropped_is_flagged(request, serve, release):
    cluster = request.getfixturevalue(release)
    install(cluster, "gone.test", "Thing", "v1", "v1beta1", "v1alpha1")
    proxy = serve(cluster, "--mode=observe")
    for path in ("v1/things", "v1/namespaces/default/things/absent", "v1/typos"):
        call(proxy.kubeconfig, "GET", f"/apis/gone.test/{path}")
    assert report_of(proxy)["apis"] == []

    apply(cluster, crd("gone.test", "Thing", "v1", {"name": "v1beta1", "served": False}))
    cluster.apiserver.wait_for(
        lambda: b"gone.test/v1beta1" not in cluster.request("GET", "/apis")[1]
    )
    for version in ("v1beta1", "v1alpha1"):
        reply = call(proxy.kubeconfig, "GET", f"/apis/gone.test/{version}/things")
        assert "is not served by its CRD; use gone.test/v1/Thing" in reply.headers["Warning"]
    report = cli_json("report", "--url", proxy.metrics_url, code=3)
    assert [(row["version"], row["not_served"]) for row in report["apis"]] == [
        ("v1alpha1", 1),
        ("v1beta1", 1),
    ]
