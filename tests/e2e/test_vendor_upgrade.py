"""What `plan` finds of a vendor's upgrade, before it and after it, and what its commands repair."""

import json
import time

import pytest
import yaml

from tests.support.clients import chart, cli, cli_json, helm, shell
from tests.support.manifests import CRDS, apply, backdate, config_map, crd, create, custom
from tests.support.meddling import killed_at
from tests.support.planning import found_by
from tests.support.vendor import NUMBER, TEXT, Vendor, details, steps, version

pytestmark = pytest.mark.extended

BETA = version("v1beta1", old=TEXT)
STABLE = version("v1", old=TEXT)


@pytest.fixture
def vendor(cluster, tmp_path):
    vendor = Vendor(cluster, tmp_path)
    yield vendor
    cluster.kubectl("delete", "crd", vendor.name, "--ignore-not-found")


def test_a_version_that_stays_is_judged_too_and_a_kind_that_is_not_given_is_named(vendor, cluster):
    vendor.installs(version("v1", old=TEXT, mode=TEXT, extra={"type": "string", "default": "d"}))
    vendor.apply("fine", "v1", size=1, mode="a")
    vendor.apply("odd", "v1", old="x", mode="b")
    create(cluster, CRDS, crd(vendor.group, "Gadget", "v1"))
    result = vendor.plan(vendor.next(version("v1", mode=TEXT | {"enum": ["a"]})), code=3)
    assert details(result) == [
        ("invalid", True, "default/odd", "spec.mode must be a"),
        ("pruned", True, "default/odd", "spec.old is not in the schema"),
    ]
    assert result["findings"][0]["places"][0]["last_writer"] == "first"
    assert any(f"was given: Gadget.{vendor.group}" in note for note in result["notes"])
    table = cli("plan", vendor.flag, vendor.next(version("v1", old=TEXT, mode=TEXT))).stdout
    assert table.startswith("No API blocks the install of 1 new CRD;")
    assert "discovery" not in table


def test_no_later_step_is_due_until_the_cluster_serves_the_new_version(vendor):
    vendor.installs(BETA)
    vendor.apply("a", "v1beta1", size=1)
    table = cli("plan", vendor.flag, vendor.next(STABLE), code=3).stdout
    assert steps(table) == {1: []}
    policy = yaml.safe_load(
        cli("plan", vendor.flag, vendor.next(STABLE), "-oconfig", code=3).stdout
    )
    old, new = (f"{vendor.group}/{name}/Widget" for name in ("v1beta1", "v1"))
    assert policy["removals"] == [{"api": old, "replacement": new}]


def test_a_rule_of_the_next_storage_version_blocks_the_plan_and_the_migration(vendor):
    stable = version("v1", rules=[{"rule": "self.size < 5", "message": "too large"}])
    vendor.installs(version("v1beta1"), stable)
    vendor.apply("small", "v1beta1", size=1)
    vendor.apply("large", "v1beta1", size=9)
    result = vendor.plan(vendor.next(stable), code=3)
    assert details(result) == [("invalid", True, "default/large", "spec is refused: too large")]
    (item,) = cli_json("migrate", "crds", vendor.name, "--store=v1", vendor.flag, code=3)["items"]
    assert item["problems"][0].startswith("default/large does not fit v1: spec is refused")


@pytest.mark.parametrize("is_moved", [False, True])
def test_an_object_that_lacks_a_required_field_stops_the_migration(vendor, is_moved):
    beta = version("v1beta1", id=TEXT)
    stable = version("v1", ["id"], id=TEXT)
    vendor.installs(beta, stable)
    vendor.apply("a", "v1beta1", size=1)
    if is_moved:
        vendor.installs(stable, beta)
    flag = vendor.next(stable)
    assert details(vendor.plan(flag, code=3)) == [
        ("invalid", True, "default/a", "spec.id is required")
    ]
    for write in ([], ["--write"]):
        command = "migrate", "crds", vendor.name, "--store=v1", vendor.flag, *write
        (item,) = cli_json(*command, code=3)["items"]
        assert item["problems"][0].startswith("default/a does not fit v1: spec.id is required.")
    stored = vendor.cluster.kubectl(
        "get", "crd", vendor.name, "-ojsonpath={.status.storedVersions}"
    )
    assert json.loads(stored.stdout) == ["v1beta1", "v1"][: 1 + is_moved]


