import msgspec
import pytest

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.gitops.applications import Application
from kube_discovery_proxy.gitops.destination import ClusterNames
from kube_discovery_proxy.gitops.guard.deletes import Allow, CannotTell, Refuse, Target
from kube_discovery_proxy.gitops.guard.owner import ObjectKey, Owner
from kube_discovery_proxy.gitops.guard.prune_rule import PruneFacts, judge
from kube_discovery_proxy.gitops.settings import Settings
from kube_discovery_proxy.gitops.written import Written
from tests.support.guarded import FORCE, WIDGET, allowing, owner, sync_of, written

DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
ELSEWHERE = {"server": "https://elsewhere.example"}
OTHER = "ex.io/v1/Widget/b"
BY_LABEL = written() | {"annotations": None, "labels": {"app": "shop"}}
OF_A = written(annotations={"argocd.argoproj.io/installation-id": "a"})
FORCED = written(annotations=FORCE)
TWO_IDS = {"default": Settings(installation_id="a"), "other": Settings(installation_id="b")}
TWO_IDS_SWAPPED = {"default": TWO_IDS["other"], "other": TWO_IDS["default"]}


def owner_of(item):
    return Owner.of(msgspec.convert(item, Application))


def decide(metadata=None, owners=None, **changes):
    """By default a chart's Application prunes a Widget that it wrote in a version that is gone."""
    facts = {
        "target": Target(Api("ex.io", "v1", "widgets"), "default", "a"),
        "cluster": ClusterNames.local("https://here.example"),
        "written": msgspec.convert(metadata or written(), Written),
        "is_version_served": False,
        "kind": "Widget",
        "candidates": [owner_of(item) for item in ([owner(WIDGET)] if owners is None else owners)],
    }
    return judge(PruneFacts(**facts | changes))


