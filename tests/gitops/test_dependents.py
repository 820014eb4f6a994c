"""What the shipped policy keeps, given the statuses that Argo CD writes."""

from itertools import count

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kube_discovery_proxy.gitops.applications import Application, HelmRelease
from kube_discovery_proxy.gitops.dependents import Dependents
from kube_discovery_proxy.gitops.destination import ClusterNames
from kube_discovery_proxy.inventory.applications import Gathering
from kube_discovery_proxy.policy import hiding_less
from tests.support import planning
from tests.support.manifests import application, flux
from tests.support.served import OLD, aggregated, filter_aggregated, kind_of, offered, view

SHIPPED = "{mode: preferred, keepInUse: true}"
HERE = ClusterNames.local("https://here")
TWIN = "extensions/v1beta1/ingresses"
OPENSHIFT_TWIN = "authorization.openshift.io/v1/roles"
CLUSTER = OLD | {
    "rbac.authorization.k8s.io": {"v1": ["roles"]},
    "authorization.openshift.io": {"v1": ["roles", "rolebindingrestrictions"]},
}


def judged(*documents, policy=SHIPPED, cluster=CLUSTER, dependents=None):
    dependents = Dependents() if dependents is None else dependents
    for document in documents:
        shape = HelmRelease if document["kind"] == "HelmRelease" else Application
        dependents.put(msgspec.convert(document, shape))
    return view(policy, cluster).depending_on(dependents.needs(HERE))


def capabilities(judgement, cluster=CLUSTER):
    """All that has both list and watch, without chart entries."""
    offer = offered(filter_aggregated(aggregated(cluster), judgement))
    return {api for api, watchable in offer.items() if watchable}


def withheld(judgement):
    return set(offered(aggregated(CLUSTER))) - capabilities(judgement)


GROUPS = [*CLUSTER][1:]
plurals = st.lists(st.sampled_from(["ingresses", "roles", "widgets"]), min_size=1, unique=True)
versions = st.dictionaries(st.sampled_from(["v1", "v1beta1", "v1alpha1"]), plurals, min_size=1)


@given(st.dictionaries(st.sampled_from(GROUPS), versions, min_size=1), st.data())
def test_what_is_used_is_shown_and_a_chart_changes_no_verdict(cluster, data):
    everything = set(offered(aggregated(cluster)))
    some = st.lists(st.sampled_from(sorted(everything)), max_size=3)
    live = data.draw(some)
    synced = data.draw(some)
    source = data.draw(st.sampled_from(["Directory", "Helm", "Plugin", "Kustomize", ""]))

    names = count()

    def objects(apis):
        parts = (api.rpartition("/") for api in apis)
        return [f"{version}/{kind_of(plural)}/{next(names)}" for version, _, plural in parts]

    item = application("a", *objects(live), source=source, last_sync=objects(synced))
    judgement = judged(item, cluster=cluster)
    offer = capabilities(judgement, cluster)
    assert offer >= {*live, *synced}
    item["status"]["sourceType"] = "Directory"
    assert offer == capabilities(judged(item, cluster=cluster), cluster)


def test_with_no_chart_only_preferred_versions_are_shown():
    assert withheld(judged(application("a"))) == withheld(view("", CLUSTER))


@pytest.mark.parametrize(
    ("change", "chart"),
    [
        ({"spec": {"source": {"chart": "x"}}}, True),
        ({"spec": {"sources": [{"path": "a"}, {"path": "b"}]}}, True),
        (
            {"spec": {"sources": [{"ref": "a"}, {}]}, "status": {"sourceTypes": ["", "Directory"]}},
            False,
        ),
        ({"spec": {"sources": [{}, {}]}, "status": {"sourceTypes": ["Helm", "Directory"]}}, True),
        ({"spec": {"source": {"chart": "x"}, "destination": {"server": "https://other"}}}, False),
        ({"spec": {"source": {"chart": "x"}, "destination": {"name": "unresolved"}}}, True),
    ],
)
def test_which_sources_may_render_a_chart(change, chart):
    item = application("a")
    item |= {key: item[key] | value for key, value in change.items()}
    gathering = Gathering(HERE, lambda kind: False, keeps_charted=True)
    gathering.add(msgspec.convert(item, Application))
    assert bool(gathering.result(is_complete=True).charted) is chart


