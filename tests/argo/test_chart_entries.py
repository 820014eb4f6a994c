"""Argo CD's charts are offered exactly what they are with no proxy, whatever the policy."""

import pytest

from tests.support import audit
from tests.support.argo import (
    LATEST,
    OLDER,
    RECORDER,
    Calls,
    chart_files,
    installed,
    offered_to_charts,
)
from tests.support.clients import SHIPPED
from tests.support.manifests import config_map, install

pytestmark = pytest.mark.extended

OLDER_PAIRS = (LATEST, "1.21.2"), (OLDER, "1.21.2"), (OLDER, "1.34.3")
# A group, a kind, a preferred version, and one kind of a preferred version.
EXCLUDED = "whole.test,policy/*/PodSecurityPolicy,top.test/v1,mesh.test/v1/Gate"
POLICIES = {
    "strict": ["--mode=strict"],
    "compatible": ["--mode=compatible"],
    "exclude": [f"--exclude={EXCLUDED}"],
    "deny": [SHIPPED, "--deny=hidden", "--target-version=1.35"],
}


@pytest.fixture(
    scope="module",
    params=[(LATEST, "1.34.3"), *OLDER_PAIRS],
    ids="-".join,
)
def scene(request):
    """Argo CD, and the list that its chart gets with no proxy."""
    version, release = request.param
    with installed(release, version=version) as argo:
        cluster = argo.sandbox
        for group, kind in [("whole", "All"), ("top", "Top"), ("mesh", "Gate"), ("mesh", "Route")]:
            install(cluster, f"{group}.test", kind, "v1", "v1beta1")
        for kind in ("RoleBinding", "RoleBindingRestriction"):
            install(cluster, "authorization.openshift.io", kind, "v1")
        argo.push(chart_files("recorder", RECORDER))
        argo.add("recorder")
        with argo.controller(cluster.kubeconfig("direct")):
            direct = offered_to_charts(argo)
        assert direct >= {"mesh.test/v1beta1/Route", "authorization.openshift.io/v1/RoleBinding"}
        yield argo, direct


@pytest.mark.parametrize("policy", POLICIES)
def test_in_every_mode_and_under_every_rule(scene, serve, policy):
    argo, direct = scene
    calls = Calls(argo.sandbox)
    with argo.controller(serve(argo.sandbox, *POLICIES[policy]).kubeconfig):
        assert offered_to_charts(argo) == direct
    swept = audit.apis(calls.events(), "list")
    assert not swept & {"mesh.test/v1beta1/routes", "authorization.openshift.io/v1/rolebindings"}
    assert not audit.removed_in(calls.events(), "1.22")
    if policy == "exclude":
        assert not swept & {"whole.test/v1/alls", "top.test/v1/tops", "mesh.test/v1/gates"}
        assert swept >= {"top.test/v1beta1/tops", "mesh.test/v1beta1/gates"}


def test_for_a_first_chart_under_a_running_controller(scene, serve):
    argo, direct = scene
    argo.clear()
    argo.push({"plain/map.json": config_map("plain"), **chart_files("recorder", RECORDER)})
    argo.add("plain")
    with argo.controller(serve(argo.sandbox, SHIPPED).kubeconfig):
        argo.sync("plain")
        argo.add("recorder")
        assert offered_to_charts(argo) == direct


def test_but_not_with_protect_charts_off(scene, serve):
    argo, direct = scene
    with argo.controller(serve(argo.sandbox, "--no-protect-charts").kubeconfig):
        assert "mesh.test/v1beta1/Route" in direct - offered_to_charts(argo)
