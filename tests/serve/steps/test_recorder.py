import asyncio

import pytest

from tests.support.rig import UPSTREAM_TOKEN
from tests.support.wire import until

pytestmark = pytest.mark.protocols

INGRESS = "/apis/extensions/v1beta1/namespaces/shop/ingresses/web"
WIDGETS = "/apis/ex.io/v1/widgets"


async def test_a_flagged_request_gives_one_event_and_a_warning(rig):
    rig.upstream.answers(f"{INGRESS}/status", 200, {}, {"Audit-Id": "id-1"})
    await rig.start()
    reply = await rig.call("PUT", f"{INGRESS}/status", {"User-Agent": "helm/3.9 (linux)"}, b"body")
    assert rig.events() == [
        {
            "event": "flagged_request",
            "log_level": "warning",
            "remote_cluster": "",
            "status": "removed",
            "action": "forwarded",
            "verb": "update",
            "group": "extensions",
            "version": "v1beta1",
            "resource": "ingresses",
            "subresource": "status",
            "namespace": "shop",
            "name": "web",
            "user": "me",
            "user_agent": "helm/3.9 (linux)",
            "code": 200,
            "deprecated_in": "1.14",
            "removed_in": "1.22",
            "replacement": "networking.k8s.io/v1/Ingress",
            "audit_id": "id-1",
        }
    ]
    assert "use networking.k8s.io/v1/Ingress" in reply.headers["Warning"]
    assert rig.metric("flagged_requests_total", client="helm", removed_release="1.22") == 1
    assert rig.metric("last_flagged_request_timestamp_seconds", action="forwarded") > 0
    assert UPSTREAM_TOKEN not in str(rig.logged)
    assert rig.token not in str(rig.logged)


async def test_the_servers_own_warning_is_not_doubled(rig):
    own = '299 - "extensions/v1beta1 Ingress is deprecated in v1.14+, unavailable in v1.22+"'
    rig.upstream.answers(INGRESS, 200, {}, {"Warning": own})
    await rig.start()
    assert (await rig.get(INGRESS)).headers.getall("Warning") == [own]


async def test_a_custom_warning_is_learned_from_reads_and_forgotten_again(rig):
    await rig.start()
    rig.upstream.answers(WIDGETS, 200, {}, {"Warning": '299 - "Go away, café"'})
    await rig.call("POST", WIDGETS, body=b"{}")  # may be about a field
    reply = await rig.get(WIDGETS)
    await rig.call("POST", WIDGETS, body=b"{}")
    rig.upstream.answers(WIDGETS, 200, {})
    await rig.get(WIDGETS)
    assert reply.headers.getall("Warning") == ['299 - "Go away, café"']
    seen = [(event["verb"], event["status"]) for event in rig.events()]
    assert seen == [("list", "deprecated"), ("create", "deprecated")]


async def test_a_call_is_recorded_even_if_its_caller_leaves_before_the_answer(rig):
    rig.upstream.routes[INGRESS] = lambda exchange: asyncio.Event().wait()
    await rig.start()
    client = await rig.connect()
    client.send("DELETE", INGRESS)
    await until(lambda: rig.upstream.seen(INGRESS))
    client.abort()
    assert [event["code"] for event in await until(rig.events)] == [499]


async def test_text_from_a_caller_cannot_add_a_header_or_a_series(rig):
    await rig.start("exclude: ['*.evil']")
    target = "/apis/a%0d%0aX-Evil:%201%22.evil/v1/b%0a%ff%22%5c/c"
    reply = await rig.get(target, {"User-Agent": 'x"}\udcff 1'})
    assert "X-Evil" not in reply.headers
    assert '\\"' in reply.headers["Warning"]
    assert rig.metric("flagged_requests_total", group='a\r\nX-Evil: 1".evil', client="x") == 1
    assert (await rig.probe("/report")).json()["apis"][0]["group"] == 'a\r\nX-Evil: 1".evil'
