import msgspec
import pytest

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.findings.versions import Versions
from tests.support.manifests import crd
from tests.support.served import view

OLD = "v1api20200601"
NEW = "v1api20240101"


@pytest.mark.parametrize(
    ("versions", "stored", "policy", "store", "left"),
    [
        (["v1", "v1beta1", "v2"], [], "", "", ["v1beta1"]),
        (["v1", "v2"], ["v2"], "", "", ["v2"]),
        (["v1", {"name": "v2", "served": False}], [], "", "", ["v2"]),
        (["v1", {"name": "v2", "deprecated": True}], [], "", "", ["v2"]),
        (["v1beta1", "v1"], [], "", "v1", ["v1beta1"]),
        ([NEW, OLD], [], "", "", []),
        ([NEW, OLD], [], f"removals: [ex.io/{OLD}]", "", [OLD]),
    ],
)
def test_migrate_leaves_every_version_that_plan_asks_it_to(versions, stored, policy, store, left):
    document = crd("ex.io", "Widget", *versions) | {"status": {"storedVersions": stored}}
    definition = msgspec.convert(document, Crd)
    served = {"ex.io": {name: ["widgets"] for name in definition.served}}
    decision = Versions(view(policy, served), definition, store)
    assert [name for name in definition.listed if decision.must_leave(name)] == left
    assert {name for name in definition.listed if decision.ending(name)} <= set(left)
