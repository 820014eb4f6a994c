"""How the prune guard reads its facts, and answers. tests/gitops/guard has its rules."""

import asyncio
import base64
import gzip
import json

import pytest

from kube_discovery_proxy.kube import client
from kube_discovery_proxy.serve.cluster import holds
from kube_discovery_proxy.serve.listen.access import Auth
from kube_discovery_proxy.serve.steps import guard_facts, prune_guard
from tests.support import guarded, served
from tests.support.clients import ARGO_CD
from tests.support.guarded import FLUX_OWNED, FORCE, HELM_OWNED, owner, written
from tests.support.manifests import CRDS, crd
from tests.support.wire import until

WIDGET = "/apis/ex.io/v1/namespaces/default/widgets/a"
WIDGETS = "/apis/ex.io/v1/widgets"
CRD = f"{CRDS}/widgets.ex.io"
APPLICATIONS = "/apis/argoproj.io/v1alpha1/applications"
SHOP = "/apis/argoproj.io/v1alpha1/namespaces/default/applications/shop"
SETTINGS = "/api/v1/namespaces/default/configmaps/argocd-cm"
RELEASES = "/api/v1/namespaces/default/secrets"
KUSTOMIZATION = "/apis/kustomize.toolkit.fluxcd.io/v1/namespaces/default/kustomizations/shop"
HELM = {"User-Agent": "Helm/3.19.0"}
FLUX = {"User-Agent": "kustomize-controller/v0.0.0"}
DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setattr(guard_facts, "SETTLE_SECONDS", 0.1)
    monkeypatch.setattr(guard_facts, "LOOK_SECONDS", 0.02)
    monkeypatch.setattr(holds, "LOOK_SECONDS", 0.05)


def listed(*items):
    return {"metadata": {}, "items": list(items)}


def has_owner(rig, application):
    rig.upstream.served["argoproj.io"] = {"v1alpha1": ["applications"]}
    rig.upstream.answers(APPLICATIONS, 200, listed(application))
    rig.upstream.answers(SHOP, 200, application)


def has_widget(rig, metadata=None, **options):
    rig.upstream.answers(WIDGET, 200, {"metadata": metadata or written()})
    has_owner(rig, owner(guarded.WIDGET, **options))


def has_crd(rig, *objects, versions=("v1",), established=True):
    document = crd("ex.io", "Widget", *versions)
    document["metadata"] |= {"annotations": HELM_OWNED, "labels": FLUX_OWNED}
    document["status"] = {"conditions": [{"type": "Established", "status": str(established)}]}
    rig.upstream.answers(CRD, 200, document)
    items = [{"metadata": {"name": f"w{n}", **metadata}} for n, metadata in enumerate(objects)]
    rig.upstream.answers(WIDGETS, 200, listed(*items))
    has_owner(rig, owner(guarded.CRD))


def has_release(rig, status, manifest=""):
    packed = gzip.compress(json.dumps({"manifest": manifest}).encode())
    data = {"release": base64.b64encode(base64.b64encode(packed)).decode()}
    record = {"metadata": {"name": "v2", "labels": {"status": status}}, "data": data}
    rig.upstream.answers(RELEASES, 200, listed(record))


def has_kustomization(rig, **metadata):
    rig.upstream.served["kustomize.toolkit.fluxcd.io"] = {"v1": ["kustomizations"]}
    rig.upstream.answers(KUSTOMIZATION, 200, {"metadata": metadata})


async def delete(rig, path=WIDGET, headers=ARGO_CD, **options):
    """Give the status, which is 200 just if the apiserver got the delete."""
    before = len(deletes(rig))
    reply = await rig.call("DELETE", path, headers, **options)
    assert (len(deletes(rig)) > before) == (b"pruneGuard" not in reply.body and reply.status != 401)
    return reply.status


def deletes(rig):
    return [request for request in rig.upstream.requests if request.method == "DELETE"]


@pytest.mark.parametrize("policy", ["", "mode: observe"])
async def test_a_refusal_is_a_403_that_is_logged_counted_and_blocks_the_report(rig, policy):
    has_widget(rig)
    await rig.start(policy)
    reply = await rig.call("DELETE", WIDGET, ARGO_CD)
    assert (reply.status, reply.json()["reason"], deletes(rig)) == (403, "Forbidden", [])
    assert "immutable" not in reply.json()["message"]  # at which Flux would delete
    report = rig.proxy.cluster.report()
    (event,) = rig.events("delete_refused")
    (refused,) = report.refused_deletes
    assert event["application"] == refused.application == "Application default/shop"
    assert report.outcome == "blocked"
    assert rig.metric("refused_deletes_total", rule="prune") == 1
    assert rig.metric("held_deletes", application=refused.application, rule="prune") == 1


