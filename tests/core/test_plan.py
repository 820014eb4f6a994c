from dataclasses import replace

import msgspec
import pytest

from kube_discovery_proxy.commands import plan_table
from kube_discovery_proxy.core import plan
from kube_discovery_proxy.core.gitops.applications import Application, Kustomization
from kube_discovery_proxy.core.plan.crds import Crd
from kube_discovery_proxy.core.plan.usage import Usage
from tests.support.manifests import crd
from tests.support.served import OLD, judge

URL = "https://cluster.example"


def application(kind, **destination):
    group, version, name = kind.split("/")
    resource = {"group": group, "version": version, "kind": name, "namespace": "a", "name": "b"}
    document = {
        "metadata": {"name": "shop", "namespace": "argocd"},
        "spec": {"destination": destination or {"name": "in-cluster"}},
        "status": {"resources": [resource]},
    }
    return msgspec.convert(document, Application)


def usage_of(*applications):
    usage = Usage(URL, lambda kind: True)
    usage.add(applications)
    return usage


def planned(policy="", *applications, served=OLD):
    return plan.make(judge(policy, served), usage_of(*applications), "")


@pytest.mark.parametrize(
    ("kind", "policy", "problem", "breaks", "blocked"),
    [
        ("extensions/v1beta1/Ingress", "", "removed", True, True),
        ("extensions/v1beta1/Ingress", "mode: compatible", "removed", False, True),
        ("apps/v1beta1/Deployment", "", "removed", False, True),
        ("ex.io/v1beta1/Widget", "", "hidden", True, True),
        ("ex.io/v1/Widget", "exclude: [ex.io]", "hidden", True, True),
        ("policy/v1beta1/PodSecurityPolicy", "", "deprecated", False, False),
    ],
)
def test_what_an_application_uses(kind, policy, problem, breaks, blocked):
    result = planned(policy, application(kind))
    (use,) = result.uses
    assert (use.problem, use.breaks, result.blocked) == (problem, breaks, blocked)
    assert use.applications == {"Application argocd/shop": ["a/b"]}


def test_an_openshift_twin_is_listed_and_a_rule_that_hides_it_gets_a_warning():
    served = {
        "rbac.authorization.k8s.io": {"v1": ["roles"]},
        "authorization.openshift.io": {"v1": ["roles", "rolebindingrestrictions"]},
    }
    (use,) = planned("", application("authorization.openshift.io/v1/Role"), served=served).uses
    assert (use.problem, use.replacement) == ("twin", "rbac.authorization.k8s.io/v1/Role")
    for protects, kinds in ((True, []), (False, ["Role"])):
        policy = f"{{exclude: ['*.openshift.io'], protectCharts: {protects}}}"
        changes = planned(policy, served=served).changes
        assert [change.kind for change in changes if "prune" in change.warning] == kinds


def test_a_sweep_comes_with_the_rule_that_stops_it():
    (sweep,) = planned("targetVersion: 1.25").sweeps
    assert sweep.exclude == ["policy/v1beta1/PodSecurityPolicy"]
    assert "no longer watches or prunes" in sweep.warning
    assert not planned(f"{{targetVersion: 1.25, exclude: {sweep.exclude}}}").blocked
    assert [s.api for s in planned("mode: observe").sweeps] == ["extensions/v1beta1/Ingress"]


@pytest.mark.parametrize(
    ("destination", "judged", "kept"),
    [
        ({"server": "https://kubernetes.default.svc"}, True, True),
        ({"server": f"{URL}:443/"}, True, True),
        ({"server": "https://elsewhere.example"}, False, False),
        ({"name": "production"}, False, True),
    ],
)
def test_only_applications_for_this_cluster_are_judged(destination, judged, kept):
    item = application("ex.io/v1beta1/Widget", **destination)
    result = planned("", item)
    assert (result.blocked, bool(result.not_read)) == (judged, "name" in destination)
    assert bool(plan.keeping(judge(), usage_of(item)).keep) is kept


