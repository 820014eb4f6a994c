import pytest

from tests.support import served
from tests.support.served import AGGREGATED

pytestmark = pytest.mark.protocols

POD = "/api/v1/namespaces/a/pods/b"


@pytest.mark.parametrize("policy", ["", "deny: removed"])
@pytest.mark.parametrize("read_first", [True, False])
async def test_an_outage_is_a_status_that_says_when_to_retry(rig, policy, read_first):
    if read_first:
        await rig.start(policy)
        await rig.offer()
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
    assert "ex.io/v1/widgets" in await rig.offer()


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


async def test_a_server_with_only_legacy_discovery_is_read_too(rig):
    rig.upstream.answers("/apis", 200, served.group_list(served.OLD))
    await rig.start("deny: hidden")
    assert (await rig.get("/apis/ex.io/v1beta1/widgets")).status == 403
    assert (await rig.get("/apis/ex.io/v1alpha2/gadgets")).status == 200