@pytest.mark.parametrize(
    ("policy", "headers", "version"),
    [
        ("pruneGuard: false", ARGO_CD, "v1alpha1"),
        ("", {"User-Agent": "kubectl/v1.34.3"}, "v1alpha1"),
        ("", HELM, "v1alpha1"),
        ("", ARGO_CD, "v1"),
        ("", ARGO_CD, "v1beta1"),
    ],
)
async def test_what_passes_costs_no_read_of_an_application(rig, policy, headers, version):
    has_widget(rig, written(version))
    await rig.start(policy)
    assert await delete(rig, headers=headers) == 200
    assert rig.upstream.seen(APPLICATIONS) == rig.upstream.seen(SHOP) == []


async def test_a_version_that_serves_only_other_kinds_is_gone(rig):
    has_widget(rig, written("v1alpha2"))
    await rig.start()
    assert await delete(rig) == 403


@pytest.mark.parametrize(("options", "status"), [("--enable-helm", 403), ("", 200)])
async def test_kustomize_is_guarded_if_it_may_render_charts(rig, options, status):
    has_widget(rig, source="Kustomize")
    rig.upstream.answers(SETTINGS, 200, {"data": {"kustomize.buildOptions.v5": options}})
    await rig.start()
    assert await delete(rig) == status


async def test_an_object_that_is_not_there_is_left_to_the_apiserver(rig):
    rig.upstream.answers(WIDGET, 404, {"kind": "Status"})
    await rig.start()
    assert await delete(rig) == 404


async def hang(exchange):
    await exchange.closed()


async def drop(exchange):
    exchange.abort()


FAILURES = {
    "500": (500, b"error"),
    "429": (429, b"busy", {"Retry-After": "0"}),
    "not JSON": (200, b"<html>"),
    "dropped": drop,
    "hanging": hang,
}
READS = {
    "prune": [WIDGET, "/apis/ex.io/v1alpha1", "/apis/ex.io/v1", APPLICATIONS, SHOP, SETTINGS],
    "crd": [CRD, WIDGETS, APPLICATIONS],
    "helm": [CRD, WIDGETS, RELEASES],
    "flux": [KUSTOMIZATION],
}


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize(("rule", "path"), [(rule, p) for rule in READS for p in READS[rule]])
async def test_a_read_that_fails_is_a_503_and_never_a_pass(rig, monkeypatch, rule, path, failure):
    has_widget(rig, source="Kustomize")
    rig.upstream.answers(SETTINGS, 200, {"data": {"kustomize.buildOptions": "--enable-helm"}})
    if rule != "prune":
        has_crd(rig, {"annotations": HELM_OWNED, "labels": FLUX_OWNED})
        has_release(rig, "pending-upgrade", "kind: Widget")
        has_kustomization(rig)
    await rig.start()
    target = WIDGET if rule == "prune" else CRD
    headers = {"helm": HELM, "flux": FLUX}.get(rule, ARGO_CD)
    if callable(FAILURES[failure]):
        rig.upstream.routes[path] = FAILURES[failure]
    else:
        rig.upstream.answers(path, *FAILURES[failure])
    if failure == "hanging":
        monkeypatch.setattr(prune_guard, "PATIENCE_SECONDS", 0.2)
    reply = await rig.call("DELETE", target, headers)
    assert (reply.status, reply.headers["Retry-After"], deletes(rig)) == (503, "1", [])
    assert len(rig.events("delete_undecided")) == 1
    assert rig.metric("refused_deletes_total", rule="cannot_tell") == 1
    assert rig.proxy.cluster.report().outcome == "blocked"


@pytest.mark.parametrize("path", [WIDGET, APPLICATIONS, SHOP])
@pytest.mark.parametrize("status", [403, 404])
async def test_a_read_that_is_turned_away_is_no_pass(rig, path, status):
    has_widget(rig)
    await rig.start()
    rig.upstream.answers(path, status, b"from a gateway")
    assert await delete(rig) == 503


async def test_a_read_is_repeated_when_the_apiserver_says_so(rig):
    has_widget(rig, written("v1"))
    answer = rig.upstream.routes[WIDGET]

    async def busy_at_first(exchange):
        if len(rig.upstream.seen(WIDGET)) <= client.MAX_RETRIES:
            return exchange.answer(429, b"busy", {"Retry-After": "0"})
        return await answer(exchange)

    rig.upstream.routes[WIDGET] = busy_at_first
    await rig.start()
    assert await delete(rig) == 200


