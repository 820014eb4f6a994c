"""What `plan`, `scan`, `fix` and `migrate` print, to the letter.

After a change that is meant, `UPDATE_GOLDEN=1 pytest tests/golden` writes the files anew.
"""

import json
import os
import re
import shlex
import tempfile
from pathlib import Path

import pytest

from tests.support import served
from tests.support.clients import chart, cli, with_helm
from tests.support.manifests import (
    NEW_INGRESS,
    OLD_INGRESS,
    application,
    crd,
    custom,
    flux,
    gated,
)
from tests.support.storing import Storing
from tests.support.vendor import TEXT, release, version

HERE = Path(__file__).parent
ANY_CODE = (0, 1, 2, 3, 4)
CRD = "apiextensions.k8s.io/v1/CustomResourceDefinition"
POLICY = "{apiVersion: policy/v1beta1, kind: PodSecurityPolicy, metadata: {name: strict}}"
BUDGET = """
apiVersion: policy/v1beta1
kind: PodDisruptionBudget
metadata: {name: shop}
spec: {minAvailable: 1, selector: {matchLabels: {app: shop}}}
"""
BETA = version("v1beta1", old=TEXT, new=TEXT)
STABLE = version("v1", new=TEXT)


def compare(name, command, result, folder):
    text = f"$ {command}\n{result.stdout}--- stderr\n{result.stderr}--- exit {result.returncode}\n"
    text = re.sub(r"(127\.0\.0\.1[:_])\d+", r"\1PORT", text.replace(str(folder), "/here"))
    path = HERE / "files" / f"{name}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()


def cases(commands, formats):
    return pytest.mark.parametrize(
        ("name", "command"),
        [
            (f"{name}.{form}", f"{command} -o {form}")
            for name, command in commands.items()
            for form in formats
        ],
        ids=lambda value: "" if " " in value else value,
    )


@pytest.fixture
def folder():
    """It has the same length in each run, since lines are wrapped."""
    with tempfile.TemporaryDirectory(prefix="golden-", dir="/tmp") as name:
        yield Path(name).resolve()


def old_cluster(cluster):
    cluster.add_application(
        application("shop", "extensions/v1beta1/Ingress/web", "ex.io/v1beta1/Widget/w")
    )
    cluster.add_application(application("psp", "policy/v1beta1/PodSecurityPolicy/strict"))
    cluster.add_application(application("far", destination={"server": "https://far.example"}))
    entry = ("default_b_policy_PodDisruptionBudget", "v1beta1")
    cluster.add_application(flux("Kustomization", "budgets", entry))
    cluster.add_release("web", 1, OLD_INGRESS, "superseded")
    cluster.add_release("web", 2, f"{OLD_INGRESS}---{BUDGET}")
    cluster.add_release("strict", 1, POLICY)
    cluster.add_release("orphan", 1, json.dumps(custom("gone.example/v1/Thing", "a")))
    ingress = {"metadata": {"name": "shop", "namespace": "default"}}
    cluster.put("networking.k8s.io", "ingresses", ingress)
    cluster.served["apiserver.openshift.io"] = {"v1": ["apirequestcounts"]}
    hour = {"byNode": [{"byUser": [{"username": "ci", "userAgent": "curl", "requestCount": 3}]}]}
    status = {"removedInRelease": "1.22", "requestCount": 4, "currentHour": hour}
    counted = {"metadata": {"name": "ingresses.v1beta1.extensions"}, "status": status}
    cluster.put("apiserver.openshift.io", "apirequestcounts", counted)
    labels = 'group="extensions",removed_release="1.22",resource="ingresses",version="v1beta1"'
    cluster.answers("/metrics", 200, b"apiserver_requested_deprecated_apis{%b} 1" % labels.encode())


def vendors_cluster(cluster):
    cluster.install("queue.test", "Broker", BETA, STABLE)
    cluster.install("queue.test", "Topic", STABLE, BETA, stored=["v1beta1"])
    cluster.install("queue.test", "User", STABLE, BETA, stored=["v1beta1"], webhook=True)
    cluster.install("queue.test", "Legacy", BETA)
    cluster.install("other.test", "Thing", "v1", {"name": "v1beta1", "deprecated": True})
    writer = ("argocd-controller", "v1beta1")
    cluster.add("queue.test/v1beta1/Broker", "fits", writer, spec={"size": 1})
    cluster.add("queue.test/v1beta1/Topic", "fits", writer, spec={"new": "x"})
    cluster.add("queue.test/v1beta1/User", "loses", writer, spec={"old": "x"})
    cluster.add("other.test/v1/Thing", "a", ("helm", "v1beta1"), ("operator", "v1alpha1"))
    owners = [{"apiVersion": "queue.test/v1beta1", "kind": "Topic", "name": "fits"}]
    owned = {"name": "owned", "namespace": "default", "ownerReferences": owners}
    cluster.put("", "configmaps", {"metadata": owned})
    cluster.add_application(application("shop", "queue.test/v1beta1/Topic/fits"))
    holder = application("crds", f"{CRD}/brokers.queue.test")
    holder["spec"]["syncPolicy"] = {"automated": {}}
    cluster.add_application(holder)
    paused = flux(
        "Kustomization", "paused", (f"_topics.queue.test_{CRD.replace('/v1/', '_')}", "v1")
    )
    cluster.add_application(paused | {"spec": {"suspend": True}})
    cluster.add_release("topics", 1, json.dumps(custom("queue.test/v1beta1/Topic", "b")))
    group = "admissionregistration.k8s.io"
    cluster.served[group] = {"v1": ["validatingwebhookconfigurations"]}
    rule = {"apiGroups": ["queue.test"], "apiVersions": ["v1beta1"], "resources": ["topics"]}
    webhook = {"metadata": {"name": "guard"}, "webhooks": [{"rules": [rule]}]}
    cluster.put(group, "validatingwebhookconfigurations", webhook)
    kinds = ("Broker", "Topic", "User")
    release(cluster.folder / "next", *(("queue.test", kind, STABLE) for kind in kinds))
    release(cluster.folder / "leap", ("queue.test", "Legacy", STABLE))


