"""Helm releases, CRDs and other callers on real apiservers, and whether the advice then works."""

import base64
import gzip
import json
import time

import pytest

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from kube_discovery_proxy.sources.helm_releases import MAX_RELEASE_BYTES
from tests.support import audit
from tests.support.clients import call, chart, cli, cli_json, helm, helm_binary, run
from tests.support.manifests import (
    CRDS,
    NEW_INGRESS,
    OLD_INGRESS,
    application,
    apply,
    crd,
    create,
    install,
)


@pytest.fixture(scope="module")
def cluster():
    with Sandbox("1.34.3") as sandbox:
        yield sandbox


def plan_of(sandbox):
    return "plan", "--kubeconfig", sandbox.kubeconfig("direct")


def test_a_release_blocks_and_after_the_advised_steps_survives_the_upgrade(tmp_path):
    secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: {{ .Values.a }}}}"
    with Sandbox("1.21.2") as old:

        def upgrade(name, manifest, **options):
            directory = chart(tmp_path / name, manifest, secret.replace("}}}}", "}} }}"))
            flags = "--install", f"--namespace={name}", "--create-namespace", "--set=a=s3cret"
            return helm(old.kubeconfig(), "upgrade", name, directory, *flags, **options)

        for name in ("advised", "hasty", "ignored"):
            upgrade(name, OLD_INGRESS)
        in_config_maps = "install", "maps", chart(tmp_path / "maps", OLD_INGRESS)
        run(
            helm_binary(),
            f"--kubeconfig={old.kubeconfig()}",
            *in_config_maps,
            env={"HELM_DRIVER": "configmap"},
        )
        table = cli(*plan_of(old), code=3).stdout
        assert "even after the chart is fixed" in " ".join(table.split())
        assert max(map(len, table.splitlines())) <= 80

        def uid(namespace):
            get = "get", "ingress/shop", f"-n={namespace}", "-ojsonpath={.metadata.uid}"
            return old.kubectl(*get, check=False).stdout

        before, keep = uid("advised"), "helm.sh/resource-policy=keep"
        assert keep in table
        old.kubectl("annotate", "-n=advised", "ingress/shop", keep)
        for name in ("advised", "hasty"):
            upgrade(name, NEW_INGRESS)
        old.kubectl("annotate", "-n=advised", "ingress/shop", "helm.sh/resource-policy-")
        assert (uid("advised"), uid("hasty")) == (before, "")
        result = cli(*plan_of(old), "-ojson", code=3)
        assert list(json.loads(result.stdout)["uses"][0]["applications"]) == [
            "Helm release ignored/ignored",
            "Helm release default/maps",
        ]
        assert "s3cret" not in table + result.stdout + result.stderr
        assert {event["verb"] for event in old.audit("direct")} == {"get", "list"}
        assert audit.deprecated(old.audit("direct")) == set()

        old.stop()
        old.start("1.22.4")
        upgrade("advised", NEW_INGRESS)
        assert uid("advised") == before
        assert "no matches for kind" in upgrade("ignored", NEW_INGRESS, code=1).stderr


def test_a_release_that_is_damaged_or_too_large_is_listed_as_not_read(cluster):
    create(cluster, "/api/v1/namespaces", {"metadata": {"name": "odd"}})
    for name, content in {
        "big": gzip.compress(bytes(MAX_RELEASE_BYTES + 1)),
        "bad": b"s3cret",
    }.items():
        labels = {"owner": "helm", "name": name, "version": "1", "status": "deployed"}
        stored = {"release": base64.b64encode(content).decode()}
        item = {"metadata": {"name": name, "labels": labels}, "stringData": stored}
        create(cluster, "/api/v1/namespaces/odd/secrets", item)
    assert cli_json(*plan_of(cluster), "-n", "odd")["not_read"] == [
        "Helm release odd/bad: its stored form is damaged.",
        "Helm release odd/big: it is larger than 32 MiB after gunzip.",
    ]


def test_a_stored_version_blocks_until_the_advised_steps_are_taken(cluster, tmp_path):
    install(cluster, "vendor.test", "Widget", "v1beta1")
    apply(cluster, "{apiVersion: vendor.test/v1beta1, kind: Widget, metadata: {name: w}}")
    apply(cluster, crd("vendor.test", "Widget", "v1", "v1beta1"))
    (tmp_path / "policy").write_text("removals: [vendor.test/v1beta1]")
    plan, dropped = (
        (*plan_of(cluster), "--config", tmp_path / "policy"),
        crd("vendor.test", "Widget", "v1"),
    )
    assert "storedVersions" in apply(cluster, dropped, check=False).stderr
    table = cli(*plan, code=3).stdout
    assert "1.35" not in table.splitlines()[0]
    assert max(map(len, table.splitlines())) <= 80

    (stored,) = cli_json(*plan, code=3)["stored_versions"]
    folder = binaries.kubernetes("kubectl", cluster.release).parent
    for step in stored["steps"]:
        run(
            "/bin/sh",
            "-ec",
            step,
            env={"PATH": str(folder), "KUBECONFIG": str(cluster.kubeconfig())},
        )
    cli(*plan)
    apply(cluster, dropped)
    cluster.kubectl("get", "widgets.v1.vendor.test/w")


def test_an_application_in_a_version_that_is_deprecated_not_served_or_gone(cluster):
    install(cluster, "argoproj.io", "Application", "v1alpha1")
    install(cluster, "old.test", "Thing", "v1", {"name": "v1beta2", "deprecated": True})
    unserved = {"name": "v1beta1", "served": False}
    apply(
        cluster, crd("old.test", "Thing", "v1", {"name": "v1beta2", "deprecated": True}, unserved)
    )
    used = [f"old.test/{version}/Thing/t" for version in ("v1", "v1beta2", "v1beta1", "v1alpha1")]
    apply(cluster, application("a", *used, "traefik.containo.us/v1alpha1/Middleware/m"))
    uses = cli_json(*plan_of(cluster), "--mode=compatible", code=3)["uses"]
    cluster.kubectl("delete", "application/a")
    assert [
        (use["api"], use["problem"], use["removed_by"], use["replacement"]) for use in uses
    ] == [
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
    assert "own controllers, which need no fix" in cli(*plan_of(cluster)).stdout
    apply(cluster, counted("system:kube-controller-manager", "jane"))
    table = cli(*plan_of(cluster), code=3).stdout
    cluster.kubectl("delete", "apirequestcounts", "--all")
    assert "Stop the calls to batch/v1beta1/cronjobs" in table
    assert "- 4 by tool/1 as jane" in table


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
    assert len(own) >= 8
    assert counts(logged) == own
