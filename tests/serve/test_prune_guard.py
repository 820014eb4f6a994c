"""Which deletes the prune guard lets pass. tests/argo has what it does for a real Argo CD."""

import pytest

from tests.support.clients import ARGO_CD
from tests.support.manifests import application

WIDGET = "/apis/ex.io/v1/namespaces/default/widgets/a"
APPLICATIONS = "/apis/argoproj.io/v1alpha1/applications"


async def deleted(rig, policy="", headers=ARGO_CD, version="v1alpha1", annotations=(), **change):
    entry = {"manager": "argocd-controller", "operation": "Apply", "apiVersion": f"ex.io/{version}"}
    tracked = {"argocd.argoproj.io/tracking-id": "shop:ex.io/Widget:default/a", **dict(annotations)}
    owner = application("shop", source=change.get("source", "Helm"), destination=change.get("to"))
    owner["metadata"] |= {"namespace": "default", **change.get("metadata", {})}
    rig.upstream.served["argoproj.io"] = {"v1alpha1": ["applications"]}
    rig.upstream.answers(
        WIDGET, 200, {"metadata": {"annotations": tracked, "managedFields": [entry]}}
    )
    rig.upstream.answers(
        APPLICATIONS, change.get("status", 200), {"metadata": {}, "items": [owner]}
    )
    await rig.start(policy)
    return await rig.call("DELETE", WIDGET, headers)


async def test_a_refusal_is_a_403_that_is_logged_counted_and_reported(rig):
    reply = await deleted(rig)
    assert (reply.status, reply.json()["reason"]) == (403, "Forbidden")
    assert "immutable" not in reply.json()["message"]  # at which Flux would delete
    (event,), (refused,) = rig.events("delete_refused"), rig.proxy.cluster.report().refused_deletes
    assert event["application"] == refused.application == "Application default/shop"
    assert rig.metric("refused_deletes_total", rule="prune") == 1


@pytest.mark.parametrize(
    "change",
    [
        {"policy": "pruneGuard: false"},
        {"policy": "mode: observe"},
        {"headers": {"User-Agent": "kubectl/v1.34.3"}},
        {"version": "v1"},
        {"version": "v1beta1"},
        {"annotations": {"helm.sh/hook": "pre-install"}},
        {"annotations": {"argocd.argoproj.io/sync-options": "Replace=true, Force=true"}},
        {"source": "Directory"},
        {"to": {"server": "https://elsewhere.example"}},
        {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}},
        {"status": 500},
    ],
    ids=str,
)
async def test_what_passes(rig, change):
    assert (await deleted(rig, **change)).status == 200
