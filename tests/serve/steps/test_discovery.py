import asyncio
import gzip
import json

import pytest
import yaml

from kube_discovery_proxy.kube.client import MAX_DOCUMENT_BYTES
from tests.support import served
from tests.support.served import AGGREGATED, offered

pytestmark = pytest.mark.protocols

ACCEPT = {"Accept": AGGREGATED}


def versions(reply):
    return [v["groupVersion"] for group in reply.json()["groups"] for v in group["versions"]]


def names(reply):
    return [entry["name"] for entry in reply.json()["resources"]]


async def hang(exchange):
    await exchange.closed()


async def garbage(exchange):
    exchange.answer(200, b"<html>")


async def unavailable(exchange):
    exchange.answer(503, b"service unavailable")


async def drop(exchange):
    exchange.abort()


async def test_the_etag_is_that_of_the_filtered_body(rig):
    await rig.start()
    first = await rig.get("/apis", ACCEPT)
    conditional = ACCEPT | {"If-None-Match": first.headers["ETag"]}
    assert first.headers["Content-Type"] == AGGREGATED

    again = await rig.get("/apis", conditional)
    assert (again.status, again.headers["ETag"]) == (304, first.headers["ETag"])
    assert rig.upstream.seen("/apis")[-1].headers["If-None-Match"] != first.headers["ETag"]
    assert rig.metric("discovery_cache_requests_total", result="hit") == 1

    rig.upstream.served["ex.io"]["v1beta2"] = ["widgets"]  # a change that the policy hides
    assert (await rig.get("/apis", conditional)).status == 304
    rig.upstream.served["new.io"] = {"v1": ["things"]}
    assert "new.io/v1/things" in offered((await rig.get("/apis", conditional)).json())


async def test_aggregated_discovery_is_one_request_upstream(rig):
    await rig.start()
    await rig.get("/apis", ACCEPT | {"User-Agent": "me"})
    assert [r.path for r in rig.upstream.requests if r.headers["User-Agent"] == "me"] == ["/apis"]


@pytest.mark.parametrize("accept", [AGGREGATED, "application/json"])
async def test_large_documents_are_gunzipped_and_gzipped(rig, accept):
    many = served.OLD | {f"group{n}.io": {"v1": ["things"]} for n in range(2000)}
    document = served.aggregated(many) if accept == AGGREGATED else served.group_list(many)
    headers = {"Content-Encoding": "gzip", "Content-Type": accept}
    rig.upstream.answers("/apis", 200, gzip.compress(served.encode(document)), headers)
    await rig.start()
    plain = await rig.get("/apis", {"Accept": accept, "Accept-Encoding": "gzip;q=0"})
    zipped = await rig.get("/apis", {"Accept": accept, "Accept-Encoding": "br, gzip"})
    assert gzip.decompress(zipped.body) == plain.body
    assert b"group1999.io" in plain.body
    assert b"extensions" not in plain.body


async def test_yaml_is_filtered_too(rig):
    await rig.start()
    reply = await rig.get("/apis/ex.io", {"Accept": "application/yaml"})
    assert reply.headers["Content-Type"] == "application/yaml"
    assert yaml.safe_load(reply.body) == (await rig.get("/apis/ex.io")).json()


async def test_a_dropped_version_answers_by_name_less_what_rules_hide(rig):
    rig.upstream.served["ex.io"] = {v: ["widgets", "gadgets"] for v in ("v1", "v1beta1")}
    await rig.start("exclude: [ex.io/v1beta1/Gadget]")
    assert "ex.io/v1beta1" not in versions(await rig.get("/apis"))
    assert names(await rig.get("/apis/ex.io/v1beta1")) == ["widgets", "widgets/status"]
    assert names(await rig.get("/apis/extensions/v1beta1")) == ["ingresses", "ingresses/status"]


