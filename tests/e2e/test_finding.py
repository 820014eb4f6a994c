"""Helm releases, CRDs and other callers on real apiservers, and whether the advice then works."""

import base64
import gzip
import json
import time

import pytest

from kube_discovery_proxy.gitops.release_record import MAX_RELEASE_BYTES
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.support import audit
from tests.support.clients import call, cli, cli_json
from tests.support.manifests import (
    CRDS,
    OLD_INGRESS,
    application,
    apply,
    crd,
    create,
    install,
)
from tests.support.planning import gaps_of


def plan_of(sandbox):
    return "plan", "--kubeconfig", sandbox.kubeconfig("direct")


def test_an_empty_healthy_cluster_is_clear_and_one_that_cannot_be_read_is_not(cluster):
    assert cli(*plan_of(cluster)).stdout.startswith("No API blocks the upgrade to 1.35; nodes,")
    cli("plan", "--kubeconfig", cluster.kubeconfig("nobody"), code=4)


def test_a_release_that_is_damaged_or_too_large_is_listed_as_not_read(cluster, tmp_path):
    create(cluster, "/api/v1/namespaces", {"metadata": {"name": "odd"}})
    for name, content in {
        "big": gzip.compress(bytes(MAX_RELEASE_BYTES + 1)),
        "bad": b"s3cret",
    }.items():
        labels = {"owner": "helm", "name": name, "version": "1", "status": "deployed"}
        stored = {"release": base64.b64encode(content).decode()}
        item = {"metadata": {"name": name, "labels": labels}, "stringData": stored}
        create(cluster, "/api/v1/namespaces/odd/secrets", item)
    install(cluster, "odd.test", "Thing", "v1", "v1beta1")
    (tmp_path / "next.json").write_text(json.dumps(crd("odd.test", "Thing", "v1")))
    asked = *plan_of(cluster), "-n", "odd", f"--crds={tmp_path}"
    assert "cannot matter: Helm release odd/bad" in " ".join(cli_json(*asked, code=(0, 3))["notes"])

    of_helm = {"meta.helm.sh/release-name": "bad", "meta.helm.sh/release-namespace": "odd"}
    metadata = {"name": "a", "annotations": of_helm}
    thing = {"apiVersion": "odd.test/v1", "kind": "Thing", "metadata": metadata}
    create(cluster, "/apis/odd.test/v1/namespaces/odd/things", thing)
    assert gaps_of(cli_json(*asked, code=4)) == [
        "Helm release odd/bad: its stored form is damaged.",
        "Helm release odd/big: it is larger than 32 MiB after gunzip.",
    ]
    cluster.request("DELETE", "/api/v1/namespaces/odd/secrets")
    cluster.kubectl("delete", "crd/things.odd.test")


def test_an_application_in_a_version_that_is_deprecated_not_served_or_gone(cluster):
    install(cluster, "argoproj.io", "Application", "v1alpha1")
    install(cluster, "old.test", "Thing", "v1", {"name": "v1beta2", "deprecated": True})
    unserved = {"name": "v1beta1", "served": False}
    apply(
        cluster, crd("old.test", "Thing", "v1", {"name": "v1beta2", "deprecated": True}, unserved)
    )
    used = [f"old.test/{version}/Thing/t" for version in ("v1", "v1beta2", "v1beta1", "v1alpha1")]
    apply(cluster, application("a", *used, "traefik.containo.us/v1alpha1/Middleware/m"))
    uses = cli_json(*plan_of(cluster), "--mode=compatible", code=3)["findings"]
    first = uses.pop(0)
    assert (first["step"], first["api"]) == (1, "traefik.containo.us/v1alpha1/Middleware")
    cluster.kubectl("delete", "application/a")
    assert [(use["api"], use["status"], use["removed_by"], use["replacement"]) for use in uses] == [
        ("old.test/v1alpha1/Thing", "removed", "vendor", "old.test/v1/Thing"),
        ("old.test/v1beta1/Thing", "removed", "vendor", "old.test/v1/Thing"),
        (
            "traefik.containo.us/v1alpha1/Middleware",
            "removed",
            "vendor",
            "traefik.io/v1alpha1/Middleware",
        ),
        ("old.test/v1beta2/Thing", "deprecated", "", "old.test/v1/Thing"),
    ]


def test_openshifts_counts_name_the_callers(cluster):
    def counted(*users):
        by_user = [{"username": user, "userAgent": "tool/1", "requestCount": 2} for user in users]
        hour = {"byNode": [{"nodeName": "a", "byUser": by_user}]}
        status = {"removedInRelease": "1.25", "requestCount": 4 * len(users)}
        return {
            "apiVersion": "apiserver.openshift.io/v1",
            "kind": "APIRequestCount",
            "metadata": {"name": "cronjobs.v1beta1.batch"},
            "status": status | {"currentHour": hour, "last24h": [hour, {}, hour]},
        }

    definition = crd("apiserver.openshift.io", "APIRequestCount", "v1")
    definition["spec"]["scope"] = "Cluster"
    create(cluster, CRDS, definition)
    cluster.apiserver.wait_for(
        lambda: (
            not apply(cluster, counted("system:kube-controller-manager"), check=False).returncode
        )
    )
    assert "Only Kubernetes' own controllers call" in cli(*plan_of(cluster)).stdout
    apply(cluster, counted("system:kube-controller-manager", "jane"))
    table = cli(*plan_of(cluster), code=3).stdout
    cluster.kubectl("delete", "apirequestcounts", "--all")
    assert "Stop the calls to batch/v1beta1/cronjobs" in table
    assert "- by tool/1 as jane (4 calls)" in table


@pytest.mark.extended
def test_a_real_audit_log_gives_the_counts_of_the_proxys_own_report(serve):
    def counts(report):
        return {
            (row["group"], row["resource"], row["status"], c["verb"], c["user_agent"]): c[
                "forwarded"
            ]
            for row in report["apis"]
            for c in row["callers"]
            if c["user"] == "proxied"
        }

    with Sandbox("1.21.2") as old:
        proxy = serve(old, "--mode=observe")
        audit.sweep(old, proxy.kubeconfig, "proxied")
        apply(old, OLD_INGRESS, kubeconfig=proxy.kubeconfig)
        for path in ("/apis/apps/v1beta1/deployments", *["/apis/batch/v1beta1/cronjobs"] * 3):
            call(proxy.kubeconfig, "GET", path)
        own = counts(cli_json("report", "--url", proxy.metrics_url, code=3))
        time.sleep(0.5)  # an event is written after its response
        logged = cli_json("report", "-t1.22", "--audit-log", old.directory / "audit.log", code=3)
        from_own_log = cli_json("report", "-t1.22", "--audit-log", proxy.log, code=3)
    assert len(own) >= 8
    assert counts(logged) == own == counts(from_own_log)