async def test_with_a_namespace_of_its_own_it_gets_the_owner_by_name_and_lists_nothing(rig):
    has_widget(rig)
    rig.upstream.answers(APPLICATIONS, 403, b"forbidden")
    await rig.start(namespace="default")
    assert await delete(rig) == 403
    assert rig.upstream.seen(APPLICATIONS) == []


async def test_applications_that_may_not_be_listed_elsewhere_are_no_failure(rig):
    has_widget(rig, written() | {"annotations": None, "labels": {"instance": "team_web"}})
    for path in (APPLICATIONS, "/apis/argoproj.io/v1alpha1/namespaces/team/applications/web"):
        rig.upstream.answers(path, 403, b"forbidden")
    rig.upstream.answers(SHOP.removesuffix("/shop"), 200, listed())
    await rig.start(namespace="default")
    assert await delete(rig) == 200


async def test_a_mass_prune_is_read_a_few_at_a_time_and_shares_its_owner(rig, monkeypatch):
    monkeypatch.setattr(holds, "LOOK_SECONDS", 600)
    paths = [f"{WIDGET}{number}" for number in range(200)]
    has_owner(rig, owner(*(f"{guarded.WIDGET}{number}" for number in range(200))))
    release = asyncio.Event()

    async def widget(exchange):
        await release.wait()
        exchange.answer(200, {"metadata": written()})

    rig.upstream.routes |= dict.fromkeys(paths, widget)
    await rig.start()
    first = await rig.connect()
    calls = asyncio.gather(*(first.beside().call("DELETE", path, ARGO_CD) for path in paths))

    def reads():
        return [request for request in rig.upstream.requests if request.path in paths]

    await until(lambda: rig.proxy.cluster.ledger.requests == len(paths))
    await until(lambda: len(reads()) >= prune_guard.CONCURRENT_CHECKS)
    await rig.get("/healthz")
    assert len(reads()) == prune_guard.CONCURRENT_CHECKS
    release.set()
    assert {reply.status for reply in await calls} == {403}
    assert len(rig.upstream.seen(SHOP)) == len(rig.upstream.seen(APPLICATIONS)) == 1


async def test_no_read_is_older_than_its_delete_and_a_pass_ends_the_hold(rig):
    has_widget(rig)
    await rig.start()
    assert await delete(rig) == 403
    has_owner(rig, owner(guarded.WIDGET, metadata=guarded.allowing("Widget/a")))
    assert await delete(rig) == 200
    assert rig.proxy.cluster.report().outcome == "clear"


async def test_a_hold_lasts_until_the_application_no_longer_wants_the_delete(rig):
    has_widget(rig)
    await rig.start()
    await delete(rig)
    await until(lambda: len(rig.upstream.seen(SHOP)) > 2)
    rig.upstream.answers(SHOP, 500, b"error")
    await until(lambda: len(rig.upstream.seen(SHOP)) > 4)
    assert rig.metric("held_deletes") == 1
    has_owner(rig, owner())
    await until(lambda: rig.proxy.cluster.report().outcome == "clear")


@pytest.mark.parametrize(("marks_late", "status"), [(True, 403), (False, 200)])
async def test_with_force_it_waits_for_the_mark_of_a_prune(rig, monkeypatch, marks_late, status):
    monkeypatch.setattr(guard_facts, "SETTLE_SECONDS", 60 if marks_late else 0.1)
    has_widget(rig, written(annotations=FORCE), marked=False)
    await rig.start()
    deleting = asyncio.create_task(delete(rig))
    if marks_late:
        await until(lambda: len(rig.upstream.seen(SHOP)) > 1)
        has_owner(rig, owner(guarded.WIDGET))
    assert await deleting == status


@pytest.mark.parametrize("policy", ["", "mode: observe"])
@pytest.mark.parametrize("is_aggregated", [True, False])
async def test_a_group_that_was_down_for_argo_cds_cache_is_guarded(rig, policy, is_aggregated):
    async def build_cache():
        await rig.get("/version?timeout=32s", ARGO_CD)
        accept = {"Accept": served.AGGREGATED} if is_aggregated else {}
        assert (await rig.get("/apis", ARGO_CD | accept)).json()
        if not is_aggregated:
            await rig.get("/apis/ex.io/v1", ARGO_CD)

    has_widget(rig, written("v1"))
    up = rig.upstream.served["ex.io"]
    await rig.start(policy)
    rig.upstream.served["ex.io"] = dict.fromkeys(up)
    await build_cache()
    rig.upstream.served["ex.io"] = up
    await rig.get("/version", ARGO_CD)  # with no discovery after it, this is no build
    assert await delete(rig) == 403
    await rig.stop()
    await rig.start(policy)
    assert await delete(rig) == 403
    await build_cache()
    assert await delete(rig) == 200


