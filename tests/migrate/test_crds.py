"""The rules of `migrate crds`. tests/e2e has its promises, on a real apiserver."""

import json

import pytest

from tests.support.manifests import application
from tests.support.storing import CRDS
from tests.support.vendor import NUMBER, TEXT, version

NAME = "topics.queue.test"
TOPIC = ("queue.test", "topics", "default", "a")
WRITER = ("helm", "v1beta1")
STATUS = f"/apis/{CRDS[0]}/v1/{CRDS[1]}/{NAME}/status"


def mapping(**fields):
    return {"type": "object", "properties": fields}


def listing(**fields):
    return {"type": "array", "items": mapping(**fields)}


def has_topic(cluster, old=None, new=None, spec=None, served=True, writer=WRITER, **options):
    versions = version("v1", **new or {}), version("v1beta1", served=served, **old or {})
    cluster.install("queue.test", "Topic", *versions, stored=["v1beta1"], **options)
    cluster.add("queue.test/v1beta1/Topic", "a", writer, spec=spec or {"size": 1})


def definition(cluster):
    return cluster.objects[*CRDS, "", NAME]


async def migrate(cluster, *flags, code=0):
    (item,) = (await cluster.json("migrate", "crds", NAME, *flags, code=code))["items"]
    return item


async def test_a_trial_writes_nothing_and_a_run_trims_the_status_last(cluster):
    has_topic(cluster)
    assert ((await migrate(cluster))["state"], cluster.writes()) == ("would_migrate", [])
    item = await migrate(cluster, "--write")
    assert (item["state"], item["rewritten"]) == ("migrated", 1)
    assert cluster.writes() == ["/apis/queue.test/v1/namespaces/default/topics/a", STATUS]
    assert definition(cluster)["status"]["storedVersions"] == ["v1"]
    (entry,) = cluster.objects[TOPIC]["metadata"]["managedFields"]
    assert (entry["manager"], entry["apiVersion"]) == ("helm", "queue.test/v1")


LOSSES = {
    "a field": ({"gone": TEXT}, {}, {"gone": "x"}, "spec.gone"),
    "inside a list": (
        {"list": listing(kept=TEXT, gone=TEXT)},
        {"list": listing(kept=TEXT)},
        {"list": [{"kept": "x"}, {"kept": "x", "gone": "x"}]},
        "spec.list[1].gone",
    ),
    "a value that is not the default": (
        {"gone": NUMBER | {"default": 1}},
        {},
        {"gone": 2},
        "spec.gone",
    ),
}


@pytest.mark.parametrize(("old", "new", "spec", "field"), LOSSES.values(), ids=LOSSES)
async def test_a_loss_is_refused_before_any_write_or_else_saved(cluster, old, new, spec, field):
    has_topic(cluster, old, new, spec)
    item = await migrate(cluster, "--write", code=3)
    assert f"default/a would lose {field}." in item["problems"][0]
    await migrate(cluster, "--allow-field-loss")
    assert (cluster.writes(), list(cluster.folder.glob("state/**/*.json"))) == ([], [])
    await migrate(cluster, "--write", "--allow-field-loss")
    (backup,) = cluster.folder.glob("state/backups/**/*.json")
    assert json.loads(backup.read_text())["spec"] == spec


async def test_a_default_that_nobody_set_is_no_loss(cluster):
    has_topic(cluster, {"gone": NUMBER | {"default": 1}})
    assert (await migrate(cluster, "--write"))["state"] == "migrated"


@pytest.mark.parametrize(
    ("old", "webhook", "state"),
    [({"gone": TEXT}, False, "refused"), ({}, True, "refused"), ({}, False, "migrated")],
)
async def test_an_unserved_version_must_be_known_to_lose_nothing(cluster, old, webhook, state):
    has_topic(cluster, old, served=False, webhook=webhook)
    item = await migrate(cluster, "--write", code=(0, 3))
    assert (item["state"], bool(cluster.writes())) == (state, state == "migrated")


@pytest.mark.parametrize("change", [{"generation": 3}, {"uid": "another"}])
async def test_a_crd_that_changes_meanwhile_is_migrated_anew_before_it_is_trimmed(cluster, change):
    def change_the_crd(exchange):
        if "dryRun" not in exchange.target:
            definition(cluster)["metadata"] |= change

    has_topic(cluster)
    cluster.before_write = change_the_crd
    await migrate(cluster, "--write")
    assert [path == STATUS for path in cluster.writes()] == [False, False, True]


async def test_a_crd_that_keeps_changing_is_not_trimmed(cluster):
    def change_the_crd(exchange):
        if "dryRun" not in exchange.target:
            definition(cluster)["metadata"]["generation"] += 1

    has_topic(cluster)
    cluster.before_write = change_the_crd
    assert "keeps changing" in (await migrate(cluster, "--write", code=3))["problems"][0]
    assert STATUS not in cluster.writes()


@pytest.mark.parametrize("status", [403, 422, 500])
@pytest.mark.parametrize("in_dry_run", [True, False])
async def test_an_object_that_is_not_rewritten_keeps_the_status(cluster, status, in_dry_run):
    def fail(exchange):
        if "/topics/" in exchange.path and ("dryRun" in exchange.target) == in_dry_run:
            return status, {"message": "no"}
        return None

    has_topic(cluster)
    cluster.before_write = fail
    assert (await migrate(cluster, "--write", code=3))["state"] == "refused"
    assert len(cluster.writes()) == (0 if in_dry_run else 1)
    assert definition(cluster)["status"]["storedVersions"] == ["v1beta1", "v1"]