def test_an_owner_in_a_version_that_is_gone_is_found_and_moved(vendor, cluster):
    vendor.installs(STABLE, BETA)
    uid = json.loads(vendor.apply("a", "v1", size=1).stdout)["metadata"]["uid"]
    owner = {"apiVersion": f"{vendor.group}/v1beta1", "kind": "Widget", "name": "a", "uid": uid}
    apply(cluster, config_map("owned", ownerReferences=[owner]))
    assert found_by(vendor.plan(vendor.next(STABLE), code=3), "owner_references")
    vendor.installs(STABLE)
    (found,) = vendor.plan(code=3)["findings"]
    assert found["places"] == [
        {"object": "default/owned", "detail": "configmaps", "cluster": "admin"}
    ]
    assert "The ownerReferences of 1 object." in " ".join(
        shell(found["commands"][0]).stdout.split()
    )
    assert vendor.plan()["findings"] == []
    with cluster.garbage_collector(cluster.kubeconfig()):
        cluster.kubectl("delete", f"{vendor.name}/a", "--cascade=foreground", "--timeout=60s")
    assert "NotFound" in cluster.kubectl("get", "configmap/owned", check=False).stderr


def test_a_policy_that_matches_only_the_old_version_denies_again_once_it_is_moved(vendor, cluster):
    def police(*versions):
        rule = {"apiGroups": [vendor.group], "apiVersions": versions, "resources": ["widgets"]}
        spec = {"matchConstraints": {"resourceRules": [rule | {"operations": ["*"]}]}}
        spec["validations"] = [{"expression": "object.spec.size < 5"}]
        apply(cluster, custom(f"{kinds}", "small", spec=spec))
        binding = {"policyName": "small", "validationActions": ["Deny"]}
        apply(cluster, custom(f"{kinds}Binding", "small", spec=binding))
        time.sleep(2)

    kinds = "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy"
    vendor.installs(STABLE, BETA)
    police("v1beta1")
    assert vendor.apply("a", "v1", check=False, size=9).returncode
    assert [each["step"] for each in vendor.plan(vendor.next(STABLE), code=3)["findings"]] == [3]
    vendor.installs(STABLE)
    cluster.apiserver.wait_for(lambda: not vendor.apply("a", "v1", check=False, size=9).returncode)
    (found,) = vendor.plan(code=3)["findings"]
    assert found["places"] == [{"object": "ValidatingAdmissionPolicy small", "cluster": "admin"}]
    police("v1beta1", "v1")
    assert vendor.apply("b", "v1", check=False, size=9).returncode
    assert vendor.plan()["findings"] == []
    cluster.kubectl("delete", "validatingadmissionpolicy/small")


def test_a_writer_whose_version_lacks_a_new_default_is_found_and_moved(vendor):
    vendor.installs(STABLE, BETA)
    vendor.apply("a", "v1beta1", size=1)
    vendor.plan()
    vendor.installs(version("v1", old=TEXT, more=NUMBER | {"default": 1}), BETA)
    assert "not declared in schema" in vendor.apply("a", "v1", "other", False, old="x").stderr
    (found,) = vendor.plan(code=3)["findings"]
    shell(found["commands"][0])
    vendor.apply("a", "v1", "other", old="x")
    vendor.plan()


def test_a_stored_version_that_is_not_served_is_named_and_then_the_next_crd_is_taken(vendor):
    vendor.installs(BETA)
    vendor.apply("a", "v1beta1", size=1)
    vendor.installs(STABLE, BETA | {"served": False})
    (found,) = found_by(vendor.plan("--fail-on=deprecated", code=2), "stored_versions")
    assert found_by(vendor.plan(vendor.next(STABLE), code=3), "stored_versions")[0]["blocks"]
    shell(found["commands"][0])
    apply(vendor.cluster, crd(vendor.group, "Widget", STABLE))
    vendor.apply("a", "v1", size=2)


