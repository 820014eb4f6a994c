import msgspec
import pytest

from kube_discovery_proxy.gitops.applications import Application
from kube_discovery_proxy.gitops.guard.crd_rule import CrdFacts, Intent, LiveObjects, judge
from kube_discovery_proxy.gitops.guard.deletes import Allow, CannotTell, Deleter, Refuse
from kube_discovery_proxy.gitops.guard.owner import Owner
from kube_discovery_proxy.gitops.written import Written
from tests.support.guarded import CRD, FLUX_OWNED, HELM_OWNED, allowing, owner, sync_of

NONE = LiveObjects()
OWN = LiveObjects(own=frozenset({"a"}))
FOREIGN = LiveObjects(foreign=frozenset({"b"}))
BOTH = LiveObjects(OWN.own, FOREIGN.foreign)
ALLOWING = allowing("CustomResourceDefinition/widgets.ex.io")
CHOSEN = sync_of("widgets.ex.io", kind="CustomResourceDefinition", group="apiextensions.k8s.io")


@pytest.mark.parametrize(
    ("objects", "applications", "decision"),
    [
        (NONE, None, Allow),
        (FOREIGN, [owner(CRD)], Refuse),
        (FOREIGN, [owner(CRD, marked=False)], Refuse),
        (FOREIGN, [], Refuse),
        (FOREIGN, [owner(CRD, metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})], Refuse),
        (FOREIGN, [owner(CRD, metadata=ALLOWING)], Allow),
        (FOREIGN, [owner(CRD, operation=CHOSEN)], Allow),
        (FOREIGN, [owner(CRD, operation=CHOSEN, marked=False)], Refuse),
        (FOREIGN, None, CannotTell),
        (None, [owner(CRD)], CannotTell),
        (None, [owner(CRD, metadata=ALLOWING)], Allow),
    ],
)
def test_for_argo_cd(objects, applications, decision):
    owners = applications and [Owner.of(msgspec.convert(a, Application)) for a in applications]
    facts = CrdFacts("widgets.ex.io", Deleter.ARGO_CD, Written(), objects, owners=owners)
    assert type(judge(facts)) is decision


@pytest.mark.parametrize("deleter", [Deleter.HELM, Deleter.FLUX])
@pytest.mark.parametrize(
    ("objects", "intent", "decision"),
    [
        (NONE, None, Allow),
        (OWN, Intent.UNINSTALLS, Allow),
        (OWN, Intent.DROPS_THEM, Allow),
        (OWN, Intent.KEEPS_THEM, Refuse),
        (OWN, None, CannotTell),
        (BOTH, Intent.UNINSTALLS, Refuse),
        (BOTH, Intent.DROPS_THEM, Refuse),
        (FOREIGN, None, Refuse),
        (None, Intent.UNINSTALLS, CannotTell),
    ],
)
def test_for_helm_and_flux(deleter, objects, intent, decision):
    facts = CrdFacts("widgets.ex.io", deleter, Written(HELM_OWNED, FLUX_OWNED), objects, intent)
    assert type(judge(facts)) is decision


def test_a_crd_that_is_being_deleted_is_past_keeping():
    written = Written(deletion_timestamp="2026-01-01T00:00:00Z")
    assert judge(CrdFacts("widgets.ex.io", Deleter.HELM, written, FOREIGN)) == Allow()


@pytest.mark.parametrize(
    ("user_agent", "deleter"),
    [
        ("argocd-application-controller/v3.4.3", Deleter.ARGO_CD),
        ("Helm/3.19.0", Deleter.HELM),
        ("helm-controller/v0.0.0 (linux/amd64)", Deleter.HELM),
        ("kustomize-controller/v0.0.0 (linux/amd64)", Deleter.FLUX),
        ("kubectl/v1.34.3", None),
        ("", None),
    ],
)
def test_whose_deletes_are_judged(user_agent, deleter):
    assert Deleter.of(user_agent) is deleter