@pytest.mark.parametrize("policy", ["mode: strict", "protectCharts: false"])
def test_protect_charts_softens_only_preferred(policy):
    judgement = judged(flux("HelmRelease", "a"), policy=f"{policy}\nkeepInUse: true")
    for each in (judgement, judgement.for_helm):
        assert withheld(each) == withheld(view(policy, CLUSTER))


@pytest.mark.parametrize("status", [{}, {"status": {}}])
def test_a_helm_release_changes_nothing_for_other_callers(status):
    assert withheld(judged(flux("HelmRelease", "a") | status)) == withheld(view("", CLUSTER))


def test_rules_still_apply_to_helm():
    policy = "{keepInUse: true, exclude: [ex.io/v1beta1], deny: removed}"
    assert withheld(judged(policy=policy).for_helm) == {
        "ex.io/v1beta1/widgets",
        "networking.k8s.io/v1beta1/ingresses",
        TWIN,
        OPENSHIFT_TWIN,
    }


def test_an_error_is_distrusted_only_until_the_first_good_comparison():
    policy = "{keepInUse: true, protectCharts: false}"
    seen = Dependents()
    broken = application("a", "networking.k8s.io/v1/Ingress/x", error="ComparisonError")
    assert withheld(judged(broken, policy=policy, dependents=seen)) == {OPENSHIFT_TWIN}
    good = application("a", "networking.k8s.io/v1/Ingress/x")
    for item in (good, broken):
        assert withheld(judged(item, policy=policy, dependents=seen)) == withheld(view("", CLUSTER))
    broken["metadata"]["uid"] = "another application of the same name"
    assert withheld(judged(broken, policy=policy, dependents=seen)) == {OPENSHIFT_TWIN}


def test_a_twin_stays_after_its_last_use_and_the_notice_asks_for_a_restart():
    seen = Dependents()
    (used,) = hiding_less.explain(
        judged(application("a", "extensions/v1beta1/Ingress/x"), dependents=seen)
    )
    assert (used.cause, used.application) == ("twin_shown", "Application /a")
    later = judged(application("a", "networking.k8s.io/v1/Ingress/x"), dependents=seen)
    (unused,) = hiding_less.explain(later)
    assert TWIN in capabilities(later)
    assert (unused.cause, unused.next_step) == (
        "twin_unused",
        "To end that, restart the controller's pod.",
    )


def test_without_protect_charts_keep_can_name_a_twin_for_charts():
    keep = "keep: [authorization.openshift.io/v1/Role]"
    assert OPENSHIFT_TWIN in withheld(view(keep, CLUSTER))
    assert OPENSHIFT_TWIN not in withheld(view(f"{keep}\nprotectCharts: false", CLUSTER))


@pytest.mark.parametrize("error", ["ComparisonError", "InvalidSpecError"])
def test_plan_lists_an_application_in_error_as_not_read(error):
    result = planning.planned(view(), application("a", "ex.io/v1/Widget/w", error=error))
    assert (result.coverage.read["applications"], result.outcome) == (0, "uncertain")
    message = f"Application /a: its status does not tell what it uses ({error})."
    assert result.coverage.not_read == [message]


def test_of_the_last_sync_only_hooks_outlast_a_good_comparison():
    """Argo CD lists a live hook with a generated name in the version that it watches."""
    item = application("a", "ex.io/v1/Widget/w-1a2b", last_sync=["ex.io/v1beta1/Widget/w-1a2b"])
    (synced,) = item["status"]["operationState"]["syncResult"]["resources"]
    assert "ex.io/v1beta1/widgets" in withheld(judged(item))
    synced |= {"hookType": "PreSync", "status": "Synced"}
    assert "ex.io/v1beta1/widgets" not in withheld(judged(item))
