"""`migrate crds`, judged by whether the version can then be dropped with nothing lost."""

import json
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from kube_discovery_proxy.sandbox.apiserver import Sandbox, kubeconfig_text
from tests.support.clients import cli, cli_json, shell
from tests.support.manifests import CRDS, application, apply, backdate, crd, create, install
from tests.support.meddling import killed_at, meddling
from tests.support.planning import found_by
from tests.support.webhook import Webhook, renaming, widget

GROUPS = (f"g{number}.test" for number in count())


@pytest.fixture(scope="module")
def cluster():
    with Sandbox("1.34.3") as sandbox:
        install(sandbox, "argoproj.io", "Application", "v1alpha1")
        yield sandbox


class Widgets:
    """A CRD whose objects were applied in v1beta1, and which now stores v1."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.group = next(GROUPS)
        self.name = f"widgets.{self.group}"
        self.policy = folder / "policy"
        self.policy.write_text(f"removals: [{self.group}/v1beta1]")
        self.flags = f"--kubeconfig={cluster.kubeconfig('direct')}", f"--config={self.policy}"

    def make(self, number=3, fields=None, installed=False):
        if not installed:
            install(self.cluster, self.group, "Widget", "v1beta1")
        self.apply("w0", "v1beta1", "first", size=1, old="kept")
        for n in range(1, number):
            create(self.cluster, self.path("v1beta1"), widget(f"w{n}", group=self.group, size=1))
        new = {"name": "v1"}
        if fields:
            spec = {"type": "object", "properties": fields}
            new["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
        self.serve(new, "v1beta1")

    def serve(self, *versions, long_ago=True):
        change = {"spec": {"versions": crd(self.group, "Widget", *versions)["spec"]["versions"]}}
        status, answer = self.cluster.request("PATCH", f"{CRDS}/{self.name}", change)
        assert status == 200, answer
        if long_ago:  # or each run would wait for writes that began before this change
            self.backdate()
        self.cluster.apiserver.wait_for(
            lambda: (
                [self.cluster.request("GET", self.path(v))[0] for v in ("v1", "v1beta1")]
                == [200, 200 if versions[1:] else 404]
            )
        )

    def backdate(self):
        backdate(self.cluster, self.name)

    def trim_by_hand(self):
        change = {"status": {"storedVersions": ["v1"]}}
        self.cluster.request("PATCH", f"{CRDS}/{self.name}/status", change)
        self.backdate()

    def path(self, version="v1"):
        return f"/apis/{self.group}/{version}/namespaces/default/widgets"

    def apply(self, name, version, manager, check=True, **spec):
        flags = "--server-side", f"--field-manager={manager}", "--validate=false"
        return apply(self.cluster, widget(name, version, self.group, **spec), *flags, check=check)

    def specs(self, version="v1"):
        items = json.loads(self.cluster.request("GET", self.path(version))[1])["items"]
        return {item["metadata"]["name"]: item["spec"] for item in items}

    def stored(self):
        return json.loads(self.cluster.request("GET", f"{CRDS}/{self.name}")[1])["status"][
            "storedVersions"
        ]

    def migrate(self, *flags, **options):
        (item,) = cli_json("migrate", "crds", *self.flags, *flags, **options)["items"]
        return item

    def survives_the_drop(self, before):
        self.serve("v1")
        assert self.specs() == before
        assert (
            'conflict with "first"' in self.apply("w0", "v1", "other", check=False, size=2).stderr
        )
        self.apply("w0", "v1", "first", size=3)
        assert "old" not in self.specs()["w0"]  # its owner is still known, and so can prune it


@pytest.fixture
def widgets(cluster, tmp_path):
    widgets = Widgets(cluster, tmp_path)
    yield widgets
    cluster.request("DELETE", f"{CRDS}/{widgets.name}")
    cluster.apiserver.wait_for(lambda: cluster.request("GET", f"{CRDS}/{widgets.name}")[0] == 404)


def writes(cluster):
    calls = cluster.audit("direct")
    return [
        e for e in calls if e["verb"] not in ("get", "list") and "dryRun" not in e["requestURI"]
    ]


def test_after_the_printed_command_the_version_can_be_dropped(cluster, widgets):
    widgets.make()
    patch = "patch", f"widgets.v1beta1.{widgets.group}/w0", "--type=merge"
    cluster.kubectl(*patch, '-p={"spec":{"a":1}}')
    cluster.kubectl(patch[0], f"widgets.v1.{widgets.group}/w0", patch[2], '-p={"spec":{"b":1}}')
    apply(cluster, application("writer", f"{widgets.group}/v1beta1/Widget/w0"))
    before = widgets.specs()
    written = len(writes(cluster))
    item = widgets.migrate(code=3)
    cluster.kubectl("delete", "application/writer")
    assert (item["state"], item["rewritten"], len(writes(cluster))) == ("would_migrate", 3, written)
    assert "Application default/writer still writes v1beta1" in item["warnings"][0]

    (found,) = found_by(cli_json("plan", *widgets.flags, code=3), "stored_versions")
    (step,) = found["commands"]
    assert f"    {step}\n" in cli("plan", *widgets.flags, code=3).stdout
    assert shell(step).stdout.startswith("1 CRD migrated, and 0 refused.")
    assert cli_json("plan", *widgets.flags)["findings"] == []
    widgets.survives_the_drop(before)
    for field in "ab":
        assert (
            "kubectl-patch" in widgets.apply("w0", "v1", "other", check=False, **{field: 2}).stderr
        )


def test_owners_that_name_a_version_which_is_gone_are_found_and_repaired(cluster, widgets):
    widgets.make()
    before = widgets.specs()
    for name in before:
        cluster.request("PATCH", f"{widgets.path()}/{name}", {})
    widgets.trim_by_hand()
    widgets.serve("v1")
    assert "invalid group/version" in widgets.apply("w0", "v1", "first", check=False, size=1).stderr
    (stale,) = cli_json("plan", widgets.flags[0], code=3)["findings"]
    assert stale["places"][0] == {
        "object": "default/w0",
        "last_writer": "first",
        "cluster": "direct",
    }
    assert "Those of 3 objects name v1beta1, so server-side apply fails." in stale["message"]
    shell(stale["commands"][0])
    widgets.survives_the_drop(before)


def test_a_field_that_would_be_erased_stops_it_until_that_is_allowed(cluster, widgets, tmp_path):
    widgets.make(fields={"size": {"type": "integer"}})
    written = len(writes(cluster))
    for flags in ([], ["--write"]):
        item = widgets.migrate(widgets.name, "--config=/dev/null", *flags, code=3)
        assert item["problems"][0].startswith("default/w0 would lose spec.old.")
    assert len(writes(cluster)) == written
    item = widgets.migrate("--write", "--allow-field-loss", f"--backup-dir={tmp_path}/saved")
    (saved,) = Path(item["backup"]).iterdir()
    assert (json.loads(saved.read_text())["spec"]["old"], saved.stat().st_mode & 0o777) == (
        "kept",
        0o600,
    )
    assert widgets.stored() == ["v1"]


def test_a_field_that_a_webhook_renames_is_no_loss(cluster, widgets):
    with Webhook(cluster, widgets.group, renaming("old", "new")) as webhook:
        webhook.install()
        widgets.make(installed=True)
        assert "could no longer remove spec.old" in widgets.migrate(code=3)["problems"][0]
        widgets.apply("w0", "v1", "first", size=1, new="kept")
        assert widgets.migrate("--write")["state"] == "migrated"
        assert widgets.specs()["w0"] == {"size": 1, "new": "kept"}


@pytest.mark.parametrize("write", [1, 7, 8, 9, 10, 11])
def test_killed_at_any_step_it_loses_nothing_and_a_second_run_ends_it(
    cluster, widgets, tmp_path, write
):
    """Seven dry runs, three rewrites, and the status."""
    widgets.make()
    before = widgets.specs()
    assert killed_at(cluster, tmp_path, write, "migrate", "crds", widgets.name, "--write")
    assert widgets.specs() == before
    widgets.backdate()
    widgets.migrate(widgets.name, "--write")
    widgets.survives_the_drop(before)


@pytest.mark.extended
def test_beside_a_busy_writer_with_conflicts_and_an_expired_page(cluster, widgets, tmp_path):
    widgets.make(300)
    stop = threading.Event()
    numbers = count(1)
    faults = [b"{}", b"{}"]

    def keep_writing():
        while not stop.wait(0.02):
            write(f"w{(number := next(numbers)) % 50 + 2}", number)

    def write(name, number):
        assert (
            cluster.request("PATCH", f"{widgets.path()}/{name}", {"spec": {"n": number}})[0] == 200
        )
        last[name] = number

    def step(method, target):
        if method == "PATCH" and target.endswith("/w1") and "w1" not in last:
            write("w1", -1)
        if "continue=" in target and "/v1/" in target and faults:
            return 410, faults.pop()
        return None

    last = {}
    before = widgets.specs()
    with ThreadPoolExecutor() as pool, meddling(cluster, tmp_path, step) as config:
        writer = pool.submit(keep_writing)
        try:
            assert (
                widgets.migrate(widgets.name, "--write", f"--kubeconfig={config}")["rewritten"]
                == 300
            )
        finally:
            stop.set()
        writer.result()
    assert (faults, 409 in [e["responseStatus"]["code"] for e in writes(cluster)]) == ([], True)
    widgets.survives_the_drop(before | {name: {"size": 1, "n": n} for name, n in last.items()})


def test_an_object_that_admission_denies_keeps_the_status_untrimmed(cluster, widgets):
    widgets.make()
    rule = {
        "apiGroups": [widgets.group],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": ["*"],
    }
    hook = {
        "name": "no.hook.test",
        "rules": [rule],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    hook |= {"clientConfig": {"url": "https://127.0.0.1:1"}}
    hook["matchConditions"] = [
        {"name": "a", "expression": "request.name == 'w1' && !request.dryRun"}
    ]
    path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    create(cluster, path, {"metadata": {"name": "no"}, "webhooks": [hook]})
    time.sleep(2)  # until the apiserver has heard of it
    item = widgets.migrate("--write", code=3)
    assert item["problems"][0].startswith('default/w1: the webhook "no.hook.test" stops it')
    assert (item["rewritten"], widgets.stored()) == (2, ["v1beta1", "v1"])
    cluster.request("DELETE", f"{path}/no")
    time.sleep(2)
    before = widgets.specs()
    widgets.migrate("--write")
    widgets.survives_the_drop(before)


def test_a_403_names_each_right_until_all_are_granted(cluster, widgets):
    widgets.make()
    nobody = f"--kubeconfig={cluster.kubeconfig('nobody')}"
    granted = []
    assert (
        "Grant list on customresourcedefinitions" in cli("migrate", "crds", nobody, code=1).stderr
    )
    right = "list", "customresourcedefinitions", "apiextensions.k8s.io"
    while right:
        granted.append(right)
        rule = dict(
            zip(("verbs", "resources", "apiGroups"), ([each] for each in right), strict=True)
        )
        create(
            cluster,
            "/apis/rbac.authorization.k8s.io/v1/clusterroles",
            {"metadata": {"name": f"r{len(granted)}"}, "rules": [rule]},
        )
        cluster.kubectl(
            "create",
            "clusterrolebinding",
            f"r{len(granted)}",
            f"--clusterrole=r{len(granted)}",
            "--user=nobody",
        )
        item = widgets.migrate(widgets.name, "--write", nobody, "--fail-on=never")
        named = re.search(
            r"grant (\w+) on (\S+) in the API group (\S+)\.", "".join(item["problems"])
        )
        right = named and named.groups()
        assert right not in granted
    assert (widgets.stored(), len(granted)) == (["v1"], 5)


def test_a_crd_that_is_named_is_rewritten_though_its_status_was_trimmed_by_hand(cluster, widgets):
    widgets.make()
    before = widgets.specs()
    widgets.trim_by_hand()
    assert widgets.migrate(widgets.name, "--write", "--config=/dev/null")["rewritten"] == 3
    widgets.survives_the_drop(before)


def test_an_object_whose_namespace_was_removed_by_force_is_not_taken_for_gone(cluster, widgets):
    install(cluster, widgets.group, "Widget", "v1beta1")
    create(cluster, "/api/v1/namespaces", {"metadata": {"name": "forced"}})
    create(
        cluster,
        widgets.path("v1beta1").replace("default", "forced"),
        widget("lost", group=widgets.group),
    )
    widgets.make(installed=True)
    cluster.request("DELETE", "/api/v1/namespaces/forced")
    cluster.request("PUT", "/api/v1/namespaces/forced/finalize", {"metadata": {"name": "forced"}})
    cluster.apiserver.wait_for(
        lambda: cluster.request("GET", "/api/v1/namespaces/forced")[0] == 404
    )
    before = widgets.specs()
    written = len(writes(cluster))
    for flags in ([], ["--write"]):
        problem = widgets.migrate(*flags, code=3)["problems"][0]
    assert (widgets.stored(), len(writes(cluster))) == (["v1beta1", "v1"], written)

    shell(problem.split("`")[1], cluster)
    widgets.migrate("--write")
    widgets.survives_the_drop(before)
    assert b'"lost"' in cluster.request("GET", f"/apis/{widgets.group}/v1/widgets")[1]


@pytest.mark.extended
def test_a_create_that_is_held_in_admission_while_the_storage_version_moves(cluster, widgets):
    widgets.make()
    widgets.serve("v1beta1", "v1")
    path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    rule = {"apiGroups": [widgets.group], "operations": ["CREATE"]}
    rule |= {"apiVersions": ["*"], "resources": ["*"]}
    hook = {"name": "slow.hook.test", "rules": [rule], "sideEffects": "None", "timeoutSeconds": 8}
    hook |= {"admissionReviewVersions": ["v1"], "failurePolicy": "Ignore"}
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor() as pool:
        hook["clientConfig"] = {"url": f"https://127.0.0.1:{silent.getsockname()[1]}"}
        create(cluster, path, {"metadata": {"name": "slow"}, "webhooks": [hook]})
        time.sleep(1)  # until the apiserver has heard of it
        held = pool.submit(
            create, cluster, widgets.path("v1beta1"), widget("held", group=widgets.group)
        )
        with silent.accept()[0]:
            widgets.serve("v1", "v1beta1", long_ago=False)
            widgets.migrate("--write")
            held.result()
    cluster.request("DELETE", f"{path}/slow")
    widgets.serve("v1")
    assert sorted(widgets.specs()) == ["held", "w0", "w1", "w2"]


def test_one_write_in_the_old_version_blocks_again_and_names_its_writer(cluster, widgets):
    widgets.make()
    widgets.migrate("--write")
    cli("plan", *widgets.flags)
    widgets.apply("w1", "v1beta1", "old-operator", extra=1)
    before = widgets.specs()
    table = cli("plan", *widgets.flags, code=3).stdout
    assert "- default/w1 by old-operator" in table
    widgets.backdate()
    shell(next(line for line in table.splitlines() if "migrate crds" in line))
    cli("plan", *widgets.flags)
    widgets.survives_the_drop(before)


def test_a_printed_command_reaches_the_cluster_and_the_policy_that_were_chosen(
    cluster, widgets, tmp_path
):
    widgets.make()
    (tmp_path / "a b").write_text(kubeconfig_text({"server": "https://127.0.0.1:1"}, {}, "other"))
    env = {"KUBECONFIG": f"{tmp_path}/a b:{cluster.kubeconfig('direct')}"}
    env["KUBE_DISCOVERY_PROXY_CONFIG"] = widgets.policy.name
    table = cli("plan", "--context=direct", env=env, cwd=tmp_path, code=3).stdout
    assert f"The cluster is {cluster.url} (context direct)" in table
    done = shell(next(line for line in table.splitlines() if "migrate crds" in line)).stdout
    assert (f"The cluster is {cluster.url}" in done, widgets.stored()) == (True, ["v1"])
