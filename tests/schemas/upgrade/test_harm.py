"""The rules by which an object is followed. tests/upgrades has a real apiserver's word on them."""

import json

import pytest

from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.schemas.upgrade import harm, refusals
from kube_discovery_proxy.schemas.upgrade.passage import Passage
from tests.support.manifests import crd
from tests.support.vendor import NUMBER, TEXT, version

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
DEFAULTED = TEXT | {"default": "d"}
WEBHOOK = {"conversion": {"strategy": "Webhook", "webhook": {"clientConfig": {"url": "https://a"}}}}


def definition(*versions, **spec):
    document = crd("ex.io", "Widget", *versions)
    document["spec"] |= spec
    return Definition.of(document)


def writer(*names, version="v1", operation="Apply", **more):
    fields = {"f:spec": {f"f:{name}": {} for name in names}}
    return {"apiVersion": f"ex.io/{version}", "operation": operation, "fieldsV1": fields, **more}


def live(*writers, metadata=(), **spec):
    return {
        "metadata": {"name": "a", "managedFields": list(writers), **dict(metadata)},
        "spec": spec,
    }


def effects(now, coming, ratchets=True, **views):
    passage = Passage(now, coming, ratchets=ratchets)
    assert not passage.changes_nothing
    return [(found.weight.name, str(found.flaw)) for found in harm.effects(passage, views)]


def weights(*arguments, **views):
    return [weight for weight, _ in effects(*arguments, **views)]


def applied_by_a_client(**spec):
    entry = writer("a", "size", operation="Update")
    entry["fieldsV1"]["f:metadata"] = {"f:annotations": {f"f:{LAST_APPLIED}": {}}}
    annotations = {LAST_APPLIED: json.dumps({"spec": spec})}
    return live(entry, metadata={"annotations": annotations}, size=1, a="d")


@pytest.mark.parametrize(
    ("item", "if_dropped", "if_required"),
    [
        (live(writer("a", "size"), size=1, a="d"), ["HARM"], []),
        (live(writer("size"), size=1, a="d"), [], ["HARM"]),
        (live(writer("size"), size=1, a="from a webhook"), ["HARM"], []),
        (applied_by_a_client(size=1, a="d"), ["HARM"], []),
        (applied_by_a_client(size=1), [], ["HARM"]),
        (live(writer("a", "size", operation="Update"), size=1, a="d"), ["DOUBT"], ["DOUBT"]),
        (live(size=1, a="d", metadata={"ownerReferences": [{"controller": True}]}), [], ["HARM"]),
        (live(size=1, a="d"), ["DOUBT"], ["DOUBT"]),
    ],
)
def test_a_default_matters_by_whether_a_manifest_sets_it(item, if_dropped, if_required):
    now = definition(version("v1", a=DEFAULTED))
    assert weights(now, definition(version("v1")), v1=item) == if_dropped
    assert weights(now, definition(version("v1", ["a"], a=TEXT)), v1=item) == if_required


def test_an_empty_list_that_an_apply_may_have_sent_is_a_doubt():
    empty = {"type": "array", "x-kubernetes-list-type": "set", "items": TEXT, "default": []}
    crds = definition(version("v1", a=empty)), definition(version("v1"))
    assert weights(*crds, v1=live(writer("size"), size=1, a=[])) == ["DOUBT"]


def test_a_default_that_has_an_item_twice_stops_a_create():
    twice = {"type": "array", "items": TEXT, "default": ["x", "x"]}
    fields = twice, twice | {"x-kubernetes-list-type": "set"}
    crds = (definition(version("v1", a=field)) for field in fields)
    assert weights(*crds, v1=live(writer("size"), size=1, a=["x", "x"])) == ["HARM"]


def test_a_status_that_is_applied_without_what_was_a_default_is_a_doubt():
    def with_status(**status):
        entry = version("v1") | {"subresources": {"status": {}}}
        entry["schema"]["openAPIV3Schema"]["properties"]["status"] = {"type": "object", **status}
        return definition(entry)

    crds = (
        with_status(properties={"a": DEFAULTED}),
        with_status(properties={"a": TEXT}, required=["a"]),
    )
    entry = writer(subresource="status") | {"fieldsV1": {"f:status": {}}}
    assert weights(*crds, v1=live(entry) | {"status": {"a": "d"}}) == ["DOUBT"]


def test_with_a_webhook_too_the_maker_must_have_what_comes_to_be_required():
    item = live(writer("size", "b"), writer("a", version="v1beta1"), size=1, a="x", b="y")
    now, coming = (
        definition(*(version(v, names, a=TEXT, b=TEXT) for v in ("v1", "v1beta1")), **WEBHOOK)
        for names in ([], ["a"])
    )
    assert "HARM" in weights(now, coming, v1=item, v1beta1=dict(item))


def test_a_field_that_only_a_later_writer_sets_is_missing_when_the_object_is_made_anew():
    item = live(writer("size", "b", time="1"), writer("a", time="2"), size=1, a="x", b="y")
    now = definition(version("v1", a=TEXT, b=TEXT))
    for name, expected in [("a", ["HARM"]), ("b", [])]:
        assert weights(now, definition(version("v1", [name], a=TEXT, b=TEXT)), v1=item) == expected


