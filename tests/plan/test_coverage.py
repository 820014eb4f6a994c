"""No source can break and leave an all-clear. A real apiserver cannot be broken path by path."""

import base64
import json
import random
from contextlib import aclosing
from hashlib import sha256

import pytest

from kube_discovery_proxy.commands import common
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.inventory import cluster
from kube_discovery_proxy.inventory.cluster import Scope
from kube_discovery_proxy.kube import client
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.credentials import kubeconfig
from kube_discovery_proxy.output.screen import progress
from kube_discovery_proxy.policy import Policy
from tests.support import planning
from tests.support.clients import chart, cli, cli_json
from tests.support.manifests import OLD_INGRESS, application, flux

RELEASES = "/api/v1/secrets"
HELM_RELEASES = "/apis/helm.toolkit.fluxcd.io/v1/helmreleases"
KUSTOMIZATIONS = "/apis/kustomize.toolkit.fluxcd.io/v1/kustomizations"
APPLICATIONS = "/apis/argoproj.io/v1alpha1/applications"
SOURCES = {
    "/apis/argoproj.io": "applications",
    APPLICATIONS: "applications",
    KUSTOMIZATIONS: "applications",
    HELM_RELEASES: "applications",
    RELEASES: "helm_releases",
    "/api/v1/configmaps": "helm_releases",
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions": "crds",
    "/apis/apiserver.openshift.io/v1/apirequestcounts": "request_counts",
}


def listed(*items):
    return {"metadata": {}, "items": items}


def release(manifest, status):
    stored = base64.b64encode(base64.b64encode(json.dumps({"manifest": manifest}).encode()))
    labels = {"name": "a", "version": "1", "status": status}
    metadata = {"name": "a.v1", "namespace": "default", "labels": labels}
    return {"metadata": metadata, "data": {"release": stored.decode()}}


@pytest.fixture
async def answered(rig):
    rig.upstream.served |= {
        "argoproj.io": {"v1alpha1": ["applications"]},
        "kustomize.toolkit.fluxcd.io": {"v1": ["kustomizations"]},
        "helm.toolkit.fluxcd.io": {"v1": ["helmreleases"]},
        "apiserver.openshift.io": {"v1": ["apirequestcounts"]},
    }
    for path in (*list(SOURCES)[1:], "/metrics"):
        rig.upstream.answers(path, 200, b"apiserver_up 1" if path == "/metrics" else listed())
    await rig.start()

    async def answered():
        async with aclosing(Upstream(kubeconfig.load([rig.kubeconfig]))) as upstream:
            read = await cluster.read(upstream, None, Policy(), Scope(uses.may_be_found), progress)
            return await planning.answer_for(read)

    return answered


@pytest.fixture
def planned(answered):
    async def planned():
        return (await answered()).result

    return planned


@pytest.mark.parametrize("fault", [403, 404, 500, "timeout", "damaged"])
async def test_a_broken_source_is_a_gap_with_a_remedy(rig, answered, fault, monkeypatch, capsys):
    assert (await answered()).result.outcome == "clear"
    for path in random.Random(str(fault)).sample(sorted(SOURCES), len(SOURCES)):
        routes = dict(rig.upstream.routes)
        if fault == "timeout":
            monkeypatch.setattr(client, "READ_SECONDS", 1)
            rig.upstream.routes[path] = lambda exchange: exchange.closed()
        elif fault == "damaged":
            rig.upstream.answers(path, 200, listed({"metadata": {}, "data": 1, "status": 1}))
        else:
            rig.upstream.answers(path, fault)
        answer = await answered()
        result = answer.result
        rig.upstream.routes = routes

        assert result.outcome == "uncertain", path
        gap = next(gap for gap in result.coverage.gaps if gap.source == SOURCES[path])
        assert gap.remedy
        planning.show(answer)
        table = " ".join(capsys.readouterr().out.split())
        assert table.startswith("Not all was read.")
        assert f"{gap.message} {gap.remedy}" in table
        flags = {"fail_on": "deprecated", "require_complete": None}
        assert common.exit_code_of(result, flags) == 4


