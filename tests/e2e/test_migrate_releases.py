"""`migrate releases`, with real helm, through real upgrades."""

import gzip
import json
import random
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from kube_discovery_proxy.gitops import release_record
from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from kube_discovery_proxy.sandbox.process import Process
from tests.support import audit
from tests.support.clients import (
    PROXY,
    ROOT,
    chart,
    cli,
    cli_json,
    helm_binary,
    run,
    shell,
    with_helm,
)
from tests.support.fleet import b64
from tests.support.manifests import NEW_INGRESS, OLD_INGRESS, apply, custom, flux, install
from tests.support.meddling import killed_at, meddling
from tests.support.planning import found_by

SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:\n  a: {{ .Values.a }}"
HOOK = """
apiVersion: rbac.authorization.k8s.io/%s
kind: Role
metadata: {name: hook, annotations: {helm.sh/hook: "pre-upgrade,pre-rollback"}}
"""
OLD = (OLD_INGRESS, HOOK % "v1beta1")
NEW = (NEW_INGRESS, HOOK % "v1")
PSP = """
apiVersion: policy/v1beta1
kind: PodSecurityPolicy
metadata: {name: p}
spec: {seLinux: &any {rule: RunAsAny}, runAsUser: *any, fsGroup: *any, supplementalGroups: *any}
"""


class Release:
    """Each has a namespace of its own name."""

    def __init__(self, cluster, folder, name, binary=None, driver="secret"):
        self.cluster = cluster
        self.folder = folder / name
        self.name = name
        self.binary = binary or helm_binary()
        self.driver = driver

    def helm(self, *args, **options):
        config = f"--kubeconfig={self.cluster.kubeconfig()}", f"--namespace={self.name}"
        env = {"HELM_DRIVER": self.driver, "KUBECACHEDIR": tempfile.mkdtemp(dir=self.folder.parent)}
        return run(self.binary, *config, *args, env=env, **options)

    def upgrade(self, manifests, **options):
        flags = "--install", "--create-namespace", "--set=a=s3cret"
        return self.helm(
            "upgrade", self.name, chart(self.folder, *manifests, SECRET), *flags, **options
        )

    def uid(self):
        get = "get", "ingress/shop", f"-n={self.name}", "-ojsonpath={.metadata.uid}"
        return self.cluster.kubectl(*get, check=False).stdout

    def records(self):
        get = "get", self.driver, f"-n={self.name}", "-lowner=helm", "-ojson"
        return [item["data"] for item in json.loads(self.cluster.kubectl(*get).stdout)["items"]]


def product(cluster, *args, **options):
    result = cli(*args, f"--kubeconfig={cluster.kubeconfig('direct')}", **options)
    assert "s3cret" not in result.stdout + result.stderr
    return result.stdout


def migrate(cluster, *args, **options):
    return json.loads(product(cluster, "migrate", "releases", "-ojson", *args, **options))["items"]


def test_a_mended_release_survives_the_upgrade_and_rolls_back(tmp_path):
    helm3 = binaries.program("helm", "kubernetes-helm==3.19.0")
    with Sandbox("1.21.2") as cluster:
        early, hasty = (Release(cluster, tmp_path, name) for name in ("early", "hasty"))
        late = Release(cluster, tmp_path, "late", helm3, "configmap")
        for release in (early, early, late, late, hasty):
            release.upgrade(OLD)
        uids = (early.uid(), late.uid())
        records = early.records()
        hasty.upgrade(NEW)
        assert hasty.uid() == ""  # why `plan` says to repair the record first

        table = product(cluster, "plan", code=3)
        assert "Helm release hasty/hasty: revision 1" in table
        assert max(len(line) for line in table.splitlines() if "--write" not in line) <= 80
        assert [item["state"] for item in migrate(cluster, code=3)] == ["would_migrate"] * 3
        made = [event for event in cluster.audit("direct") if "dryRun" not in event["requestURI"]]
        assert {event["verb"] for event in made} == {"get", "list"}
        assert audit.deprecated(cluster.audit("direct")) == set()

        (item,) = migrate(cluster, "early", "--write")
        assert item["kept"] == ["Ingress early/shop"]
        assert {path.stat().st_mode & 0o777 for path in Path(item["backup"]).iterdir()} == {0o600}
        shell(item["restore"], cluster)
        assert early.records() == records
        migrate(cluster, "early/early", "--write")
        early.upgrade(NEW)

        cluster.stop()
        cluster.start("1.22.4")
        assert "no matches for kind" in late.upgrade(NEW, code=1).stderr
        shell(next(line for line in table.splitlines() if "releases -t" in line))
        assert found_by(json.loads(product(cluster, "plan", "-ojson")), "helm_history") == []
        for release in (early, late):
            release.upgrade(NEW)
            release.helm("rollback", release.name, "1")
        assert (early.uid(), late.uid()) == uids


