import pytest

from kube_discovery_proxy.apis.lifecycle import Lifecycle
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.traffic.flagging import flag
from tests.support.served import OLD, view

FLOWS = {"flowcontrol.apiserver.k8s.io": {"v1beta2": ["flowschemas"], "v1beta1": ["flowschemas"]}}
PSP = "extensions/v1beta1/podsecuritypolicies"
VENDOR = "removals: [{api: ex.io/v1beta1, replacement: ex.io/v1}]"


def flagged(api, policy="", server="1.21", served=OLD):
    return flag(view(policy, served, server), Api(*api.split("/")))


@pytest.mark.parametrize(
    ("api", "policy", "server", "status", "replacement"),
    [
        ("extensions/v1beta1/ingresses", "", "1.21", "removed", "networking.k8s.io/v1/Ingress"),
        ("extensions/v1beta1/deployments", "", "1.21", "removed", "apps/v1/Deployment"),
        (PSP, "", "1.21", "removed", "policy/v1beta1/PodSecurityPolicy"),
        (PSP, "", "1.24", "removed", ""),
        ("batch/v1beta1/cronjobs", "", "1.21", "deprecated", "batch/v1/CronJob"),
        ("batch/v1beta1/cronjobs", "targetVersion: 1.25", "1.21", "removed", "batch/v1/CronJob"),
        ("batch/v1beta1/cronjobs", "targetVersion: 1.22", "1.30", "removed", "batch/v1/CronJob"),
        ("/v1/endpoints", "", "1.33", "deprecated", "discovery.k8s.io/v1/EndpointSlice"),
        ("ex.io/v1beta1/widgets", "", "1.21", "hidden", "ex.io/v1/Widget"),
        ("ex.io/v1beta1/widgets", VENDOR, "1.21", "removed", "ex.io/v1/Widget"),
        ("ex.io/v1/widgets", "exclude: [ex.io]", "1.21", "hidden", ""),
    ],
)
def test_the_first_status_that_fits(api, policy, server, status, replacement):
    result = flagged(api, policy, server)
    assert (result.status, result.replacement, result.denied) == (status, replacement, False)


@pytest.mark.parametrize("api", ["/v1/endpoints", "ex.io/v1alpha2/gadgets", "unknown.io/v1/things"])
def test_what_is_current_or_unknown_is_not_flagged(api):
    assert flagged(api, "deny: hidden") is None


def test_a_replacement_is_one_that_the_cluster_serves():
    api = "flowcontrol.apiserver.k8s.io/v1beta1/flowschemas"
    assert flagged(api, "", "1.25", FLOWS).replacement.endswith("/v1beta2/FlowSchema")
    assert flagged(api, "", "1.31", {}).replacement.endswith("/v1/FlowSchema")


@pytest.mark.parametrize(
    ("policy", "removed", "hidden"),
    [
        ("deny: removed", True, False),
        ("deny: hidden", True, True),
        ("{deny: hidden, mode: observe}", False, False),
        ("{deny: hidden, keep: [extensions]}", False, True),
    ],
)
def test_deny(policy, removed, hidden):
    assert flagged("extensions/v1beta1/ingresses", policy).denied is removed
    assert flagged("ex.io/v1beta1/widgets", policy).denied is hidden


@pytest.mark.parametrize(
    ("group", "removed_in", "status"),
    [
        ("ex.io", 6, "deprecated"),
        ("ex.io", 35, "deprecated"),
        ("gateway.networking.k8s.io", 6, "deprecated"),
        ("future.k8s.io", 35, "removed"),
    ],
)
def test_only_kubernetes_own_releases_in_a_warning_count(group, removed_in, status):
    warned = Lifecycle("Thing", Release(1, 4), Release(1, removed_in))
    result = flag(view(server="1.34"), Api(group, "v1beta1", "things"), warned)
    assert (result.status, bool(result.removed_in)) == (status, status == "removed")


def test_versions_named_by_date_have_no_rank():
    dated = {"ex.io": {"v1api20200101": ["widgets"], "v1api20240101": ["widgets"]}}
    assert flagged("ex.io/v1api20240101/widgets", served=dated) is None
    assert flagged("ex.io/v1api20240101/widgets", "mode: strict", served=dated).replacement == ""
