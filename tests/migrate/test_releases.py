"""The rules of `migrate releases`. tests/e2e has its promises, with real Helm."""

import json
from copy import deepcopy

import pytest

from kube_discovery_proxy.gitops import release_record
from tests.support import served
from tests.support.manifests import OLD_INGRESS, flux

INGRESS = ("networking.k8s.io", "ingresses", "default", "shop")


@pytest.fixture(autouse=True)
def _release(cluster):
    cluster.minor = "21"
    cluster.served = deepcopy(served.OLD)
    cluster.add_release("web", 1, OLD_INGRESS, "superseded")
    cluster.add_release("web", 2, OLD_INGRESS)
    cluster.put(INGRESS[0], INGRESS[1], {"metadata": {"name": "shop", "namespace": "default"}})


def state(cluster):
    """Whether each record is converted, and whether Helm is told to keep the live Ingress."""
    secrets = (item for key, item in sorted(cluster.objects.items()) if key[1] == "secrets")
    records = (release_record.unpack(s["data"]["release"], in_secret=True)[0] for s in secrets)
    is_kept = bool(cluster.objects[INGRESS]["metadata"].get("annotations"))
    return ["networking.k8s.io/v1" in record.manifest for record in records], is_kept


async def test_the_object_is_kept_first_and_the_current_record_is_written_last(cluster):
    await cluster.cli("migrate", "releases", code=3)
    assert cluster.writes() == []
    await cluster.cli("migrate", "releases", "--write")
    assert [path.rpartition("/")[2][-4:] for path in cluster.writes()] == ["shop", "b.v1", "b.v2"]
    assert state(cluster) == ([True, True], True)
    assert len(list(cluster.folder.glob("state/backups/**/*.json"))) == 2


@pytest.mark.parametrize("in_dry_run", [True, False])
async def test_a_write_that_fails_leaves_everything_as_it_was(cluster, in_dry_run):
    def fail(exchange):
        is_meant = exchange.path.endswith(".v2") and ("dryRun" in exchange.target) == in_dry_run
        return is_meant and (500, {"message": "no"})

    cluster.before_write = fail
    await cluster.cli("migrate", "releases", "--write", code=3)
    assert (state(cluster), bool(cluster.writes())) == (([False, False], False), not in_dry_run)


async def test_if_helm_has_written_meanwhile_the_object_stays_kept(cluster):
    def write_and_fail(exchange):
        if exchange.path.endswith(".v2") and "dryRun" not in exchange.target:
            cluster.add_release("web", 2, f"{OLD_INGRESS}# changed")
            return 500, {"message": "no"}
        return None

    cluster.before_write = write_and_fail
    await cluster.cli("migrate", "releases", "--write", code=3)
    assert state(cluster) == ([False, False], True)


@pytest.mark.parametrize("status", ["pending-upgrade", "pending-rollback", "uninstalling"])
async def test_a_release_that_helm_is_working_on_is_refused(cluster, status):
    cluster.add_release("web", 3, OLD_INGRESS, status)
    await cluster.cli("migrate", "releases", "--write", code=3)
    assert cluster.writes() == []


@pytest.mark.parametrize("is_suspended", [True, False])
async def test_a_release_of_fluxs_must_be_suspended(cluster, is_suspended):
    cluster.add_application(flux("HelmRelease", "web") | {"spec": {"suspend": is_suspended}})
    await cluster.cli("migrate", "releases", "--write", code=0 if is_suspended else 3)
    assert bool(cluster.writes()) == is_suspended


async def test_the_object_of_another_release_is_not_annotated(cluster):
    theirs = {"meta.helm.sh/release-name": "other"}
    cluster.objects[INGRESS]["metadata"]["annotations"] = dict(theirs)
    await cluster.cli("migrate", "releases", "--write")
    assert cluster.objects[INGRESS]["metadata"]["annotations"] == theirs


async def test_each_record_is_read_by_its_name_and_so_is_one_that_helm_adds(cluster):
    def upgrade(exchange):
        if "dryRun" not in exchange.target and exchange.path.endswith(".v1"):
            cluster.add_release("web", 3, OLD_INGRESS)

    cluster.before_write = upgrade
    await cluster.cli("migrate", "releases", "--write")
    assert state(cluster) == ([True, True, True], True)
    lists = [r.target for r in cluster.requests if r.path.endswith("default/secrets")]
    assert lists
    assert all("fieldSelector=metadata.name" in target for target in lists)


@pytest.mark.parametrize(("version", "code"), [("4.0.0", 3), ("4.1.0", 3), ("4.1.1", 0)])
async def test_a_helm_that_deletes_on_any_change_of_version_stops_it(cluster, version, code):
    helm = cluster.folder / "helm"
    helm.write_text(f"#!/bin/sh\necho v{version}+g1")
    helm.chmod(0o700)
    await cluster.cli("migrate", "releases", "--write", env={"PATH": cluster.folder}, code=code)
    assert bool(cluster.writes()) is not bool(code)


async def test_a_backup_can_replace_only_the_record_that_the_run_has_left(cluster):
    await cluster.cli("migrate", "releases", "--write")
    for file in cluster.folder.glob("state/backups/**/*.json"):
        saved = json.loads(file.read_text())["metadata"]
        live = cluster.objects["", "secrets", "default", saved["name"]]["metadata"]
        assert saved["resourceVersion"] == live["resourceVersion"]