@pytest.fixture(scope="module")
def cluster():
    with Sandbox("1.21.2") as sandbox:
        yield sandbox


@pytest.mark.parametrize("write", [5, 6, 7, 8])
@pytest.mark.extended
def test_killed_at_any_write_its_backups_are_whole_and_a_second_run_ends_it(
    cluster, tmp_path, write
):
    """Four dry runs, the annotation, and three records."""
    release = Release(cluster, tmp_path, f"killed-{write}")
    for _ in range(3):
        release.upgrade(OLD)
    records = release.records()
    command = ("migrate", "releases", release.name, "--write")
    assert killed_at(cluster, tmp_path, write, *command)
    uid = release.uid()
    (restore,) = (
        line.partition("restore: ")[2]
        for line in (tmp_path / "killed.log").read_text().splitlines()
    )
    migrate(cluster, release.name, "--write")
    assert migrate(cluster, release.name)[0]["state"] == "up_to_date"
    shell(f"kubectl replace -f {restore.split()[-1]}", cluster)
    assert release.records() == records
    release.helm("rollback", release.name, "1")
    assert release.uid() == uid


def test_a_record_that_changes_meanwhile_is_read_again(cluster, tmp_path):
    release = Release(cluster, tmp_path, "busy")
    pending = [True]
    release.upgrade(OLD)

    def step(method, target):
        if method == "PUT" and "dryRun" not in target and pending and pending.pop():
            release.upgrade(OLD)

    with meddling(cluster, tmp_path, step) as config:
        cli("migrate", "releases", "busy", "--write", f"--kubeconfig={config}")
    history = json.loads(release.helm("history", "busy", "-ojson").stdout)
    assert [revision["status"] for revision in history] == ["superseded", "deployed"]
    assert migrate(cluster, "busy")[0]["state"] == "up_to_date"


def test_one_that_is_pending_or_cannot_be_converted_is_left_alone(cluster, tmp_path):
    pending, odd = (Release(cluster, tmp_path, name) for name in ("pending", "odd"))
    pending.upgrade(OLD)
    cluster.kubectl(
        "label", "secret", "-n=pending", "-lowner=helm", "status=pending-upgrade", "--overwrite"
    )
    odd.upgrade([OLD_INGRESS.replace("spec: {", "spec: {tls: [{secretName: A_s3cret}], ")])
    odd.upgrade(OLD)
    records = odd.records(), pending.records()
    first, second = (
        item["problems"][0] for item in migrate(cluster, "odd", "pending", "--write", code=3)
    )
    assert (first.startswith("Revision 1: extensions"), "pending-upgrade" in second) == (True, True)
    assert (odd.records(), pending.records()) == records


def test_a_403_names_the_right(cluster, tmp_path):
    Release(cluster, tmp_path, "guarded").upgrade(OLD[1:])
    cluster.kubectl("create", "role", "read", "-n=guarded", "--verb=list", "--resource=secrets")
    cluster.kubectl("create", "rolebinding", "read", "-n=guarded", "--role=read", "--user=nobody")
    command = "migrate", "releases", "--write", f"--kubeconfig={cluster.kubeconfig('nobody')}"
    assert "Grant list on secrets" in cli(*command, code=1).stderr
    for flags in (command, command[:2] + command[3:]):
        (item,) = cli_json(*flags, "-n", "guarded", code=3)["items"]
        assert item["problems"] == ["Not allowed; grant update on secrets."]


@pytest.mark.extended
def test_a_kind_with_no_replacement_is_dropped_only_on_request_and_once_it_is_gone(tmp_path):
    with Sandbox("1.23.6") as cluster:
        release = Release(cluster, tmp_path, "secured")
        release.upgrade([PSP, NEW_INGRESS])
        assert "--drop-removed" in product(cluster, "plan", "-t1.25", code=3)
        assert (
            "still served"
            in migrate(cluster, "-t1.25", "--write", "--drop-removed", code=3)[0]["problems"][0]
        )
        cluster.stop()
        cluster.start("1.29.4")
        assert "give --drop-removed" in migrate(cluster, "--write", code=3)[0]["problems"][0]
        uid = release.uid()
        migrate(cluster, "--write", "--drop-removed")
        release.upgrade([NEW_INGRESS])
        assert release.uid() == uid