def racing(cluster, key, change):
    """Let somebody else change an object just before the first real write to it."""

    def before_write(exchange):
        if exchange.path.endswith(f"/{key[3]}") and "dryRun" not in exchange.target:
            cluster.before_write = lambda exchange: None
            change(cluster.objects[key]["metadata"])
            cluster.put(key[0], key[1], cluster.objects[key])

    cluster.before_write = before_write


async def test_a_writer_who_comes_meanwhile_keeps_its_fields(cluster):
    has_topic(cluster)
    entry = {"manager": "late", "operation": "Update", "apiVersion": "queue.test/v1"}
    racing(cluster, TOPIC, lambda metadata: metadata["managedFields"].append(entry))
    await migrate(cluster, "--write")
    assert entry in cluster.objects[TOPIC]["metadata"]["managedFields"]


async def test_an_owner_that_is_added_meanwhile_stays(cluster):
    has_topic(cluster)
    old = {"apiVersion": "queue.test/v1beta1", "kind": "Topic", "name": "a"}
    late = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "late"}
    metadata = {"name": "owned", "namespace": "default", "ownerReferences": [old]}
    cluster.put("", "configmaps", {"metadata": metadata})
    key = ("", "configmaps", "default", "owned")
    await migrate(cluster)
    assert cluster.writes() == []
    racing(cluster, key, lambda metadata: metadata["ownerReferences"].append(late))
    await migrate(cluster, "--write")
    owners = cluster.objects[key]["metadata"]["ownerReferences"]
    assert owners == [old | {"apiVersion": "queue.test/v1"}, late]


@pytest.mark.parametrize(("rendered", "noted"), [("v1beta1", True), ("v1", False)])
async def test_the_guard_is_told_what_argo_cd_still_renders(cluster, rendered, noted):
    has_topic(cluster, writer=("argocd-controller", "v1beta1"))
    cluster.add_application(application("shop", f"queue.test/{rendered}/Topic/a"))
    await migrate(cluster, "--write")
    annotations = cluster.objects[TOPIC]["metadata"].get("annotations", {})
    assert ("queue.test/v1beta1" in json.dumps(annotations)) == noted


@pytest.mark.parametrize(
    ("spec", "is_synced", "flags", "storage"),
    [
        ({"size": 1}, False, ["--write"], "v1"),
        ({"size": 1}, False, [], "v1beta1"),
        ({"size": 1}, True, ["--write"], "v1beta1"),
        ({"gone": "x"}, False, ["--write"], "v1beta1"),
        ({"gone": "x"}, False, ["--write", "--allow-field-loss"], "v1"),
    ],
)
async def test_when_the_storage_version_moves(cluster, spec, is_synced, flags, storage):
    cluster.install("queue.test", "Topic", version("v1beta1", gone=TEXT), version("v1"))
    cluster.add("queue.test/v1beta1/Topic", "a", WRITER, spec=spec)
    holder = application("crds", f"apiextensions.k8s.io/v1/CustomResourceDefinition/{NAME}")
    holder["spec"]["syncPolicy"] = {"automated": {}} if is_synced else {}
    cluster.add_application(holder)
    await migrate(cluster, "--store=v1", *flags, code=(0, 3))
    assert [v["name"] for v in definition(cluster)["spec"]["versions"] if v["storage"]] == [storage]
    assert bool(list(cluster.folder.glob("state/**/*.json"))) == ("--allow-field-loss" in flags)


async def test_an_object_that_the_storage_version_refuses_stops_it(cluster):
    has_topic(cluster, {"a": TEXT}, {"a": TEXT | {"enum": ["y"]}}, {"a": "x"})
    item = await migrate(cluster, "--write", code=3)
    assert ("spec.a must be y" in item["problems"][0], cluster.writes()) == (True, [])


def has_dependent(cluster):
    owner = {"apiVersion": "queue.test/v1beta1", "kind": "Topic", "name": "a", "uid": "1"}
    metadata = {"name": "owned", "namespace": "default", "ownerReferences": [owner]}
    cluster.put("", "configmaps", {"metadata": metadata})


@pytest.mark.parametrize("refusing", ["/configmaps/owned", "/topics/a", "/status"])
@pytest.mark.parametrize("flags", [[], ["--store=v1"]])
async def test_whatever_would_be_refused_is_found_before_the_first_write(cluster, refusing, flags):
    names = ["v1beta1", "v1"] if flags else ["v1", "v1beta1"]
    cluster.install("queue.test", "Topic", *map(version, names), stored=[] if flags else names[1:])
    cluster.add("queue.test/v1beta1/Topic", "a", WRITER, spec={"size": 1})
    has_dependent(cluster)
    cluster.before_write = lambda exchange: exchange.path.endswith(refusing) and (403, {})
    for write in ([], ["--write"]):
        assert (await migrate(cluster, *flags, *write, code=3))["state"] == "refused"
    assert cluster.writes() == []
