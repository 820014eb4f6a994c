"""Advice about the policy, followed to its end. tests/argo has that about applications."""

import re

import pytest

from kube_discovery_proxy.plan import keeping
from tests.support import planning
from tests.support.manifests import application
from tests.support.planning import excluded_by, found_by
from tests.support.served import view

PSP = "policy/v1beta1/PodSecurityPolicy"


def planned(policy, *objects):
    return planning.planned(view(policy), application("a", *objects))


@pytest.mark.parametrize(
    ("setting", "warning"),
    [("mode: observe", "choose another mode"), ("keep: [policy]", "Remove `keep: policy`")],
)
def test_a_sweep_ends_with_its_rule_and_what_its_warning_says(setting, warning):
    sweeps = found_by(planned(f"{{targetVersion: 1.25, {setting}}}"), "sweeps")
    assert any(warning in sweep.advice for sweep in sweeps)
    rules = [rule for sweep in sweeps for rule in excluded_by(sweep.advice)]
    assert planned(f"{{targetVersion: 1.25, {setting}, exclude: {rules}}}").blockers
    assert not planned(f"{{targetVersion: 1.25, exclude: {rules}}}").blockers


@pytest.mark.parametrize("rule", ["widgets.ex.io", "ex.io/widgets", "widgets.v1.ex.io"])
def test_a_rule_matches_once_it_is_written_as_advised(rule):
    (warning,) = (n for n in planned(f"exclude: [{rule}]").coverage.notes if "write it" in n)
    advised = re.search(r"write it as (.*).$", warning)[1]
    answer = planning.answered(view(f"exclude: ['{advised}']"), application("a"))
    result = answer.result
    assert not [note for note in result.coverage.notes if "matches nothing" in note]
    assert ("v1", "widgets") in [(change.version, change.resource) for change in answer.changes]


@pytest.mark.parametrize(
    ("rule", "used"),
    [
        ("exclude: [ex.io/v1beta1]", "ex.io/v1beta1/Widget"),
        ("deny: removed", "extensions/v1beta1/Ingress"),
    ],
)
def test_a_withheld_version_is_cured_by_one_that_is_left(rule, used):
    (stuck,) = found_by(planned(rule, f"{used}/x"), "policy")
    other = re.match(r"Write it as (\S+),", stuck.advice)[1]
    assert not planned(rule, f"{other}/x").blockers


def test_no_printed_policy_turns_a_protection_off():
    shipped = view("keepInUse: true")
    assert keeping.policy_for(planning.inventory(shipped)) == shipped.policy
