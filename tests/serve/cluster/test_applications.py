"""Following applications, through what a real apiserver cannot be made to do."""

import asyncio

import pytest

from kube_discovery_proxy.kube import following
from kube_discovery_proxy.serve import handler
from kube_discovery_proxy.serve.cluster import application_watch as watching
from tests.support import served
from tests.support.manifests import application
from tests.support.wire import until

pytestmark = pytest.mark.protocols("h1-h1", "h1-h2")

APPLICATIONS = "/apis/argoproj.io/v1alpha1/applications"
OLD_WIDGETS = "ex.io/v1beta1/widgets"
TWIN = "extensions/v1beta1/ingresses"


class Argo:
    """Lists `items`, one to a page, and holds each watch open."""

    def __init__(self, rig):
        self.items = []
        self.watches = []
        self.lists = 0
        self.fault = None
        rig.upstream.served["argoproj.io"] = {"v1alpha1": ["applications"]}
        rig.upstream.routes[APPLICATIONS] = self.route

    async def route(self, exchange):
        if self.fault:
            return exchange.answer(self.fault)
        if "watch=1" in exchange.target:
            exchange.start_stream()
            self.watches.append(exchange)
            await exchange.closed()
            return exchange.abort()
        start = int(exchange.target.partition("continue=")[2] or 0)
        self.lists += not start
        token = str(start + 1) if start + 1 < len(self.items) else ""
        metadata = {"continue": token, "resourceVersion": "7"}
        return exchange.answer(200, {"metadata": metadata, "items": self.items[start : start + 1]})

    def send(self, change, item):
        self.watches[-1].write_chunk(served.encode({"type": change, "object": item}) + b"\n")


@pytest.fixture
def argo(rig):
    return Argo(rig)


def causes(rig):
    return [notice.cause for notice in rig.proxy.cluster.notices.standing().hiding_less]


async def test_until_the_scan_succeeds_nothing_is_taken_from_charts(rig, argo):
    argo.fault = 500
    argo.items = [application("a"), application("shop", "ex.io/v1beta1/Widget/w")]
    await rig.start("keepInUse: true")
    assert rig.events("keep_in_use_pending")[0]["acting_as"] == "compatible"
    assert all((await rig.offer()).values())
    assert rig.metric("hiding_less", cause="scan_pending") == 1

    argo.fault = None
    (kept,) = await until(lambda: rig.events("version_kept"))
    assert (kept["api"], kept["application"]) == ("ex.io/v1beta1", "Application /shop")
    offer = await rig.offer()
    assert (OLD_WIDGETS in offer, TWIN in offer) == (True, False)
    assert causes(rig) == ["twin_unused", "version_in_use"]  # the twin was offered meanwhile


async def test_a_cluster_with_no_applications_is_a_successful_scan(rig):
    await rig.start("keepInUse: true")
    assert rig.events("keep_in_use_scanned")[0]["applications"] == 0
    assert TWIN not in await rig.offer()


async def test_discovery_waits_for_the_first_scan_but_not_for_ever(rig, argo, monkeypatch):
    release = asyncio.Event()

    async def slow(exchange):
        await release.wait()
        await argo.route(exchange)

    rig.upstream.routes[APPLICATIONS] = slow
    await rig.start("keepInUse: true", ready=False)
    waiting = asyncio.create_task(rig.offer())
    assert (await rig.get("/api/v1/pods")).status == 200
    await asyncio.sleep(0.2)
    assert not waiting.done()
    monkeypatch.setattr(handler, "FIRST_SCAN_SECONDS", 0.1)
    assert OLD_WIDGETS in await rig.offer()
    assert causes(rig) == ["scan_pending"]
    release.set()
    assert OLD_WIDGETS not in await waiting


async def test_a_watch_resumes_from_its_bookmark_and_lists_again_after_a_410(rig, argo):
    await rig.start("keepInUse: true")
    (first,) = await until(lambda: argo.watches)
    assert "allowWatchBookmarks=true" in first.target
    assert first.target.endswith("resourceVersion=7")
    argo.send("BOOKMARK", {"metadata": {"resourceVersion": "9"}})
    await asyncio.sleep(0.1)
    first.abort()
    await until(lambda: len(argo.watches) == 2)
    assert (argo.watches[1].target.endswith("resourceVersion=9"), argo.lists) == (True, 1)

    argo.items = [application("shop", "ex.io/v1beta1/Widget/w")]
    argo.send("ERROR", {"kind": "Status", "code": 410})
    await until(lambda: rig.events("version_kept"))
    assert argo.lists == 2


async def test_when_the_watch_fails_what_was_kept_stays_and_then_every_version(
    rig, argo, monkeypatch
):
    monkeypatch.setattr(watching, "STALE_SECONDS", 0.5)
    argo.items = [application("shop", "ex.io/v1beta1/Widget/w")]
    await rig.start("keepInUse: true")
    await until(lambda: argo.watches)
    argo.fault = 500
    argo.items = []
    argo.watches[0].abort()
    await until(lambda: "watch_failed" in causes(rig))
    offer = await rig.offer()
    assert (offer["policy/v1beta1/poddisruptionbudgets"], offer[TWIN]) == (True, False)

    argo.fault = None
    await until(lambda: "watch_failed" not in causes(rig))
    offer = await rig.offer()
    assert (OLD_WIDGETS in offer, "policy/v1beta1/poddisruptionbudgets" in offer) == (True, False)


async def test_an_application_of_an_unknown_shape_is_distrusted_and_stops_no_other(rig, argo):
    argo.items = [application("odd") | {"status": {"resources": 1}}, application("a", "x/v1/Y/z")]
    await rig.start("{keepInUse: true, protectCharts: false}")
    assert causes(rig) == ["application_not_read"]
    assert rig.events("version_kept")[0]["api"] == "x/v1"


@pytest.mark.parametrize("fault", [(429, {"Retry-After": "0"}), (410, {})])
async def test_a_list_outlasts_a_429_and_an_expired_page(rig, argo, fault):
    faults = [fault]

    async def route(exchange):
        if "continue" in exchange.target and faults:
            code, headers = faults.pop()
            return exchange.answer(code, {}, headers)
        return await argo.route(exchange)

    argo.items = [application("a"), application("b")]
    rig.upstream.routes[APPLICATIONS] = route
    await rig.start("keepInUse: true")
    assert rig.events("keep_in_use_scanned")[0]["applications"] == 2
    assert not rig.events("keep_in_use_pending")


@pytest.mark.parametrize("path", [APPLICATIONS, "/apis/argoproj.io"])
async def test_a_moments_404_takes_nothing_away(rig, argo, path):
    argo.items = [application("shop", "ex.io/v1beta1/Widget/w")]
    await rig.start("keepInUse: true")
    await until(lambda: argo.watches)
    rig.upstream.answers(path, 404)
    argo.send("ERROR", {"kind": "Status", "code": 410})
    before = len(rig.upstream.seen(path))
    await until(lambda: len(rig.upstream.seen(path)) >= before + 2)
    assert OLD_WIDGETS in await rig.offer()


async def test_a_watch_that_goes_silent_is_opened_again(rig, argo, monkeypatch):
    monkeypatch.setattr(following, "WATCH_SECONDS", 0)
    monkeypatch.setattr(following, "SILENT_SECONDS", 0.3)
    await rig.start("keepInUse: true")
    await until(lambda: len(argo.watches) == 2)
    assert "gone silent" in rig.events("upstream_error")[0]["message"]
    assert argo.lists == 1
