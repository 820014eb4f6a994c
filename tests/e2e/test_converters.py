"""A real apiserver stores each old manifest and its conversion, and must end up with the same."""

import json

import pytest

from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.convert.converting import Goal
from kube_discovery_proxy.manifests.draft import applied
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.objects import kind_of
from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.support.marks import in_test_all
from tests.support.old_manifests import OLD

PRESERVE = "x-kubernetes-preserve-unknown-fields"
WORKLOADS = ("deployments", "daemonsets", "replicasets", "networkpolicies")
FLAGS = {
    "1.17.5": [
        "--insecure-port=0",
        *(f"--runtime-config=extensions/v1beta1/{each}=true" for each in WORKLOADS),
    ],
    "1.29.4": ["--feature-gates=ValidatingAdmissionPolicy=true"],
    "1.32.3": ["--feature-gates=DynamicResourceAllocation=true"],
}


def collection(cluster, item):
    root = f"/apis/{item['apiVersion']}"
    resources = json.loads(cluster.request("GET", root)[1])["resources"]
    found = next(r for r in resources if r["kind"] == item["kind"] and "/" not in r["name"])
    return f"{root}{'/namespaces/default' * found['namespaced']}/{found['name']}"


def create(cluster, item):
    status, answer = cluster.request("POST", collection(cluster, item), item)
    assert status == 201, (item, answer)
    return json.loads(answer)


def take(cluster, new, created):
    """What the server holds, as the new version shows it. A review is not stored, only answered."""
    if new["kind"].endswith("Review"):
        # The server lists a user's rules in no fixed order.
        return {
            key: sorted(value, key=str) if isinstance(value, list) else value
            for key, value in created["status"].items()
        }
    path = f"{collection(cluster, new)}/{new['metadata']['name']}"
    held = json.loads(cluster.request("GET", path)[1])
    cluster.request("PATCH", path, {"metadata": {"finalizers": None}})
    cluster.request("DELETE", path, {"propagationPolicy": "Background"})
    cluster.apiserver.wait_for(lambda: cluster.request("GET", path)[0] == 404)
    held["metadata"] = held["metadata"].get("labels")
    held["status"] = None
    spec = held.get("spec", {})
    if spec.pop("preserveUnknownFields", False):
        for version in spec["versions"]:
            schema = version.setdefault("schema", {})
            preserve(schema.setdefault("openAPIV3Schema", {"type": "object"}))
    if "deprecated-v1beta1-empty-selector" in str(spec.get("selector")):
        del spec["selector"]  # how v1 shows a selector that matches nothing
    return held


def preserve(schema):
    """What `preserveUnknownFields: true` means, in the words of v1."""
    if schema.get("type") == "object" and "additionalProperties" not in schema:
        schema[PRESERVE] = True
    fields = [value for name, value in schema.get("properties", {}).items() if name != "metadata"]
    for inner in filter(None, [*fields, schema.get("items"), schema.get("additionalProperties")]):
        preserve(inner)


def converted(item, release):
    old = kind_of(Cursor(item))
    return applied(item, Goal(bool, Release.parse(release)).edits(item, old))


@pytest.mark.parametrize(
    ("first", "last"),
    [pair if pair[0] in ("1.21.2", "1.34.3") else in_test_all(*pair) for pair in OLD],
)
def test_old_and_new_mean_the_same(first, last):
    cluster = Sandbox(first, "--runtime-config=api/all=true", *FLAGS.get(first, ()))
    with cluster:
        early = [create(cluster, item) for item in OLD[first, last] if first != last]
        if early:
            cluster.stop()
            cluster.flags = ()
            cluster.start(last)
        for number, old in enumerate(OLD[first, last]):
            new = converted(old, last)
            meant = take(cluster, new, early[number] if early else create(cluster, old))
            assert take(cluster, new, create(cluster, new)) == meant, old