async def test_an_excluded_version_is_404_and_never_fetched(rig):
    await rig.start("exclude: [ex.io/v1, policy]")
    for path in ("/apis/ex.io/v1", "/apis/policy", "/apis/policy/v1"):
        assert (await rig.get(path)).status == 404
    assert (await rig.get("/apis/ex.io")).json()["preferredVersion"]["version"] == "v1beta1"
    assert "ex.io/v1beta1" in versions(await rig.get("/apis"))
    assert not rig.upstream.seen("/apis/ex.io/v1") + rig.upstream.seen("/apis/policy/v1")


@pytest.mark.parametrize("fault", [hang, garbage, unavailable, drop])
async def test_a_broken_version_is_judged_by_its_last_reading(rig, fault):
    await rig.start()
    before = versions(await rig.get("/apis"))
    rig.upstream.routes["/apis/ex.io/v1beta1"] = fault
    assert versions(await rig.get("/apis")) == before
    assert "ex.io/v1beta1" not in before


@pytest.mark.parametrize("fault", [hang, garbage, unavailable, drop])
async def test_a_version_that_was_never_read_is_left_as_it_is(rig, fault):
    rig.upstream.served["ex.io"]["v1beta1"] = None
    rig.upstream.routes["/apis/ex.io/v1beta1"] = fault
    await rig.start()
    legacy, aggregated = await asyncio.gather(rig.get("/apis"), rig.get("/apis", ACCEPT))
    assert "ex.io/v1beta1" in versions(legacy)
    assert "extensions/v1beta1" not in versions(legacy)
    stale = {"version": "v1beta1", "freshness": "Stale"}
    assert stale in aggregated.json()["items"][-1]["versions"]


async def test_a_broken_version_asked_for_by_name_is_its_own_error(rig):
    await rig.start()
    rig.upstream.routes["/apis/ex.io/v1"] = unavailable
    assert (await rig.get("/apis/ex.io/v1")).status == 503


@pytest.mark.parametrize("path", ["/api", "/apis", "/apis/ex.io", "/apis/ex.io/v1"])
@pytest.mark.parametrize("content_type", ["application/json", AGGREGATED])
@pytest.mark.parametrize(
    "body",
    [b"", b"k8s\0", b"[]", b"{}", b'{"items":[1],"groups":[1],"versions":1}', b"[" * 100_000],
    ids=range(6),
)
async def test_what_cannot_be_parsed_is_never_passed_on(rig, path, content_type, body):
    await rig.start()
    rig.upstream.answers(path, 200, body, {"Content-Type": content_type})
    reply = await rig.get(path, ACCEPT)
    assert (reply.status, reply.json()["kind"]) == (502, "Status")


async def test_a_gzip_bomb_is_refused(rig):
    await rig.start()
    bomb = gzip.compress(b" " * (MAX_DOCUMENT_BYTES + 1), 1)
    rig.upstream.answers("/apis", 200, bomb, {"Content-Encoding": "gzip"})
    reply = await rig.get("/apis")
    assert reply.status == 502
    assert "larger than 32 MiB" in reply.json()["message"]


async def test_observe_leaves_discovery_untouched(rig):
    await rig.start("{mode: observe, deny: hidden, exclude: [ex.io]}")
    assert json.loads((await rig.get("/apis")).body) == served.group_list(served.OLD)
    assert (await rig.get("/apis/ex.io/v1/widgets")).status == 200
    assert [(e["status"], e["action"]) for e in rig.events()] == [("hidden", "forwarded")]
    assert rig.metric("hidden_resources") == 0


async def test_whoever_may_hold_helm_gets_chart_entries_but_none_from_a_version_that_is_down(rig):
    rig.upstream.served["down.io"] = {"v1": None}
    await rig.start("exclude: [down.io, ex.io]")
    for agent, gets in [("argocd/v3", True), ("Helm/4", True), ("kubectl/v1", False)]:
        headers = {"User-Agent": agent}
        listed = versions(await rig.get("/apis", headers))
        assert ("ex.io/v1" in listed, "down.io/v1" in listed) == (gets, False)
        assert ("ex.io/v1/widgets/" in await rig.offer(headers)) is gets
    assert names(await rig.get("/apis/ex.io/v1", {"User-Agent": "argocd/v3"})) == ["widgets/"]