@pytest.mark.parametrize(("ratchets", "weight"), [(True, "PASSES"), (False, "HARM")])
def test_a_limit_of_the_storage_version_alone_harms_only_before_1_30(ratchets, weight):
    now = definition(version("v1", a=TEXT), version("v1beta1", a=TEXT))
    coming = definition(version("v1", a=TEXT | {"maxLength": 1}), version("v1beta1", a=TEXT))
    item = live(writer("a", version="v1beta1"), a="long")
    assert weights(now, coming, ratchets, v1=item) == [weight]


def test_a_server_side_apply_needs_each_field_in_every_writers_version():
    now = definition(version("v1"), version("v1beta1"))
    coming = definition(version("v1", a=DEFAULTED), version("v1beta1"))
    assert not effects(now, coming, v1=live(writer("size"), size=1))
    both = live(writer("size"), writer(version="v1beta1", operation="Update"), size=1)
    assert effects(now, coming, v1=both) == [
        ("HARM", "spec.a is not in the schema, so a server-side apply in v1 fails")
    ]
    crds = (
        definition(version("v1", **more), version("v1beta1"), **WEBHOOK)
        for more in ({}, {"a": DEFAULTED})
    )
    assert weights(*crds, v1=both, v1beta1=both) == ["DOUBT"]


def test_a_value_that_becomes_atomic_loses_what_a_second_writer_has_in_it():
    atomic = version("v1", a=TEXT)
    atomic["schema"]["openAPIV3Schema"]["properties"]["spec"]["x-kubernetes-map-type"] = "atomic"
    crds = definition(version("v1", a=TEXT)), definition(atomic)
    assert weights(*crds, v1=live(writer("size"), writer("a"), size=1, a="x")) == ["HARM"]
    assert not effects(*crds, v1=live(writer("size", "a"), size=1, a="x"))


def test_a_webhook_that_only_changes_a_value_is_needed_too():
    versions = version("v1"), version("v1beta1")
    entry = writer("size", version="v1beta1")
    views = {"v1": live(entry, size=60), "v1beta1": live(entry, size=1)}
    assert "HARM" in weights(definition(*versions, **WEBHOOK), definition(*versions), **views)
    views["v1"] = views["v1beta1"]
    assert not effects(definition(*versions, **WEBHOOK), definition(*versions), **views)


def test_a_webhook_that_cannot_be_tried_is_a_doubt_only_for_an_object_that_needs_it():
    versions = version("v1"), version("v1beta1")
    crds = definition(*versions), definition(*versions, **WEBHOOK)
    assert weights(*crds, v1=live(writer("size", version="v1beta1"), size=1)) == ["DOUBT"]
    assert not effects(*crds, v1=live(writer("size"), size=1))


def test_a_value_that_a_webhook_shows_nowhere_in_the_next_storage_version_is_a_doubt():
    old = version("v1beta1", a=TEXT)
    new = version("v1", b=TEXT)
    crds = definition(old, new, **WEBHOOK), definition(new, old, **WEBHOOK)
    entry = writer("a", version="v1beta1")
    assert not effects(*crds, v1beta1=live(entry, a="rsa"), v1=live(entry, b="RSA"))
    assert weights(*crds, v1beta1=live(entry, a="rsa"), v1=live(entry)) == ["DOUBT"]


def test_what_is_not_understood_is_a_doubt_once_it_is_new_and_reached():
    later = TEXT | {"x-kubernetes-validations": [{"rule": "later(self)"}]}
    plain = definition(version("v1", a=TEXT))
    item = live(writer("a"), a="x")
    for field in (later, TEXT | {"x-kubernetes-later": True}):
        coming = definition(version("v1", a=field))
        assert weights(plain, coming, v1=item) == ["DOUBT"]
        assert not effects(plain, coming, v1=live(writer("size"), size=1))
        assert not effects(coming, definition(version("v1", a=field, b=DEFAULTED)), v1=item)
    assert effects(plain, definition(version("v1", a=TEXT), later=1), v1=item) == [
        ("DOUBT", "it has a CRD whose spec.later is not understood")
    ]


def test_a_crd_that_stops_keeping_unknown_fields_loses_them():
    now = definition(version("v1"), preserveUnknownFields=True)
    assert weights(now, definition(version("v1")), v1=live(writer("a"), a="x")) == ["HARM"]


@pytest.mark.parametrize(
    ("field", "is_skipped"), [(TEXT, True), (DEFAULTED, False), (NUMBER | {"minimum": 1}, True)]
)
def test_no_object_is_read_for_a_new_optional_field(field, is_skipped):
    passage = Passage(definition(version("v1")), definition(version("v1", a=field)))
    assert passage.changes_nothing is is_skipped


@pytest.mark.parametrize(
    ("coming", "reason"),
    [
        (definition(version("v1"), scope="Cluster"), "spec.scope cannot change"),
        (definition(version("v1") | {"storage": False}), "exactly one version must be the"),
        (definition(version("v1", a={})), "v1.spec.a has no type"),
        (definition(version("v1", a=TEXT | {"default": 1})), "the default of v1.spec.a does not"),
        (definition(version("v1", a=TEXT | {"pattern": "("})), "the pattern of v1.spec.a does"),
        (definition(version("v1", a=TEXT | {"$ref": "b"})), "v1.spec.a may not have $ref"),
    ],
)
def test_some_refusals_of_a_crd_show_without_an_apiserver(coming, reason):
    (found,) = refusals.of_spec(definition(version("v1")), coming)
    assert found.startswith(reason)