async def test_a_kustomization_that_is_not_ready_counts_and_stays_a_gap(rig, planned):
    item = flux("Kustomization", "a", ("a_b_extensions_Ingress", "v1beta1"))
    item["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    rig.upstream.answers(KUSTOMIZATIONS, 200, listed(item))
    result = await planned()
    assert (result.outcome, len(result.coverage.not_read)) == ("blocked", 1)


async def test_a_helm_release_stands_in_for_an_inventory_even_if_superseded(rig, planned):
    rig.upstream.answers(HELM_RELEASES, 200, listed(flux("HelmRelease", "a") | {"status": {}}))
    assert "Helm release default/a" in (await planned()).coverage.gaps[0].remedy
    rig.upstream.answers(RELEASES, 200, listed(release(OLD_INGRESS, "superseded")))
    result = await planned()
    assert (result.outcome, result.coverage.not_read) == ("blocked", [])


async def test_a_destination_with_a_query_and_an_object_with_no_namespace(rig, planned):
    role = "rbac.authorization.k8s.io/v1beta1/ClusterRole/a"
    destination = {"server": "https://kubernetes.default.svc?team=a"}
    item = application("a", role, last_sync=[role], destination=destination)
    item["status"]["resources"][0]["namespace"] = ""
    rig.upstream.answers(APPLICATIONS, 200, listed(item))
    assert [place.object for place in (await planned()).findings[0].places] == ["a"]


def test_a_missing_program_is_a_gap_and_3_wins_over_4_and_4_over_2(tmp_path):
    chart(tmp_path, "apiVersion: {{ .Values.api }}")
    scan = ("scan", "-t1.21", tmp_path, "--fail-on=deprecated")
    bare = {"PATH": "/nonexistent"}
    (tmp_path / "a.yaml").write_text(OLD_INGRESS)
    cli(*scan, "--allow-incomplete", env=bare, code=2)
    cli(*scan, "--fail-on=never", env=bare)
    cli(*scan, "--fail-on=never", "--require-complete", env=bare, code=4)
    (gap,) = cli_json(*scan, env=bare, code=4)["coverage"]["gaps"]
    assert (gap["source"], "install it" in gap["message"]) == ("charts", True)
    cli(*scan, "--require-complete", "-t1.22", env=bare, code=3)


async def test_what_cannot_change_the_answer_is_a_note(rig, planned):
    elsewhere = application(
        "a", "extensions/v1beta1/Ingress/a", destination={"server": "https://b"}
    )
    named = application("b", "extensions/v1beta1/Ingress/a", destination={"name": "other"})
    rig.upstream.answers(APPLICATIONS, 200, listed(elsewhere, named))
    rig.upstream.answers("/metrics", 403)
    rig.upstream.served["metrics.k8s.io"] = {"v1beta1": None}
    result = await planned()
    assert (result.outcome, len(result.coverage.notes)) == ("clear", 3)
    rig.upstream.served["cert-manager.io"] = {"v1": None}
    assert (await planned()).outcome == "uncertain"


async def test_a_storage_driver_that_cannot_be_read_is_a_gap(rig, planned, monkeypatch):
    monkeypatch.setenv("HELM_DRIVER", "sql")
    assert "HELM_DRIVER is sql" in (await planned()).coverage.gaps[0].message
    monkeypatch.setenv("HELM_DRIVER", "secret")
    rig.upstream.answers("/api/v1/configmaps", 403)
    assert (await planned()).outcome == "clear"


async def test_a_release_whose_name_flux_has_shortened_is_found(rig, planned):
    name = "a" * 54
    rig.upstream.answers(HELM_RELEASES, 200, listed(flux("HelmRelease", name) | {"status": {}}))
    stored = release("", "deployed")
    stored["metadata"]["labels"]["name"] = f"{name[:40]}-{sha256(name.encode()).hexdigest()[:12]}"
    rig.upstream.answers(RELEASES, 200, listed(stored))
    assert (await planned()).outcome == "clear"