REFUSED = {
    "the version is gone": {},
    "managedFields are erased": {"metadata": written() | {"managedFields": None}},
    "only others' entries are left": {"metadata": written("v1", manager="operator")},
    "tracked by a label": {"metadata": BY_LABEL},
    "the status lags": {"owners": [owner()]},
    "not marked yet": {"owners": [owner(WIDGET, marked=False)], "has_waited": True},
    "a plugin": {"owners": [owner(WIDGET, source="Plugin")]},
    "Kustomize with Helm": {
        "owners": [owner(WIDGET, source="Kustomize")],
        "settings": {"default": Settings(kustomize_renders_charts=True)},
    },
    "Kustomize with unknown settings": {"owners": [owner(WIDGET, source="Kustomize")]},
    "a destination by an unresolved name": {"owners": [owner(destination={"name": "prod"})]},
    "an unknown address of this cluster": {"owners": [owner(WIDGET, destination=ELSEWHERE)]},
    "a namesake that does not list it": {
        "owners": [owner(namespace="other", source="Directory"), owner(WIDGET)]
    },
    "a namesake that lists it too": {
        "owners": [owner(WIDGET, namespace="other", source="Directory"), owner(WIDGET)]
    },
    "a namesake of another installation": {
        "metadata": OF_A,
        "owners": [owner(WIDGET, namespace="other", metadata=DELETED), owner()],
        "settings": TWO_IDS,
    },
    "Force, and marked": {"metadata": FORCED},
    "a group that was down": {"metadata": written("v1"), "group_was_down": True},
    "a skipped hook": {"metadata": written(annotations={"argocd.argoproj.io/hook": "Skip"})},
    "Helm 2's crd-install": {"metadata": written(annotations={"helm.sh/hook": "crd-install"})},
    "another name is allowed": {"owners": [owner(WIDGET, metadata=allowing("Widget/ab,Gadget/a"))]},
    "another namespace is allowed": {"owners": [owner(WIDGET, metadata=allowing("Widget/x/a"))]},
    "a glob is allowed": {"owners": [owner(WIDGET, metadata=allowing("Widget/*, *, true"))]},
    "a manual sync of everything": {"owners": [owner(WIDGET, operation=sync_of())]},
    "self-heal of just this": {"owners": [owner(WIDGET, operation=sync_of("a", automated=True))]},
    "a sync of another object": {"owners": [owner(WIDGET, OTHER, operation=sync_of("b"))]},
    "a sync that also applies": {"owners": [owner(WIDGET, marked=False, operation=sync_of("a"))]},
}
ALLOWED = {
    "written in this version": {"metadata": written("v1"), "is_version_served": None},
    "the version is served": {"is_version_served": True, "candidates": None},
    "a hook": {"metadata": written(annotations={"helm.sh/hook": "pre-install"})},
    "Argo CD's hook": {"metadata": written(annotations={"argocd.argoproj.io/hook": "PreSync"})},
    "it is being deleted": {"metadata": written(**DELETED)},
    "plain manifests": {"owners": [owner(WIDGET, source="Directory")], "is_version_served": None},
    "Kustomize without Helm": {
        "owners": [owner(WIDGET, source="Kustomize")],
        "settings": {"default": Settings()},
    },
    "a teardown": {"owners": [owner(WIDGET, metadata=DELETED)]},
    "a label that only looks like tracking": {"metadata": BY_LABEL, "owners": [owner()]},
    "a chart of that name that does not list it": {
        "owners": [owner(namespace="other"), owner(WIDGET, source="Directory")]
    },
    "a chart of another installation": {
        "metadata": OF_A,
        "owners": [owner(WIDGET), owner(WIDGET, namespace="other", source="Directory")],
        "settings": TWO_IDS_SWAPPED,
    },
    "Force, and still rendered": {
        "metadata": FORCED,
        "owners": [owner(WIDGET, marked=False)],
        "has_waited": True,
    },
    "Force for the whole sync": {
        "owners": [
            owner(
                WIDGET,
                marked=False,
                operation={"sync": {"syncStrategy": {"hook": {"force": True}}}},
            )
        ],
        "has_waited": True,
    },
    "Kind/name": {"owners": [owner(WIDGET, metadata=allowing("Widget/a"))]},
    "as people type it": {"owners": [owner(WIDGET, metadata=allowing("B/c,\n widget/default/a "))]},
    "a sync of just this": {"owners": [owner(WIDGET, OTHER, operation=sync_of("a", "b"))]},
}
UNDECIDED = {
    "discovery was not read": {"is_version_served": None},
    "the kind was not read": {"kind": None},
    "the Applications were not read": {"candidates": None},
    "no Application has its name": {"owners": []},
    "its Application deploys elsewhere": {"owners": [owner(destination=ELSEWHERE)]},
    "Force, and the mark may be coming": {
        "metadata": FORCED,
        "owners": [owner(WIDGET, marked=False)],
    },
    "Force, and a status from before the version went": {
        "metadata": FORCED,
        "owners": [owner("ex.io/v1alpha1/Widget/a", marked=False)],
        "has_waited": True,
    },
    "Force, and a failed comparison": {
        "metadata": FORCED,
        "owners": [owner(WIDGET, marked=False, error="ComparisonError")],
        "has_waited": True,
    },
}


@pytest.mark.parametrize(
    ("facts", "decision"),
    [
        pytest.param(facts, decision, id=name)
        for decision, table in ((Refuse, REFUSED), (Allow, ALLOWED), (CannotTell, UNDECIDED))
        for name, facts in table.items()
    ],
)
def test_the_decision(facts, decision):
    assert type(decide(**facts)) is decision


AUTOMATIC = {"phase": "Failed", "operation": {"initiatedBy": {"automated": True}}}


@pytest.mark.parametrize(
    ("objects", "last_sync", "prune", "lasts"),
    [
        ([WIDGET], AUTOMATIC, True, True),
        ([WIDGET], {"phase": "Failed"}, False, True),
        ([WIDGET], AUTOMATIC, False, False),
        ([WIDGET], {"phase": "Succeeded"}, True, False),
        ([OTHER], AUTOMATIC, True, False),
    ],
)
def test_how_long_a_refused_delete_is_in_the_way(objects, last_sync, prune, lasts):
    item = owner(*objects)
    item["spec"]["syncPolicy"] = {"automated": {"prune": prune}}
    item["status"]["operationState"] = last_sync
    assert owner_of(item).still_deletes(ObjectKey("ex.io", "Widget", "default", "a")) is lasts
