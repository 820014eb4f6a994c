"""One story, told with no proxy and then with the shipped policy. Both must delete the same."""

from contextlib import contextmanager

import pytest

from tests.support import audit
from tests.support.argo import Calls, chart_files, installed
from tests.support.clients import SHIPPED
from tests.support.manifests import apply, config_map, crd, create, custom, gated, install
from tests.support.marks import in_test_all

TWIN = "authorization.openshift.io/v1/RoleBinding"
TESTED = [
    "tested.test/v1beta1",
    "tested.test/v1beta1/Thing",
    "autoscaling/v1/HorizontalPodAutoscaler",
    "autoscaling/v2beta2/HorizontalPodAutoscaler",
    "extensions/v1beta1/Ingress",
    "policy/v1beta1/PodDisruptionBudget",
    TWIN,
]


@pytest.fixture(scope="module", params=["1.21.2", in_test_all("1.34.3")])
def argo(request):
    with installed(request.param) as argo:
        for group in ("tested", "new", "hook"):
            install(argo.sandbox, f"{group}.test", "Thing", "v1", "v1beta1")
        for kind in ("RoleBinding", "RoleBindingRestriction"):
            install(argo.sandbox, "authorization.openshift.io", kind, "v1")
        yield argo


def story(argo, user, controller):
    cluster = argo.sandbox
    late = f"{user}.late.test"
    create(cluster, "/api/v1/namespaces", {"metadata": {"name": user}})
    install(cluster, late, "Thing", "v1beta1")
    calls = Calls(cluster, user)
    hook = custom("hook.test/v1beta1/Thing", "hook")
    hook["metadata"]["annotations"] = {"argocd.argoproj.io/hook": "PreSync"}
    templates = [gated(api, config_map(f"gated-{n}")) for n, api in enumerate(TESTED)]
    templates.append(gated(f"{late}/v1beta1", config_map("gated-late")))
    argo.clear()
    # Or the Applications would take the objects of the other telling for their own.
    argo.settings({"installationID": user})
    argo.push(
        chart_files("chart", *templates)
        | {"chart/templates/unwanted.yaml": config_map("unwanted")}
        | {"late/thing.json": custom(f"{late}/v1beta1/Thing", "late")}
        | {"twin/twin.json": custom(TWIN, "twin"), "twin/map.json": config_map("twin")}
        | {"new/thing.json": custom("new.test/v1beta1/Thing", "new")}
        | {"hook/hook.json": hook, "hook/map.json": config_map("hooked")}
    )
    argo.add("chart", "late", "twin", namespace=user)
    with controller():
        argo.sync("chart", "late", "twin")
        apply(cluster, crd(late, "Thing", "v1beta1", "v1"))
        argo.add("new", "hook", namespace=user)  # in versions that nothing has used so far
        argo.sync("new", "hook")

    everything = "chart", "late", "twin", "new", "hook"
    with argo.git_is_down(), controller():
        argo.compare(*everything)
        assert all(map(argo.errors, everything))
    with controller() as kubeconfig:  # it starts from those statuses, which tell nothing
        argo.push({"chart/templates/unwanted.yaml": None, "twin/twin.json": None})
        argo.push({"late/thing.json": custom(f"{late}/v1beta1/Thing", "late", spec=1)})
        argo.sync(*everything)
        cluster.request("DELETE", f"/apis/new.test/v1/namespaces/{user}/things/new")
        argo.until(lambda: calls.objects("create").count("things/new") == 2)

        def applies(api):
            trial = custom(f"{api}/Thing", "trial"), "--dry-run=server", "--validate=false"
            return not apply(cluster, *trial, kubeconfig=kubeconfig, check=False).returncode

        versions = "tested.test/v1", "tested.test/v1beta1", "new.test/v1beta1", "hook.test/v1beta1"
        argo.until(lambda: applies("tested.test/v1beta1") is (user == "direct"))
        return calls, set(filter(applies, versions))


def test_the_shipped_policy_enforces_beside_charts_and_deletes_nothing_more(argo, serve):
    cluster = argo.sandbox

    @contextmanager
    def directly():
        with argo.controller(cluster.kubeconfig("direct")):
            yield cluster.kubeconfig("direct")

    @contextmanager
    def through_the_proxy():
        with serve(cluster, SHIPPED) as proxy, argo.controller(proxy.kubeconfig):
            yield proxy.kubeconfig

    control, _ = story(argo, "direct", directly)
    proxied, usable = story(argo, "proxied", through_the_proxy)
    assert control.deleted() == proxied.deleted() == ["configmaps/unwanted", "rolebindings/twin"]
    assert set(control.objects("create")) == set(proxied.objects("create"))
    assert usable == {"tested.test/v1", "new.test/v1beta1", "hook.test/v1beta1"}
    assert bool(audit.removed_in(control.events(), "1.22")) is (cluster.release == "1.21.2")
    assert not audit.removed_in(proxied.events(), "1.22")
