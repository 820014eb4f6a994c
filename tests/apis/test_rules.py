import pytest

from kube_discovery_proxy.apis.rules import Rule

INGRESS = ("extensions", "v1beta1", "ingresses", "Ingress")
ENDPOINTS = ("", "v1", "endpoints", "Endpoints")


@pytest.mark.parametrize(
    ("text", "matched"),
    [
        ("extensions", [INGRESS]),
        ("EXT*/V1BETA?", [INGRESS]),
        ("*/*/ingress", [INGRESS]),
        ("*/*/Ingresses", [INGRESS]),
        ("core", [ENDPOINTS]),
        ("v1/Endpoints", [ENDPOINTS]),
        ("*", [INGRESS, ENDPOINTS]),
        ("extension", []),
        ("extensions/v1", []),
    ],
)
def test_rules(text, matched):
    assert [api for api in (INGRESS, ENDPOINTS) if Rule.parse(text).matches(*api)] == matched


@pytest.mark.parametrize(
    ("entry", "matched"),
    [
        ({"apiGroups": [""], "kinds": ["Endpoints"]}, [ENDPOINTS]),
        ({"apiGroups": ["extensions/v1beta1"]}, [INGRESS]),
        ({"apiGroups": ["extensions/v1"]}, []),
        ({"kinds": ["*"], "versions": ["v1"]}, [ENDPOINTS]),
    ],
)
def test_entries_in_the_shape_of_argo_cd(entry, matched):
    assert [api for api in (INGRESS, ENDPOINTS) if Rule.from_entry(entry).matches(*api)] == matched


def test_an_entry_applies_to_its_clusters_only():
    rule = Rule.from_entry({"kinds": ["Pod"], "clusters": ["https://*.example/"]})
    assert rule.applies_to(["https://other", "https://a.example"])
    assert not rule.applies_to(["https://other"])


@pytest.mark.parametrize("text", ["", "a//b", "a/b/c/d", "a b", "é", "a/"])
def test_what_is_no_rule_says_how_to_write_one(text):
    with pytest.raises(ValueError, match="write group, group/version"):
        Rule.parse(text)
