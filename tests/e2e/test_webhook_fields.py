"""A conversion webhook that renames a field: `fix` through it, and the owners that lag behind."""

import json

import pytest
import yaml

from tests.support.clients import cli, cli_json, shell
from tests.support.manifests import apply, backdate, crd, custom
from tests.support.planning import found_by
from tests.support.vendor import NUMBER, TEXT, Vendor, version
from tests.support.webhook import Webhook, renaming

pytestmark = pytest.mark.extended

BETA = version("v1beta1", old=TEXT, mode=TEXT | {"default": "a"})
STABLE = version("v1", new=TEXT, mode=TEXT | {"default": "b"}, more=NUMBER | {"default": 1})


def convert(item):
    renaming("old", "new")(item)
    item.get("spec", {}).pop("more", None)


@pytest.fixture
def vendor(cluster, tmp_path):
    vendor = Vendor(cluster, tmp_path)
    with Webhook(cluster, vendor.group, convert) as webhook:
        webhook.install(crd(vendor.group, "Widget", STABLE, BETA))
        backdate(cluster, vendor.name)
        yield vendor
        cluster.kubectl("delete", "crd", vendor.name)


def manifest(vendor, name, **spec):
    file = vendor.folder / "repo" / f"{name}.yaml"
    file.parent.mkdir(exist_ok=True)
    file.write_text(yaml.safe_dump(custom(f"{vendor.group}/v1beta1/Widget", name, spec=spec)))
    return file


def test_fix_converts_what_the_live_object_proves_and_writes_nothing_to_the_cluster(vendor):
    proved = manifest(vendor, "proved", old="x")
    vendor.apply("proved", "v1beta1", old="x")
    manifest(vendor, "drifted", old="x")
    vendor.apply("drifted", "v1beta1", old="s3cret")
    manifest(vendor, "absent", old="x")
    flags = "fix", proved.parent, vendor.next(STABLE)
    known = vendor.cluster.kubectl("get", "crd", vendor.name, "-ojson").stdout
    unasked = cli(*flags, "--crds=-", input=known, code=3)
    assert (unasked.stdout, "--kubeconfig" in unasked.stderr) == ("", True)

    direct = f"--kubeconfig={vendor.cluster.kubeconfig('direct')}"
    said = " ".join(cli(*flags, direct, "--write", code=3).stderr.split())
    assert (
        f"widgets.v1.{vendor.group}/drifted -n default -o yaml`, which has spec.more, spec.new"
        in said
    )
    assert "only once the cluster has an object of that name" in said
    assert "s3cret" not in said
    # The old default is written out, and the new one is left to the apiserver.
    assert yaml.safe_load(proved.read_text())["spec"] == {"new": "x", "mode": "a"}
    writes = [e for e in vendor.cluster.audit("direct") if e["verb"] not in ("get", "list")]
    assert writes
    assert all("dryRun=All" in event["requestURI"] for event in writes)


def test_an_owner_that_is_gone_for_good_can_be_taken_out(vendor, cluster):
    vendor.apply("a", "v1beta1", "gone", old="x")
    vendor.apply("a", "v1", "present", new="x")
    cli("migrate", "crds", vendor.name, vendor.flag, code=3)
    live = cluster.kubectl("get", f"{vendor.name}/a", "--show-managed-fields", "-ojson").stdout
    entries = [e for e in json.loads(live)["metadata"]["managedFields"] if e["manager"] != "gone"]
    patch = json.dumps({"metadata": {"managedFields": entries}})
    cluster.kubectl("patch", f"{vendor.name}/a", "--type=merge", f"--patch={patch}")
    cli("migrate", "crds", vendor.name, "--write", vendor.flag)


@pytest.mark.parametrize("flags", [["--server-side"], []])
def test_no_migration_before_the_owner_has_applied_in_the_new_version(vendor, cluster, flags):
    def applies(name, **spec):
        item = custom(f"{vendor.group}/{name}/Widget", "a", spec=spec)
        return json.loads(apply(cluster, item, *flags, "-ojson").stdout)["spec"]

    applies("v1beta1", old="x", size=1)
    goal = vendor.next(STABLE)
    first = vendor.plan(goal, code=3)["findings"][0]
    assert (first["step"], first["places"][0]["detail"]) == (2, "spec.old")
    file = manifest(vendor, "a", old="x", size=1)
    (item,) = cli_json("migrate", "crds", vendor.name, "--write", vendor.flag, code=3)["items"]
    assert "could no longer remove spec.old" in item["problems"][0]

    shell(first["commands"][0], cwd=file.parent)
    apply(cluster, file.read_text(), *flags)
    for found in found_by(vendor.plan(goal, code=(0, 3)), "managed_fields"):
        assert found["step"] == 4
        shell(found["commands"][0])
    vendor.plan(goal)
    assert "new" not in applies("v1", size=1)