def test_a_release_with_a_kind_whose_crd_was_deleted_can_be_upgraded_again(vendor, cluster):
    vendor.installs(STABLE)
    kept = json.dumps(config_map("kept"))
    folder = vendor.folder / "chart"
    widget = json.dumps(custom(f"{vendor.group}/v1/Widget", "a"))
    helm(cluster.kubeconfig(), "install", "orphan", chart(folder, kept, widget))
    cluster.kubectl("delete", "crd", vendor.name)
    upgrade = cluster.kubeconfig(), "upgrade", "orphan", chart(folder, kept)
    assert "no matches for kind" in helm(*upgrade, code=1).stderr
    (found,) = vendor.plan(code=3)["findings"]
    shell(found["commands"][0])
    helm(*upgrade)
    helm(cluster.kubeconfig(), "uninstall", "orphan")


def test_an_uninstall_that_has_failed_on_a_removed_version_can_be_finished(vendor, cluster):
    vendor.installs(STABLE, BETA)
    widget = json.dumps(custom(f"{vendor.group}/v1beta1/Widget", "a"))
    config = cluster.kubeconfig()
    older = {"version": "3.19.0"}
    helm(config, "install", "stuck", chart(vendor.folder / "chart", widget), **older)
    vendor.installs(STABLE, BETA | {"served": False})
    helm(config, "uninstall", "stuck", code=1, **older)
    assert "uninstalling" in helm(config, "status", "stuck", **older).stdout
    (found,) = found_by(vendor.plan(code=3), "helm_releases")
    shell(found["commands"][0])
    helm(config, "uninstall", "stuck", **older)
    assert cluster.kubectl("get", vendor.name, "-oname").stdout == ""


def test_the_storage_version_moves_only_after_what_it_would_erase_is_saved(vendor, tmp_path):
    vendor.installs(BETA, version("v1"))
    vendor.apply("a", "v1beta1", size=1, old="kept")
    command = "migrate", "crds", vendor.name, "--store=v1", "--write", vendor.flag
    (item,) = cli_json(*command, code=3)["items"]
    assert "spec.old is not in the schema" in item["problems"][0]
    flags = "--allow-field-loss", f"--backup-dir={tmp_path}/saved"
    assert killed_at(vendor.cluster, tmp_path, 1, *command[:-1], *flags)
    (saved,) = (tmp_path / "saved").rglob("*.json")
    assert json.loads(saved.read_text())["spec"]["old"] == "kept"


def test_a_field_of_the_status_stops_the_move_of_the_storage_version_before_it_is_made(vendor):
    beta = version("v1beta1") | {"subresources": {"status": {}}}
    fields = beta["schema"]["openAPIV3Schema"]["properties"]
    fields["status"] = {"type": "object", "properties": {"phase": TEXT}}
    vendor.installs(beta, version("v1"))
    vendor.apply("a", "v1beta1", size=1)
    path = f"/apis/{vendor.group}/v1beta1/namespaces/default/widgets/a/status"
    assert vendor.cluster.request("PATCH", path, {"status": {"phase": "up"}})[0] == 200
    before = vendor.cluster.request("GET", vendor.path)
    for write in ([], ["--write"]):
        command = "migrate", "crds", vendor.name, "--store=v1", vendor.flag, *write
        (item,) = cli_json(*command, code=3)["items"]
        assert "status is not in the schema" in item["problems"][0]
    assert vendor.cluster.request("GET", vendor.path) == before


def test_an_unserved_version_is_served_again_so_that_what_is_lost_can_be_saved(vendor, tmp_path):
    vendor.installs(BETA)
    vendor.apply("a", "v1beta1", size=1, old="kept")
    vendor.installs(version("v1"), BETA | {"served": False})
    flags = "--write", "--allow-field-loss", f"--backup-dir={tmp_path}/saved", vendor.flag
    (item,) = cli_json("migrate", "crds", vendor.name, *flags, code=3)["items"]
    shell(item["problems"][0].split("`")[1])
    time.sleep(1.5)
    backdate(vendor.cluster, vendor.name)
    cli("migrate", "crds", vendor.name, *flags)
    (saved,) = (tmp_path / "saved").rglob("*.json")
    assert json.loads(saved.read_text())["spec"]["old"] == "kept"