def test_a_twin_that_the_target_still_serves_moves_by_the_advised_annotation(cluster, tmp_path):
    def plan():
        return " ".join(product(cluster, "plan", "-t1.21", "-n=twin", "--fail-on=never").split())

    release = Release(cluster, tmp_path, "twin")
    release.upgrade([OLD_INGRESS])
    uid = release.uid()
    annotate = ("annotate", "ingress/shop", "-n=twin")
    assert "Annotate each live object with helm.sh/resource-policy=keep" in plan()
    cluster.kubectl(*annotate, "helm.sh/resource-policy=keep")
    release.upgrade([NEW_INGRESS])
    cluster.kubectl(*annotate, "helm.sh/resource-policy-")
    assert release.uid() == uid != ""
    assert "Annotate" not in plan()


def test_a_misspelled_namespace_is_no_all_clear(cluster):
    flags = f"--kubeconfig={cluster.kubeconfig()}", "-n", "default,defualt", "--require-complete"
    assert "There is no namespace defualt." in cli("plan", *flags, code=4).stdout
    assert "There is no namespace defualt." in cli("migrate", "releases", *flags, code=1).stderr


HELMS = pytest.mark.parametrize("version", ["3.19.0", "4.2.0"])


@HELMS
def test_in_any_order_the_ingress_keeps_its_uid_and_uninstall_removes_it(
    cluster, tmp_path, version
):
    release = Release(cluster, tmp_path, f"order-{version[0]}", helm_binary(version))
    release.upgrade([OLD_INGRESS])
    uid = release.uid()
    fix = ("fix", "-t1.22", "--write", release.folder)
    (release.folder / "values.yaml").write_text("a: b")
    refusal = " ".join(cli(*fix, env=with_helm(), code=3).stderr.split())
    advised = refusal.split("`")[1].split()
    (item,) = json.loads(product(cluster, *advised, "-n", release.name, "-ojson"))["items"]
    release.upgrade([OLD_INGRESS])  # the old chart
    assert release.uid() == uid
    cli(*fix, "--allow-group-change", env=with_helm())
    release.helm("upgrade", release.name, release.folder)
    assert release.uid() == uid
    if version == "3.19.0":  # it refuses a rollback across groups, until the records are repaired
        release.helm("rollback", release.name, "2", code=1)
        assert release.uid() == uid
        product(cluster, *advised, "-n", release.name)
    for revision in ("2", "1"):
        release.helm("rollback", release.name, revision)
        assert release.uid() == uid
    if version == "3.19.0":
        release.helm("uninstall", release.name)
    else:
        shell(item["unkeep"][0], cluster)
        release.upgrade([])
    assert release.uid() == ""


@HELMS
def test_a_run_that_fails_is_undone_and_a_rollback_after_it_deletes_nothing(
    cluster, tmp_path, version
):
    release = Release(cluster, tmp_path, f"failed-{version[0]}", helm_binary(version))
    writes = []
    for _ in range(3):
        release.upgrade(OLD)
    uid = release.uid()
    records = release.records()

    def step(method, target):
        if method == "PUT" and "dryRun" not in target:
            writes.append(target)
            return (500, b"{}") if len(writes) == 2 else None
        return None

    with meddling(cluster, tmp_path, step) as config:
        cli("migrate", "releases", release.name, "--write", f"--kubeconfig={config}", code=3)
    assert release.records() == records
    assert (
        "resource-policy"
        not in cluster.kubectl("get", "ingress", "-n", release.name, "-oyaml").stdout
    )
    release.helm("rollback", release.name, "1")
    assert release.uid() == uid


def test_ctrl_c_between_two_writes_leaves_no_half(cluster, tmp_path):
    release = Release(cluster, tmp_path, "stopped")
    for _ in range(2):
        release.upgrade(OLD)

    def step(method, target):
        if method == "PUT" and "dryRun" not in target:
            process.popen.send_signal(signal.SIGINT)

    with meddling(cluster, tmp_path, step) as config:
        command = PROXY, "migrate", "releases", "stopped", "--write", f"--kubeconfig={config}"
        process = Process(command, tmp_path / "log")
        assert (process.popen.wait(), "Interrupted" in process.output()) == (130, True)
    assert migrate(cluster, "stopped")[0]["state"] == "up_to_date"


