"""The edges of the fallback for conversion webhooks. tests/argo has the real thing."""

import asyncio
import json

import pytest

from kube_discovery_proxy.serve.steps import conversion
from tests.support.clients import ARGO_CD
from tests.support.guarded import written
from tests.support.manifests import CRDS
from tests.support.wire import until

pytestmark = pytest.mark.protocols

NEW = "/apis/ex.io/v1/widgets"
OLD = "/apis/ex.io/v1beta1/widgets"
ERROR = {"message": "conversion webhook for ex.io/v1beta1, Kind=Widget failed: refused"}
EVENT = b'{"type":"ADDED","object":{}}\n'


@pytest.fixture(autouse=True)
def watches(rig):
    opened = []

    async def stored(exchange):
        if "watch" not in exchange.target:
            return exchange.answer(200, {"apiVersion": "ex.io/v1beta1"})
        exchange.start_stream()
        exchange.write_chunk(EVENT + EVENT[:9])
        opened.append(exchange)
        await exchange.closed()
        return exchange.abort()

    rig.upstream.answers(NEW, 500, ERROR)
    rig.upstream.routes[OLD] = stored
    return opened


@pytest.mark.parametrize(
    ("policy", "target", "headers", "noticed"),
    [
        ("", NEW, {"User-Agent": "kubectl/v1.34.3"}, 0),
        ("", f"{NEW}?fieldSelector=metadata.name%3Da", ARGO_CD, 0),
        ("", f"{NEW}?continue=a", ARGO_CD, 1),
        ("mode: observe", NEW, ARGO_CD, 1),
        ("conversionFallback: false", NEW, ARGO_CD, 1),
        ("deny: hidden", NEW, ARGO_CD, 1),
        ("{deny: removed, removals: [ex.io/v1beta1]}", NEW, ARGO_CD, 1),
    ],
)
async def test_the_true_error_passes(rig, policy, target, headers, noticed):
    await rig.start(policy)
    rig.upstream.answers("/apis/ex.io/v1alpha2/widgets", 404)
    reply = await rig.get(target, headers)
    assert (reply.status, reply.json(), rig.upstream.seen(OLD)) == (500, ERROR, [])
    assert rig.metric("list_failing", fallback="none") == noticed


async def test_another_error_is_named_and_passes(rig):
    rig.upstream.answers(NEW, 503, b"service unavailable")
    await rig.start()
    assert ((await rig.get(NEW, ARGO_CD)).body, rig.upstream.seen(OLD)) == (
        b"service unavailable",
        [],
    )
    assert "Repair the server of widgets.ex.io" in rig.events("list_failing")[0]["next_step"]
    rig.upstream.answers(NEW, 200)
    await rig.get(NEW, ARGO_CD)
    assert rig.metric("list_failing") == 0


async def test_the_stand_in_is_flagged_and_no_get_or_write_goes_to_it(rig, monkeypatch):
    monkeypatch.setattr(conversion, "GET_SECONDS", 0.1)
    await rig.start("removals: [ex.io/v1beta1]")
    assert (await rig.get(f"{NEW}?limit=500", ARGO_CD)).json() == {"apiVersion": "ex.io/v1beta1"}
    assert [(e["version"], e["status"]) for e in rig.events()] == [("v1beta1", "removed")]
    rig.upstream.answers(f"{NEW}/a", 200, {"metadata": written("v1")})
    await rig.call("DELETE", f"{NEW}/a", ARGO_CD)
    rig.upstream.routes[f"{NEW}/a"] = lambda exchange: exchange.closed()
    reply = await rig.get(f"{NEW}/a", ARGO_CD)
    assert (reply.status, "Retry-After" in reply.headers) == (504, False)
    assert ERROR["message"] in reply.json()["message"]
    # The first is the prune guard's own read.
    assert [each.method for each in rig.upstream.seen(f"{NEW}/a")] == ["GET", "DELETE", "GET"]


@pytest.mark.parametrize("ending", ["recovery", "cut", "shutdown"])
async def test_however_the_watch_ends_a_410_follows_its_last_whole_event(
    rig, watches, monkeypatch, ending
):
    monkeypatch.setattr(conversion, "PROBE_SECONDS", 0.2)
    await rig.start()
    await rig.get(NEW, ARGO_CD)
    watching = asyncio.create_task(rig.get(f"{NEW}?watch=1", ARGO_CD))
    await until(lambda: watches and len(rig.upstream.seen(NEW)) > 2)
    if ending == "recovery":
        rig.upstream.answers(NEW, 200)
    elif ending == "cut":
        watches[0].abort()
    else:
        rig.proxy.handler.end_watches()
    first, last = map(json.loads, (await watching).body.splitlines())
    assert (first["type"], last["type"], last["object"]["code"]) == ("ADDED", "ERROR", 410)


async def test_a_404_of_the_stand_in_never_reaches_the_watch(rig):
    await rig.start()
    await rig.get(NEW, ARGO_CD)
    rig.upstream.answers(OLD, 404)
    reply = await rig.get(f"{NEW}?watch=1", ARGO_CD)
    assert (reply.status, reply.json()["object"]["code"]) == (200, 410)


async def test_a_sweep_with_a_selector_is_turned_aside_with_its_selector(rig):
    await rig.start()
    assert (await rig.get(f"{NEW}?limit=500&labelSelector=%21skip", ARGO_CD)).status == 200
    assert rig.upstream.seen(OLD)[0].target == f"{OLD}?limit=500&labelSelector=%21skip"
    assert rig.metric("list_failing", fallback="v1beta1") == 1


async def test_a_watch_that_fails_after_a_list_that_works_turns_the_next_list_aside(rig):
    async def route(exchange):
        return exchange.answer(*((429, ERROR) if "watch" in exchange.target else (200, {})))

    rig.upstream.routes[NEW] = route
    await rig.start()
    assert (await rig.get(NEW, ARGO_CD)).json() == {}
    assert (await rig.get(f"{NEW}?watch=1", ARGO_CD)).json()["object"]["code"] == 410
    assert (await rig.get(NEW, ARGO_CD)).json() == {"apiVersion": "ex.io/v1beta1"}


@pytest.mark.parametrize(
    ("answer", "strategy", "code"),
    [(200, "Webhook", 200), (200, "None", 504), (404, "", 504), (403, "", 200)],
)
async def test_a_list_that_times_out_is_turned_aside_only_for_a_webhook(
    rig, answer, strategy, code
):
    async def route(exchange):
        is_one = exchange.target.endswith("limit=1")
        return exchange.answer(*((500, ERROR) if is_one else (504, {"message": "Timeout"})))

    rig.upstream.routes[NEW] = route
    crd = {
        "spec": {"conversion": {"strategy": strategy}},
        "status": {"storedVersions": ["v1beta1"]},
    }
    rig.upstream.answers(f"{CRDS}/widgets.ex.io", answer, crd)
    await rig.start()
    assert (await rig.get(f"{NEW}?limit=500", ARGO_CD)).status == code
