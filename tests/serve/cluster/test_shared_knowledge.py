"""One caller, or one bad moment, changes nothing for the others."""

import asyncio
import itertools

import pytest

from kube_discovery_proxy.serve.cluster import state
from kube_discovery_proxy.serve.listen.access import Auth
from kube_discovery_proxy.system import supervise
from tests.support import served
from tests.support.wire import until

pytestmark = pytest.mark.protocols

WIDGETS = "/apis/ex.io/v1/widgets"
OLD_WIDGETS = "/apis/ex.io/v1beta1/widgets"
INGRESSES = "/apis/extensions/v1beta1/ingresses"
LEGACY_TOKEN = "Use tokens from the TokenRequest API or manually created secret-based tokens"


def refuse(rig, path, token, code):
    async def route(exchange):
        if exchange.headers.get("Authorization") != f"Bearer {token}":
            return await rig.upstream.default(exchange)
        await asyncio.sleep(0.05)
        return exchange.answer(code)

    rig.upstream.routes[path] = route


def listed(reply):
    return {v["groupVersion"] for group in reply.json()["groups"] for v in group["versions"]}


@pytest.mark.parametrize(("code", "text"), [(403, "Any"), (200, LEGACY_TOKEN), (200, "Everywhere")])
async def test_a_warning_about_the_caller_deprecates_nothing(rig, code, text):
    rig.upstream.answers("/healthz", 200, {}, {"Warning": '299 - "Everywhere"'})
    rig.upstream.answers(WIDGETS, code, {}, {"Warning": f'299 - "{text}"'})
    await rig.start()
    for path in ("/healthz", WIDGETS):
        await rig.get(path)
    assert rig.events() == []


@pytest.mark.parametrize("policy", ["", "deny: removed"])
@pytest.mark.parametrize(("token", "code"), [("bad", 401), ("", 403)])
async def test_a_stranger_is_logged_but_blocks_no_upgrade(rig, policy, token, code):
    await rig.start(policy, auth=Auth.PASSTHROUGH)
    for path in ("/api", INGRESSES):
        rig.upstream.answers(path, code)
    await rig.get(INGRESSES, token=token)
    assert len(rig.events()) == 1
    assert (rig.proxy.cluster.report().blockers, rig.metric("flagged_requests_total")) == ([], 0)


async def test_a_callers_missing_right_does_not_reorder_a_group(rig):
    await rig.start("deny: hidden", auth=Auth.PASSTHROUGH)
    rig.upstream.served["new.io"] = {"v1": ["things"], "v1beta1": ["things"]}
    refuse(rig, "/apis/new.io", "limited", 403)
    for version in ("v1beta1", "v1"):
        assert (await rig.get(f"/apis/new.io/{version}", token="limited")).status == 200
    assert "new.io" not in rig.proxy.cluster.view.catalog
    assert (await rig.get("/apis/new.io/v1/things", token="admin")).status == 200


async def test_a_denial_rests_on_a_fresh_reading(rig):
    await rig.start("deny: hidden")
    assert (await rig.get(OLD_WIDGETS)).status == 403
    rig.upstream.answers("/apis/ex.io/v1", 429)
    assert (await rig.get(OLD_WIDGETS)).status == 200
    del rig.upstream.routes["/apis/ex.io/v1"], rig.upstream.served["ex.io"]["v1"]
    assert (await rig.get(OLD_WIDGETS)).status == 200


async def test_the_proxys_own_reads_wait_out_a_429(rig):
    def throttled():
        codes = [429, 429]

        async def route(exchange):
            if codes:
                return exchange.answer(codes.pop(), headers={"Retry-After": "0"})
            return await rig.upstream.default(exchange)

        return route

    rig.upstream.routes |= {p: throttled() for p in ("/version", "/api", "/apis/ex.io/v1")}
    rig.upstream.answers("/apis", 200, served.group_list(served.OLD))
    await rig.start()
    assert rig.proxy.cluster.view.picked("ex.io", "widgets") == "v1"
    assert not rig.events("upstream_error")


async def test_members_of_two_releases_that_answer_in_turn(rig):
    minors = itertools.cycle(["22", "21"])
    turns = itertools.cycle([True, False])

    async def version(exchange):
        exchange.answer(200, {"major": "1", "minor": next(minors)})

    async def extensions(exchange):
        return exchange.answer(404) if next(turns) else await rig.upstream.default(exchange)

    rig.upstream.routes |= {"/version": version, "/apis/extensions/v1beta1": extensions}
    await rig.start()
    for _ in range(6):
        await rig.proxy.cluster.refresh()
        assert "extensions/v1beta1" not in listed(await rig.get("/apis"))
    assert [event["target"] for event in rig.events("cluster_read")] == ["1.23"]


async def test_readers_share_the_work_but_no_refusal_and_no_older_answer(rig):
    gate = asyncio.Event()

    async def gated(exchange):
        await gate.wait()
        await rig.upstream.default(exchange)

    await rig.start(auth=Auth.PASSTHROUGH)
    before = len(rig.upstream.seen("/apis"))
    rig.upstream.routes["/apis"] = gated
    rig.upstream.served["new.io"] = {"v1": ["things"], "v1beta1": ["things"]}
    refuse(rig, "/apis/new.io/v1", "reader-0", 403)
    readers = asyncio.gather(*(rig.get("/apis", token=f"reader-{n}") for n in range(16)))
    await until(lambda: len(rig.upstream.seen("/apis")) == before + 16)
    gate.set()
    assert not any("new.io/v1beta1" in listed(reply) for reply in (await readers)[1:])
    assert len(rig.upstream.seen("/apis/new.io/v1beta1")) == 1

    rig.upstream.served["new.io"]["v1beta1"].append("others")
    assert "new.io/v1beta1" in listed(await rig.get("/apis", token="late"))


async def test_a_bug_in_the_background_is_logged_and_fails_readiness(rig, monkeypatch):
    await rig.start()
    monkeypatch.setattr(supervise, "RESTART_SECONDS", 0.01)
    with monkeypatch.context() as patch:
        patch.setattr(state, "read_release", None)
        rig.upstream.served["new.io"] = {"v1": ["things"]}
        await rig.offer()
        (failure, *_) = await until(lambda: rig.events("background_failure"))
        assert (failure["loop"], failure["error"]) == ("discovery", "TypeError")
        assert [(await rig.probe(p)).status for p in ("/readyz", "/livez")] == [503, 200]
    await until(lambda: rig.proxy.cluster.current)
    assert rig.metric("background_failures_total") >= 1


async def test_an_apiserver_that_is_starting_is_not_taken_for_a_wrong_url(rig):
    rig.upstream.answers("/version", 403)
    await rig.start(ready=False)
    (event,) = await until(lambda: rig.events("upstream_error"))
    assert "an apiserver that is starting" in event["message"]
