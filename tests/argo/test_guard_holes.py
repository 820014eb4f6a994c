"""The guard where it is hardest, under real Argo CD as a service account."""

import json

import pytest

from tests.support.argo import CONTROLLER, CORE, GROUP, Calls, service_account
from tests.support.clients import SHIPPED, call, metric, report_of
from tests.support.gated import App, live_through_the_drop
from tests.support.guarded import FORCE, TRACKING
from tests.support.manifests import application, create, custom, gated, install
from tests.support.meddling import failing_reads
from tests.support.served import AGGREGATED

MANY = 1000


def proxy_for(argo, serve):
    return serve(argo.sandbox, SHIPPED, kubeconfig=service_account(argo.sandbox))


def lost_with_no_proxy(argo, *apps):
    """The control: the same objects, and the same sync."""
    with argo.controller(service_account(argo.sandbox)):
        for app in apps:
            argo.sync_by_hand(app.name)
        argo.until(lambda: not any(app.uid() for app in apps))


def test_a_mass_prune_loses_no_object(argo, serve):
    cluster = argo.sandbox
    app = App(argo, "mass").add()
    argo.change(app.name, {"spec": {"syncPolicy": {"retry": {"limit": 0}, "automated": None}}})
    things = f"/apis/{app.group}/v1beta1/namespaces/default/things?fieldManager=argocd-controller"
    for name in ("a", *(f"t{number}" for number in range(1, MANY))):
        thing = custom(f"{app.group}/v1beta1/Thing", name)
        thing["metadata"]["annotations"] = {TRACKING: f"mass:{app.group}/Thing:default/{name}"}
        create(cluster, things, thing)
    app.drop()
    proxy = proxy_for(argo, serve)
    calls = Calls(cluster, CONTROLLER)
    with argo.controller(proxy.kubeconfig):
        assert argo.sync_by_hand(app.name) == "Failed"
    assert calls.deleted() == []
    assert [each["rule"] for each in report_of(proxy)["refused_deletes"]] == ["prune"] * MANY
    lost_with_no_proxy(argo, app)


@pytest.mark.extended
def test_each_read_fails_in_turn(argo, serve, tmp_path):
    cluster = argo.sandbox
    app = App(argo, "unread").add()
    failing = set()
    with argo.controller(service_account(cluster)):
        argo.until(app.is_synced, app.status)
    before = app.uid()
    argo.settings({"installationID": "ours"})
    change = {"metadata": {"annotations": {"argocd.argoproj.io/installation-id": "ours"}}}
    cluster.request("PATCH", app.object_path, change)
    app.drop()
    retry = {"limit": 100, "backoff": {"duration": "1s", "factor": 1}}
    argo.change(app.name, {"spec": {"syncPolicy": {"retry": retry}}})
    reads = [
        app.object_path,
        f"/apis/{app.group}/v1beta1",
        f"/apis/{app.group}/v1",
        "/apis/argoproj.io/v1alpha1/applications",
        f"{GROUP}/applications/{app.name}",
        f"{CORE}/configmaps/argocd-cm",
    ]
    with failing_reads(cluster, tmp_path, failing) as wired:
        proxy = serve(cluster, "--mode=observe", "--no-keep-in-use", kubeconfig=wired)

        def undecided():
            return metric(proxy, "refused_deletes_total", rule="cannot_tell")

        failing.add(reads[0])
        with argo.controller(proxy.kubeconfig):
            app.refresh()
            for path in reads:
                failing.add(path)
                failing.intersection_update({path})
                enough = undecided() + 2  # the first may have been under way
                argo.until(lambda enough=enough: undecided() >= enough, app.status)
            failing.clear()
            argo.until(lambda: proxy.events("delete_refused"))
            assert app.uid() == before
    argo.change(app.name, {"operation": None, "status": {"operationState": None}})
    lost_with_no_proxy(argo, app)


@pytest.mark.extended
def test_lost_traces_a_namesake_and_force(argo, serve):
    cluster = argo.sandbox
    traceless = App(argo, "traceless").add(options=["ServerSideApply=true"])
    twin = App(argo, "twin").add()
    forced = App(argo, "forced")
    forced.add(gated(f"{forced.group}/v1beta1", forced.thing(**FORCE)))
    apps = [traceless, twin, forced]
    create(cluster, "/api/v1/namespaces", {"metadata": {"name": "another"}})
    namesake = application(twin.name, source="Directory")
    namesake["status"]["controllerNamespace"] = "another"
    create(cluster, f"{GROUP.replace('/argocd', '/another')}/applications", namesake)

    def leave_only_an_operators_entry():
        entry = {"manager": "operator", "operation": "Apply", "apiVersion": f"{traceless.group}/v1"}
        entry |= {"fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:size": {}}}}
        cluster.request("PATCH", traceless.object_path, {"metadata": {"managedFields": [entry]}})

    before, controller = live_through_the_drop(
        argo, apps, lambda: proxy_for(argo, serve).kubeconfig, leave_only_an_operators_entry
    )
    with controller:
        for app in apps:
            argo.refusal(app.name)
    assert [app.uid() for app in apps] == before
    lost_with_no_proxy(argo, *apps)


@pytest.mark.extended
def test_a_group_that_was_down_when_the_cache_was_built(argo, serve):
    """An APIService that leads nowhere stands in for an aggregated server that is down."""
    cluster = argo.sandbox
    for name, kubeconfig in (
        ("down-lost", service_account(cluster)),
        ("down-kept", proxy_for(argo, serve).kubeconfig),
    ):
        app = App(argo, name)
        app.add(gated(f"{app.group}/v1", app.thing("v1")))
        with argo.controller(kubeconfig):
            argo.until(app.is_synced, app.status)
        before = app.uid()
        services = [
            f"/apis/apiregistration.k8s.io/v1/apiservices/{version}.{app.group}"
            for version in ("v1", "v1beta1")
        ]
        nowhere = {"service": {"namespace": "default", "name": "none"}}
        for path in services:
            cluster.request("PATCH", path, {"metadata": {"labels": None}, "spec": nowhere})
        argo.sandbox.apiserver.wait_for(lambda app=app: is_stale(cluster, app.group))
        with argo.controller(kubeconfig):
            argo.compare(name)
            for path in services:
                cluster.request("DELETE", path)
            argo.until(lambda app=app: app.uid() and not is_stale(cluster, app.group))
            install(cluster, f"event-{name}.test", "Event", "v1")
            app.refresh()
            assert app.settled() == (before if name == "down-kept" else None)
        if name == "down-kept":
            assert "restart the controller" in json.dumps(app.status())
            with argo.controller(kubeconfig):
                argo.compare(name)
                argo.until(lambda app=app: app.status()["sync"]["status"] == "Synced", app.status)
            assert app.uid() == before
        argo.clear()


def is_stale(cluster, group):
    accept = {"Accept": AGGREGATED}
    groups = call(cluster.kubeconfig(), "GET", "/apis", accept).json()["items"]
    versions = [v for item in groups if item["metadata"]["name"] == group for v in item["versions"]]
    return not versions or any(version["freshness"] == "Stale" for version in versions)
