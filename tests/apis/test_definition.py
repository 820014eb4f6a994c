"""Reading a CRD that someone has written by hand."""

import pytest

from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.keywords import MalformedError
from tests.support.manifests import crd
from tests.support.vendor import version

FIELD = "spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.a"


@pytest.mark.parametrize(
    ("field", "error"),
    [
        ({"maximum": "10"}, ".maximum must be a whole number or a fraction"),
        ({"required": True}, ".required must be a list"),
        ({"required": [1]}, ".required[0] must be a string"),
        ({"properties": [{"b": {}}]}, ".properties must be a mapping"),
        ({"items": [{}]}, ".items must be a mapping"),
        ({"type": ["string", "null"]}, ".type must be a string"),
        ({"anyOf": ["string"]}, ".anyOf[0] must be a mapping"),
        ({"x-kubernetes-validations": [{"rule": True}]}, ".x-kubernetes-validations[0].rule must"),
        ("string", " must be a mapping"),
    ],
)
def test_a_value_of_the_wrong_type_is_named_by_its_place(field, error):
    with pytest.raises(MalformedError) as raised:
        Definition.of(crd("ex.io", "Widget", version("v1", a=field)))
    assert str(raised.value).startswith(FIELD + error)


def test_what_the_apiserver_does_not_store_makes_no_difference():
    plain = crd("ex.io", "Widget", version("v1", a={"type": "integer", "minimum": 0}))
    field = {"type": "integer", "minimum": 0, "nullable": False, "enum": [], "description": "A."}
    wordy = crd("ex.io", "Widget", version("v1", a=field) | {"additionalPrinterColumns": []})
    assert Definition.of(plain).is_like(Definition.of(wordy))
    assert "minimum" in repr(Definition.of(plain).schemas)


def test_labels_that_are_a_list_are_named():
    with pytest.raises(MalformedError, match=r"metadata\.labels must be a mapping"):
        Definition.of(crd("ex.io", "Widget", "v1") | {"metadata": {"labels": ["a"]}})
