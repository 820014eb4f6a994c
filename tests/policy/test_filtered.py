import json
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Api, Version
from kube_discovery_proxy.kube import discovery
from kube_discovery_proxy.policy import filtered
from tests.support import served
from tests.support.served import aggregated, encode, filter_aggregated, offered, view

GROUPS = ["extensions", "networking.k8s.io", "policy", "apps", "ex.io"]
VERSIONS = ["v1", "v1beta1", "v1alpha1"]
PLURALS = ["ingresses", "podsecuritypolicies", "deployments", "widgets"]

plurals = st.lists(st.sampled_from(PLURALS), min_size=1, unique=True)
clusters = st.dictionaries(
    st.sampled_from(GROUPS), st.dictionaries(st.sampled_from(VERSIONS), plurals, min_size=1)
)
parts = st.tuples(*(st.sampled_from([*names, "*"]) for names in (GROUPS, VERSIONS, PLURALS)))
rules = st.lists(parts.map("/".join), max_size=2)
policies = st.fixed_dictionaries(
    {
        "mode": st.sampled_from(["preferred", "strict", "compatible"]),
        "exclude": rules,
        "keep": rules,
        "deny": st.sampled_from(["none", "none", "removed"]),
    }
).map(json.dumps)


def filtered_by(policy, document, **options):
    catalog = discovery.read_aggregated(encode(document))
    return filter_aggregated(document, replace(view(policy), catalog=catalog), **options)


@given(clusters, st.sampled_from(["mode: preferred", "mode: compatible"]))
def test_no_kind_is_lost_outside_strict_and_rules(cluster, policy):
    offer = offered(filtered_by(policy, aggregated(cluster)))
    watched = {(api.split("/")[0], api.split("/")[2]) for api, swept in offer.items() if swept}
    for api in offered(aggregated(cluster)):
        group, _, plural = api.split("/")
        new_group = lifecycle.TWINS.get(Api(group, "v1beta1", plural))
        assert {(group, plural), (new_group, plural)} & watched


@given(clusters)
def test_preferred_shows_a_resource_once(cluster):
    offer = offered(filtered_by("", aggregated(cluster)))
    names = [tuple(api.split("/")[::2]) for api, swept in offer.items() if swept]
    assert len(names) == len(set(names))


@given(clusters, policies)
def test_no_listed_version_or_group_is_emptied(cluster, policy):
    for item in filtered_by(policy, aggregated(cluster))["items"]:
        assert item["versions"]
        assert all(version["resources"] for version in item["versions"])


@given(clusters, policies)
def test_filtering_twice_equals_filtering_once(cluster, policy):
    once = filtered_by(policy, aggregated(cluster))
    assert filtered_by(policy, once) == once


@given(clusters, policies)
def test_legacy_and_aggregated_agree(cluster, policy):
    judged = view(policy, cluster)
    legacy = {}
    for group in filtered.filter_group_list(served.group_list(cluster), judged)["groups"]:
        name = group["name"]
        assert group == filtered.filter_group(served.group(cluster, name), judged)
        assert group["preferredVersion"] == group["versions"][0]
        for version in (entry["version"] for entry in group["versions"]):
            document = served.resource_list(cluster, name, version)
            entries = filtered.filter_resource_list(document, judged, name, version)["resources"]
            parents = entries[::2]
            children = entries[1::2]
            assert [c["name"] for c in children] == [f"{p['name']}/status" for p in parents]
            legacy |= {f"{name}/{version}/{p['name']}": "watch" in p["verbs"] for p in parents}
    assert legacy == offered(filtered_by(policy, aggregated(cluster)))


def as_client_go_reads(cluster, policy, form, charts):
    """(group/version, name, kind, verbs) of each entry, in the order of preference."""
    if form == "aggregated":
        for item in filtered_by(policy, aggregated(cluster), charts=charts)["items"]:
            for version in item["versions"]:
                api = f"{item['metadata']['name']}/{version['version']}"
                for entry in version["resources"]:
                    yield api, entry["resource"], entry["responseKind"]["kind"], entry["verbs"]
        return
    judged = view(policy, cluster)
    down = set() if charts else None
    for group in filtered.filter_group_list(served.group_list(cluster), judged, down)["groups"]:
        assert group["preferredVersion"] == group["versions"][0]
        for version in group["versions"]:
            names = group["name"], version["version"]
            document = served.resource_list(cluster, *names)
            kept = filtered.filter_resource_list(document, judged, *names, charts=charts)
            for entry in kept["resources"]:
                yield version["groupVersion"], entry["name"], entry["kind"], entry["verbs"]


@given(clusters, policies, st.sampled_from(["legacy", "aggregated"]))
def test_charts_get_the_direct_list_and_nothing_else_gets_more(cluster, policy, form):
    entries = list(as_client_go_reads(cluster, policy, form, charts=True))
    assert {(api, kind) for api, _, kind, verbs in entries if {"list", "watch"} <= set(verbs)} == {
        (f"{group}/{version}", served.kind_of(plural))
        for group, versions in cluster.items()
        for version, plurals in versions.items()
        for plural in plurals
    }
    real = [entry for entry in entries if not entry[1].endswith("/")]
    assert real == list(as_client_go_reads(cluster, policy, form, charts=False))
    judged = view(policy, cluster)
    for api, name, _, verbs in real:
        assert "watch" not in verbs or judged.verdict(Api(*api.split("/"), name)).state == "shown"


def test_a_chart_entry_has_no_alias_and_only_subresources_of_another_kind():
    document = aggregated({"ex.io": {"v1": ["widgets"]}})
    (entry,) = document["items"][0]["versions"][0]["resources"]
    scale = {"responseKind": {"kind": "Scale"}, "verbs": ["get"]}
    entry |= {"shortNames": ["w"], "categories": ["all"], "scope": "Cluster"}
    entry["subresources"] = [
        {"subresource": "status", "responseKind": entry["responseKind"]},
        {"subresource": "scale", **scale},
    ]
    same = {"singularResource": "", "scope": "Cluster"}
    (item,) = filtered_by("exclude: [ex.io]", document, charts=True)["items"]
    assert item["versions"][0]["resources"] == [
        {"resource": "widgets/", "responseKind": entry["responseKind"], "verbs": served.VERBS}
        | same,
        {"resource": "widgets/scale"} | scale | same,
    ]


def test_unknown_fields_survive():
    document = aggregated({"policy": served.OLD["policy"]})

    def levels(root):
        version = root["items"][0]["versions"][1]
        return [root, root["items"][0], version, version["resources"][-1]]

    for level in levels(document):
        level["future"] = {"a": [1]}
    assert [level["future"] for level in levels(filtered_by("", document))] == [{"a": [1]}] * 4


def test_a_subresource_with_no_parent_is_judged_by_its_own_name():
    entries = [{"name": f"{name}/console", "kind": ""} for name in ("machines", "disks")]
    document = {"groupVersion": "sub.io/v1", "resources": entries}
    catalog = {"sub.io": (Version("v1", discovery.read_resources(encode(document))),)}
    judged = replace(view("exclude: [sub.io/v1/disks]"), catalog=catalog)
    assert (
        filtered.filter_resource_list(document, judged, "sub.io", "v1")["resources"] == entries[:1]
    )


def test_a_version_that_is_empty_upstream_is_not_dropped():
    document = aggregated({"ex.io": {"v1": ["widgets"], "v2": [], "v3": None}})
    assert filtered_by("", document) == document