def test_no_restore_makes_two_revisions_deployed(cluster, tmp_path):
    def statuses():
        return [
            each["status"] for each in json.loads(release.helm("history", "twice", "-ojson").stdout)
        ]

    release = Release(cluster, tmp_path, "twice")
    release.upgrade(OLD)
    (first,) = migrate(cluster, "twice", "--write")
    release.upgrade(OLD)
    (second,) = migrate(cluster, "twice", "--write")
    shell(second["restore"], cluster)
    assert "has been modified" in shell(first["restore"], cluster, code=1).stderr
    assert statuses() == ["superseded", "deployed"]


def test_a_record_that_would_outgrow_its_secret_is_refused_by_the_trial_too(cluster, tmp_path):
    release = Release(cluster, tmp_path, "large")
    for _ in range(2):
        release.upgrade(OLD)
    path = "/api/v1/namespaces/large/secrets/sh.helm.release.v1.large.v1"
    stored = json.loads(cluster.request("GET", path)[1])["data"]["release"]
    record = json.loads(release_record.unpack(stored, in_secret=True)[1])
    for number in range(100):  # their conversion adds far more than gzip's sizes vary by
        pods = {"template": {"metadata": {"labels": {"app": f"a{number * 7919}"}}}}
        item = custom("apps/v1beta1/Deployment", f"d{number}", spec=pods)
        record["manifest"] += f"\n---\n{json.dumps(item)}"
    noise = b64(random.Random(0).randbytes(800_000))
    size = 1_030_000
    for _ in range(8):  # until it just fits
        packed = b64(
            gzip.compress(
                json.dumps(record | {"notes": noise[:size]}, separators=(",", ":")).encode()
            )
        )
        size += ((1 << 20) - 64 - len(packed)) * 99 // 100
    assert cluster.request("PATCH", path, {"stringData": {"release": packed}})[0] == 200
    records = release.records()
    for flags in ([], ["--write"]):
        (problem,) = migrate(cluster, "large", *flags, code=3)[0]["problems"]
    assert ("would outgrow" in problem, release.records()) == (True, records)
    shell(problem.split("`")[1], cluster)
    assert migrate(cluster, "large", "--write")[0]["state"] == "migrated"


def test_a_release_of_fluxs_is_refused_until_it_is_suspended(cluster, tmp_path):
    key = "\n    helm.toolkit.fluxcd.io/"
    labels = f"labels:{key}name: far{key}namespace: default"
    labelled = OLD_INGRESS.replace("{name: shop}", f"\n  name: shop\n  {labels}")
    Release(cluster, tmp_path, "fluxed").upgrade([labelled])
    install(cluster, "helm.toolkit.fluxcd.io", "HelmRelease", "v1")
    spec = {"releaseName": "fluxed", "storageNamespace": "fluxed"}
    apply(cluster, flux("HelmRelease", "far") | {"spec": spec})
    for flags in ([], ["-n=fluxed"]):
        (item,) = migrate(cluster, "fluxed", "--write", *flags, code=3)
        assert "HelmRelease default/far owns it" in item["problems"][0]
    apply(cluster, flux("HelmRelease", "far") | {"spec": spec | {"suspend": True}})
    assert migrate(cluster, "fluxed", "--write")[0]["state"] == "migrated"


def test_a_role_for_config_maps_alone_is_enough(cluster, tmp_path):
    Release(cluster, tmp_path, "mapped", driver="configmap").upgrade(OLD[1:])
    cluster.kubectl(
        "create", "role", "own", "-n=mapped", "--verb=list,update", "--resource=configmaps"
    )
    cluster.kubectl("create", "rolebinding", "own", "-n=mapped", "--role=own", "--user=nobody")
    flags = "-n=mapped", "--write", f"--kubeconfig={cluster.kubeconfig('nobody')}"
    assert cli_json("migrate", "releases", "mapped", *flags)["items"][0]["state"] == "migrated"


def test_a_backup_of_the_last_release_outlasts_a_new_run_and_still_restores(cluster, tmp_path):
    server = tmp_path / cluster.url.partition("://")[2].replace(":", "_")
    shutil.copytree(ROOT / "tests/released/backups-0.3.0", server)
    (saved,) = server.glob("releases/*/*.json")
    content = saved.read_bytes()
    release = Release(cluster, tmp_path, "released")
    cluster.kubectl("create", "namespace", "released")
    cluster.kubectl("create", "-f", saved)
    records = release.records()
    migrate(cluster, "released/shop", "--write", f"--backup-dir={tmp_path}")
    assert (release.records() != records, saved.read_bytes()) == (True, content)
    shell(f"kubectl replace -f {saved.parent}", cluster)
    assert release.records() == records
    assert "extensions/v1beta1" in release.helm("get", "manifest", "shop").stdout
    cluster.kubectl("delete", "-f", saved)