@cases(
    {
        "plan": "plan",
        "plan-policy": "plan -t 1.25 --exclude ex.io --exclude nothing.example",
        "plan-deny": "plan --no-keep-in-use --deny removed --no-protect-charts",
        "migrate-releases": "migrate releases -t 1.25",
        "migrate-releases-write": "migrate releases --write web orphan --drop-removed",
    },
    ["table", "json"],
)
async def test_an_upgrade_of_kubernetes(folder, name, command):
    async with Storing(folder, "21", served.OLD) as cluster:
        old_cluster(cluster)
        compare(name, command, await cluster.cli(*shlex.split(command), code=ANY_CODE), folder)


@cases({"plan-gaps": "plan --no-keep-in-use"}, ["table", "json", "yaml", "markdown", "config"])
async def test_what_was_not_read(folder, name, command):
    async with Storing(folder, "21", served.OLD | {"batch": {"v1": None}}) as cluster:
        old_cluster(cluster)
        cluster.add_application(application("broken", error="ComparisonError"))
        cluster.add_application(application("named", destination={"name": "prod"}))
        cluster.answers("/api/v1/secrets", 403)
        cluster.answers("/api/v1/namespaces/argocd/secrets", 403)
        cluster.answers("/metrics", 403)
        compare(name, command, await cluster.cli(*shlex.split(command), code=ANY_CODE), folder)


@cases(
    {
        "plan-plain": "plan",
        "plan-crds": "plan --crds next",
        "plan-leap": "plan --crds leap",
        "migrate-crds": "migrate crds --crds next",
        "migrate-crds-write": "migrate crds --crds next --write --allow-field-loss",
        "migrate-store": "migrate crds --store v1 brokers.queue.test topics.queue.test",
    },
    ["table", "json", "markdown"],
)
async def test_an_upgrade_of_a_vendor(folder, name, command):
    async with Storing(folder) as cluster:
        vendors_cluster(cluster)
        result = await cluster.cli(*shlex.split(command), cwd=folder, code=ANY_CODE)
        compare(name, command, result, folder)


def tree(folder):
    files = {
        "ingress.yaml": OLD_INGRESS,
        "budget.yaml": f"{BUDGET}---{NEW_INGRESS}",
        "policy.yaml": POLICY,
        "broken.yaml": "apiVersion: v1\nkind: [",
        "notes.md": "We once used extensions/v1beta1 Ingress.",
        "secret.yaml": json.dumps(custom("external-secrets.io/v1beta1/ExternalSecret", "a")),
        "fits.json": json.dumps(custom("queue.test/v1beta1/Topic", "fits", spec={"new": "x"})),
        "loses.json": json.dumps(custom("queue.test/v1beta1/Topic", "loses", spec={"old": "x"})),
        "crd.json": json.dumps(crd("queue.test", "Topic", BETA, STABLE)),
    }
    (folder / "tree").mkdir()
    for name, text in files.items():
        (folder / "tree" / name).write_text(text)
    chart(folder / "tree/chart", gated("policy/v1beta1", BUDGET))
    release(folder / "next", ("queue.test", "Topic", STABLE))


@cases(
    {"scan": "scan -t 1.25 tree", "scan-crds": "scan --crds next --ignore tree/broken.yaml tree"},
    ["table", "json", "markdown"],
)
def test_scan(folder, name, command):
    tree(folder)
    result = cli(*shlex.split(command), cwd=folder, env=with_helm(), code=ANY_CODE)
    compare(name, command, result, folder)


@cases(
    {
        "fix": "fix -t 1.25 tree",
        "fix-write": "fix -t 1.25 --write tree",
        "fix-crds": "fix --crds next tree",
    },
    ["diff", "json"],
)
def test_fix(folder, name, command):
    tree(folder)
    result = cli(*shlex.split(command), cwd=folder, env=with_helm(), code=ANY_CODE)
    compare(name, command, result, folder)