def test_a_flux_inventory_is_read():
    entries = [{"id": "_system__view_rbac.authorization.k8s.io_ClusterRole", "v": "v1beta1"}]
    document = {"metadata": {"name": "rbac", "namespace": "flux"}}
    item = msgspec.convert(
        document | {"status": {"inventory": {"entries": entries}}}, Kustomization
    )
    assert planned("", item).uses[0].applications == {"Kustomization flux/rbac": ["system:view"]}


@pytest.mark.parametrize("policy", ["", "mode: strict", "exclude: [ex.io]", "deny: hidden"])
def test_the_printed_policy_breaks_no_application(policy):
    kinds = ("ex.io/v1beta1/Widget", "ex.io/v1alpha2/Gadget", "extensions/v1beta1/Ingress")
    usage = usage_of(*map(application, kinds))
    kept = replace(judge(policy), policy=plan.keeping(judge(policy), usage))
    assert [use.breaks for use in plan.make(kept, usage, "").uses] == [False]


def test_a_glob_in_an_applications_status_does_not_become_a_rule():
    assert not plan.keeping(judge("exclude: ['*']"), usage_of(application("*/*/*"))).keep


def test_a_requested_api_outside_the_table_is_judged_by_its_label():
    metric = 'apiserver_requested_deprecated_apis{group="x.k8s.io",removed_release="1.22",resource="a",version="v1beta1"} 1'  # noqa: E501
    result = plan.make(judge(), usage_of(), metric)
    assert (result.requested[0].removed_by_target, result.outcome) == (True, "clear")


def test_a_version_that_was_not_read_invents_no_sweep():
    result = planned(served=OLD | {"networking.k8s.io": {"v1": None, "v1beta1": ["ingresses"]}})
    assert (result.sweeps, result.outcome) == ([], "uncertain")


def test_a_deprecated_twin_in_use_counts_as_deprecated():
    result = planned(
        "{mode: compatible, targetVersion: 1.21}", application("extensions/v1beta1/Ingress")
    )
    assert (result.uses[0].problem, result.blocked, result.deprecated) == ("twin", False, True)


def test_a_stored_version_that_its_crd_deprecates_is_a_deprecation():
    usage, document = (
        usage_of(),
        crd("ex.io", "Widget", "v1", {"name": "v1beta1", "deprecated": True}),
    )
    usage.crds = [msgspec.convert(document | {"status": {"storedVersions": ["v1beta1"]}}, Crd)]
    result = plan.make(judge(), usage, "")
    assert (result.blocked, result.deprecated, len(result.stored_versions)) == (False, True, 1)


@pytest.mark.parametrize(
    ("removal", "remedy"),
    [
        ("ex.io/v1beta1", ""),
        ("ex.io/v1alpha1", ""),  # gone already
        ("ex.*/v1beta1/widgets", ""),
        ("karpenter.sh/v1beta1", ""),
        ("ex.iio/v1beta1", "Did you mean ex.io?"),
        ("widgets.ex.io", "Write it as ex.io/*/widgets."),
        ("ex.io/v1beta", "Check the version"),
        ("ex.io/v1beta1/Widgte", "did you mean Widget?"),
    ],
)
def test_a_typo_in_removals_is_no_all_clear(removal, remedy):
    gaps = planned(f"removals: ['{removal}']").coverage.gaps
    assert [remedy in gap.remedy for gap in gaps] == [True] * bool(remedy)


@pytest.mark.parametrize(
    "policy", ["removals: [ex.io/v1alpha2]", "{removals: [ex.io/v1alpha2], deny: removed}"]
)
def test_nobody_is_told_to_drop_a_vendors_only_version(policy, capsys):
    result = planned(policy, application("ex.io/v1alpha2/Gadget"))
    plan_table.show(result)
    table = " ".join(capsys.readouterr().out.split())
    assert result.blocked
    assert "first install a release of the vendor's" in table
    assert not [word for word in ("Drop", "Take it out", "Stop rendering") if word in table]
