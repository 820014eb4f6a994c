import pytest

from tests.support import served
from tests.support.served import AGGREGATED, offered
from tests.support.wire import until

POD = "/api/v1/namespaces/a/pods/b"
APPLICATIONS = "/apis/argoproj.io/v1alpha1/applications"


def page(*kinds, token=""):
    resources = [dict(zip(("group", "version", "kind"), k.split("/"), strict=True)) for k in kinds]
    application = {
        "metadata": {"name": "shop", "namespace": "argocd"},
        "spec": {"destination": {"name": "in-cluster"}},
        "status": {"resources": resources},
    }
    return {"metadata": {"continue": token}, "items": [application]}


async def on_offer(rig):
    return offered((await rig.get("/apis", {"Accept": AGGREGATED})).json())


@pytest.mark.parametrize("policy", ["", "deny: removed"])
@pytest.mark.parametrize("read_first", [True, False])
async def test_an_outage_is_a_status_that_says_when_to_retry(rig, policy, read_first):
    if read_first:
        await rig.start(policy)
        await on_offer(rig)
    await rig.upstream.stop()
    if not read_first:
        await rig.start(policy, ready=False)
    for method, target, code in [
        ("GET", "/apis", 503),
        ("GET", POD, 503),
        ("DELETE", POD, 503),
        ("GET", "/api/v1/pods?watch=1", 429),
    ]:
        reply = await rig.call(method, target, {"Accept": AGGREGATED})
        assert (reply.status, reply.json()["code"], reply.headers["Retry-After"]) == (
            code,
            code,
            "1",
        )
    assert [event["cause"] for event in rig.events("upstream_error")].count("connect") == 1

    await rig.upstream.start()
    assert "ex.io/v1/widgets" in await on_offer(rig)


@pytest.mark.parametrize(("policy", "target"), [("", "1.23"), ("deny: removed", "1.22")])
async def test_the_target_follows_an_upgrade_unless_calls_are_denied(rig, policy, target):
    await rig.start(policy)
    rig.upstream.minor = "22+"
    await rig.proxy.cluster.refresh()
    report = (await rig.probe("/report")).json()
    assert (report["server"], report["target"]) == ("1.22", target)


async def test_a_rule_that_matches_nothing_gets_a_warning(rig):
    await rig.start("exclude: [ex.io, typo.io]")
    assert [event["rule"] for event in rig.events("rule_matches_nothing")] == ["typo.io"]


async def test_keep_in_use_acts_as_compatible_until_its_scan_succeeds(rig):
    async def pages(exchange):
        last = "continue=next" in exchange.target
        exchange.answer(200, page("ex.io/v1beta1/Widget") if last else page(token="next"))

    rig.upstream.served["argoproj.io"] = {"v1alpha1": ["applications"]}
    rig.upstream.answers(APPLICATIONS, 500)
    await rig.start("keepInUse: true")
    assert rig.events("keep_in_use_pending")[0]["acting_as"] == "compatible"
    assert (await on_offer(rig))["extensions/v1beta1/ingresses"] is False

    rig.upstream.routes[APPLICATIONS] = pages
    (kept,) = await until(lambda: rig.events("version_kept"))
    assert (kept["api"], kept["application"]) == ("ex.io/v1beta1", "Application argocd/shop")
    offer = await on_offer(rig)
    assert "ex.io/v1beta1/widgets" in offer
    assert "extensions/v1beta1/ingresses" not in offer


async def test_a_cluster_with_no_applications_is_a_successful_scan(rig):
    await rig.start("keepInUse: true")
    assert rig.events("keep_in_use_scanned")[0]["applications"] == 0
    assert "extensions/v1beta1/ingresses" not in await on_offer(rig)


async def test_a_server_with_only_legacy_discovery_is_read_too(rig):
    rig.upstream.answers("/apis", 200, served.group_list(served.OLD))
    await rig.start("deny: hidden")
    assert (await rig.get("/apis/ex.io/v1beta1/widgets")).status == 403
    assert (await rig.get("/apis/ex.io/v1alpha2/gadgets")).status == 200
