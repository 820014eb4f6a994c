import pytest

from tests.support.served import OLD, view

INGRESS = "extensions/v1beta1/ingresses"
OLD_INGRESS = "networking.k8s.io/v1beta1/ingresses"
BUDGET = "policy/v1/poddisruptionbudgets"
OLD_BUDGET = "policy/v1beta1/poddisruptionbudgets"
PSP = "policy/v1beta1/podsecuritypolicies"
WIDGET = "ex.io/v1/widgets"
OLD_WIDGET = "ex.io/v1beta1/widgets"
GADGET = "ex.io/v1alpha2/gadgets"
BY_DEFAULT = {INGRESS, OLD_INGRESS, OLD_BUDGET, OLD_WIDGET}


def outcome(judged):
    verdicts = [(str(api), verdict.state) for api, verdict in judged.served()]
    return tuple({api for api, s in verdicts if s == state} for state in ("hidden", "unwatched"))


@pytest.mark.parametrize(
    ("policy", "hidden", "unwatched"),
    [
        ("", BY_DEFAULT, set()),
        ("mode: observe", BY_DEFAULT, set()),
        ("mode: strict", BY_DEFAULT | {PSP, GADGET}, set()),
        ("mode: compatible", set(), {INGRESS}),
        ("keepInUse: true", set(), {INGRESS}),
        ("keep: [extensions]", BY_DEFAULT - {INGRESS}, {INGRESS}),
        ("exclude: [ex.io/v1]", BY_DEFAULT - {OLD_WIDGET} | {WIDGET}, set()),
        ("{exclude: [ex.io], keep: ['ex.io/*/gadget']}", BY_DEFAULT | {WIDGET}, set()),
        (
            "{mode: strict, exclude: [policy/v1]}",
            BY_DEFAULT - {OLD_BUDGET} | {GADGET, BUDGET},
            set(),
        ),
        ("{mode: compatible, deny: removed}", {INGRESS, OLD_INGRESS}, set()),
        ("{deny: removed, targetVersion: 1.25}", BY_DEFAULT | {PSP}, set()),
        ("{deny: removed, targetVersion: 1.25, keep: [policy]}", BY_DEFAULT - {OLD_BUDGET}, set()),
        ("{deny: removed, removals: [ex.io/v1alpha2]}", BY_DEFAULT | {GADGET}, set()),
    ],
)
def test_verdicts(policy, hidden, unwatched):
    assert outcome(view(policy)) == (hidden, unwatched)


def test_what_is_in_use_is_kept_but_yields_to_exclude_and_deny():
    in_use = {("extensions", "v1beta1"): "shop", ("ex.io", "v1beta1"): "shop"}
    assert outcome(view("keepInUse: true", in_use=in_use)) == (
        {OLD_INGRESS, OLD_BUDGET},
        {INGRESS},
    )
    ruled = view("{keepInUse: true, deny: removed, exclude: [ex.io/v1beta1]}", in_use=in_use)
    assert outcome(ruled) == (BY_DEFAULT, set())


def test_an_old_name_is_no_twin_unless_the_new_one_is_served_and_shown():
    assert outcome(view(served={"extensions": OLD["extensions"]})) == (set(), set())
    assert INGRESS not in outcome(view("exclude: [networking.k8s.io]"))[0]


def test_a_twin_whose_version_stays_listed_is_unwatched_not_hidden():
    openshift = {
        "rbac.authorization.k8s.io": {"v1": ["roles"]},
        "authorization.openshift.io": {"v1": ["roles", "rolebindingrestrictions"]},
    }
    assert outcome(view(served=openshift)) == (set(), {"authorization.openshift.io/v1/roles"})


def test_events_are_no_twins():
    events = {"": {"v1": ["events"]}, "events.k8s.io": {"v1": ["events"]}}
    assert outcome(view(served=events)) == (set(), set())
