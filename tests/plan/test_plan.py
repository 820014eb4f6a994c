import inspect
import re
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from kube_discovery_proxy import plan
from kube_discovery_proxy.gitops.applications import Application, Kustomization
from kube_discovery_proxy.plan import keeping
from tests.support import planning
from tests.support.manifests import crd
from tests.support.planning import URL, excluded_by, found_by, inventory
from tests.support.served import OLD, view


def application(kind, **destination):
    group, version, name = kind.split("/")
    resource = {"group": group, "version": version, "kind": name, "namespace": "a", "name": "b"}
    document = {
        "metadata": {"name": "shop", "namespace": "argocd"},
        "spec": {"destination": destination or {"name": "in-cluster"}},
        "status": {"resources": [resource]},
    }
    return msgspec.convert(document, Application)


def planned(policy="", *applications, served=OLD):
    return planning.planned(view(policy, served), *applications)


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
    (use,) = found_by(result, "applications")
    assert (use.status, "stop syncing" in use.advice) == (problem, breaks)
    assert bool(result.blockers) is blocked
    assert [(p.application, p.object) for p in use.places] == [("Application argocd/shop", "a/b")]


def test_an_openshift_twin_is_listed_and_a_rule_that_hides_it_gets_a_warning():
    served = {
        "rbac.authorization.k8s.io": {"v1": ["roles"]},
        "authorization.openshift.io": {"v1": ["roles", "rolebindingrestrictions"]},
    }
    (use,) = planned("", application("authorization.openshift.io/v1/Role"), served=served).findings
    assert (use.status, str(use.replacement)) == ("twin", "rbac.authorization.k8s.io/v1/Role")
    for protects, kinds in ((True, []), (False, ["Role"])):
        policy = f"{{exclude: ['*.openshift.io'], protectCharts: {protects}}}"
        changes = planning.answered(view(policy, served)).changes
        assert [change.kind for change in changes if "prune" in change.warning] == kinds


def test_a_sweep_comes_with_the_rule_that_stops_it():
    (sweep,) = planned("targetVersion: 1.25").findings
    rules = excluded_by(sweep.advice)
    assert rules == ["policy/v1beta1/PodSecurityPolicy"]
    assert "no longer watches or prunes" in sweep.advice
    assert not planned(f"{{targetVersion: 1.25, exclude: {rules}}}").blockers
    assert [str(s.api) for s in found_by(planned("mode: observe"), "sweeps")] == [
        "extensions/v1beta1/Ingress"
    ]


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
    assert (bool(result.blockers), bool(result.coverage.gaps)) == (judged, "name" in destination)
    assert bool(keeping.policy_for(inventory(view(), item)).keep) is kept


def test_a_flux_inventory_is_read():
    entries = [{"id": "_system__view_rbac.authorization.k8s.io_ClusterRole", "v": "v1beta1"}]
    document = {"metadata": {"name": "rbac", "namespace": "flux"}}
    item = msgspec.convert(
        document | {"status": {"inventory": {"entries": entries}}}, Kustomization
    )
    (place,) = planned("", item).findings[0].places
    assert (place.application, place.object) == ("Kustomization flux/rbac", "system:view")


@pytest.mark.parametrize("policy", ["", "mode: strict", "exclude: [ex.io]", "deny: hidden"])
def test_the_printed_policy_breaks_no_application(policy):
    kinds = ("ex.io/v1beta1/Widget", "ex.io/v1alpha2/Gadget", "extensions/v1beta1/Ingress")
    items = list(map(application, kinds))
    kept = replace(view(policy), policy=keeping.policy_for(inventory(view(policy), *items)))
    found = found_by(planning.planned(kept, *items), "applications")
    assert ["stop syncing" in use.advice for use in found] == [False]


def test_a_glob_in_an_applications_status_does_not_become_a_rule():
    assert not keeping.policy_for(inventory(view("exclude: ['*']"), application("*/*/*"))).keep


def test_a_requested_api_outside_the_table_is_judged_by_its_label():
    metric = 'apiserver_requested_deprecated_apis{group="x.k8s.io",removed_release="1.22",resource="a",version="v1beta1"} 1'  # noqa: E501
    result = planning.planned(view(), metrics=metric)
    assert "someone has called x.k8s.io/v1beta1/a" in result.coverage.notes[0]
    assert (result.deprecated, result.outcome) == (True, "clear")


def test_a_version_that_was_not_read_invents_no_sweep():
    result = planned(served=OLD | {"networking.k8s.io": {"v1": None, "v1beta1": ["ingresses"]}})
    assert (result.findings, result.outcome) == ((), "uncertain")


def test_a_deprecated_twin_in_use_counts_as_deprecated():
    result = planned(
        "{mode: compatible, targetVersion: 1.21}", application("extensions/v1beta1/Ingress")
    )
    assert (result.findings[0].status, result.blockers, result.deprecated) == ("twin", [], True)


def test_a_stored_version_that_its_crd_deprecates_is_a_deprecation():
    document = crd("ex.io", "Widget", "v1", {"name": "v1beta1", "deprecated": True})
    result = planning.planned(view(), crds=[document | {"status": {"storedVersions": ["v1beta1"]}}])
    assert (result.blockers, result.deprecated) == ([], True)
    assert len(found_by(result, "stored_versions")) == 1


def test_a_place_has_its_project_and_its_repository_without_the_password():
    item = application("extensions/v1beta1/Ingress")
    item.spec.project = "shops"
    item.spec.source.repo_url = "https://me:s3cret@git.example/shop"
    (place,) = planned("", item).findings[0].places
    assert (place.project, place.repository) == ("shops", "https://git.example/shop")


def test_every_file_that_has_a_check_is_asked():
    listing = inspect.getsource(plan.planning)
    for path in Path(plan.__file__).parent.glob("*.py"):
        for name in re.findall(r"^(?:async )?def (check\w*)", path.read_text(), re.MULTILINE):
            assert f"{path.stem}.{name}(" in listing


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
    answer = planning.answered(view(policy), application("ex.io/v1alpha2/Gadget"))
    planning.show(answer)
    table = " ".join(capsys.readouterr().out.split())
    assert answer.result.blockers
    assert "first install a release of the vendor's" in table
    assert not [word for word in ("Drop", "Take it out", "Stop rendering") if word in table]