async def test_a_stranger_gets_a_401_and_holds_nothing(rig):
    rig.upstream.answers(WIDGET, 401, b"no")
    await rig.start(auth=Auth.PASSTHROUGH)
    assert await delete(rig, token="wrong") == 401
    rig.upstream.answers(WIDGET, 403, b"no")
    assert await delete(rig, token="") == 503
    assert rig.proxy.cluster.report().refused_deletes == []


OF_HELM = {"annotations": HELM_OWNED}
OF_FLUX = {"labels": FLUX_OWNED}


@pytest.mark.parametrize(
    ("headers", "objects", "status"),
    [
        *((headers, [{}], 403) for headers in (ARGO_CD, HELM, FLUX)),
        *((headers, [DELETED], 200) for headers in (ARGO_CD, HELM, FLUX)),
        ({"User-Agent": "kubectl/v1.34.3"}, [{}], 200),
        (ARGO_CD, [OF_HELM | OF_FLUX], 403),
        (HELM, [OF_HELM], 200),
        (HELM, [OF_HELM, OF_FLUX], 403),
        (HELM, [{"annotations": HELM_OWNED | {"meta.helm.sh/release-name": "other"}}], 403),
        (HELM, [{"annotations": HELM_OWNED | {"helm.sh/resource-policy": "keep"}}], 403),
        (FLUX, [OF_FLUX], 200),
        (FLUX, [OF_FLUX, OF_HELM], 403),
        (FLUX, [{"labels": FLUX_OWNED | {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}], 403),
    ],
)
async def test_an_uninstall_takes_a_crd_only_with_its_own_objects(rig, headers, objects, status):
    has_crd(rig, *objects)
    has_release(rig, "uninstalling")
    has_kustomization(rig, **DELETED)
    await rig.start()
    assert await delete(rig, CRD, headers) == status


async def test_a_live_object_is_found_behind_a_page_of_dying_ones(rig):
    async def pages(exchange):
        if "continue=" in exchange.target:
            return exchange.answer(200, listed({"metadata": {"name": "live"}}))
        page = listed({"metadata": {"name": "dying"} | DELETED})
        return exchange.answer(200, page | {"metadata": {"continue": "more"}})

    has_crd(rig)
    rig.upstream.routes[WIDGETS] = pages
    await rig.start()
    assert await delete(rig, CRD, FLUX) == 403


@pytest.mark.parametrize(
    ("versions", "established", "status"),
    [
        (["v1beta1", "v1"], True, 200),
        ([{"name": "v1alpha1", "served": False}, "v1beta1"], True, 200),
        ([{"name": "v1beta1", "served": False}], True, 503),
        (["v1"], True, 503),
        (["v1"], False, 200),
    ],
)
async def test_the_version_in_which_objects_are_listed(rig, versions, established, status):
    has_crd(rig, versions=versions, established=established)
    rig.upstream.answers("/apis/ex.io/v1beta1/widgets", 200, listed())
    rig.upstream.answers(WIDGETS, 404, b"404 page not found")
    await rig.start()
    assert await delete(rig, CRD) == status


async def test_a_crd_waits_for_objects_that_the_same_sync_prunes(rig):
    async def fewer_each_time(exchange):
        left = range(len(rig.upstream.seen(WIDGETS)), 20)
        exchange.answer(200, listed(*({"metadata": {"name": f"w{n}"}} for n in left)))

    has_crd(rig)
    rig.upstream.routes[WIDGETS] = fewer_each_time
    await rig.start()
    assert await delete(rig, CRD) == 200
    assert len(rig.upstream.seen(WIDGETS)) == 20


@pytest.mark.parametrize(("server", "status"), [(None, 200), ("https://elsewhere", 403)])
async def test_only_an_application_on_this_cluster_can_let_a_crd_go(rig, server, status):
    has_crd(rig, {})
    allowing = guarded.allowing("CustomResourceDefinition/widgets.ex.io")
    destination = server and {"server": server}
    has_owner(rig, owner(guarded.CRD, metadata=allowing, destination=destination))
    await rig.start()
    assert await delete(rig, CRD) == status


async def test_the_core_group_has_one_version_and_so_is_not_read(rig):
    path = "/api/v1/namespaces/default/configmaps/a"
    rig.upstream.answers(path, 200, {"metadata": written()})
    await rig.start()
    assert await delete(rig, path) == 200
    assert [request.method for request in rig.upstream.seen(path)] == ["DELETE"]
