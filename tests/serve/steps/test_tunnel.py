import asyncio
import random

import pytest

from tests.support.rig import UPSTREAM_TOKEN
from tests.support.wire import until

pytestmark = pytest.mark.protocols("h1-h1", "h1-h2")

EXEC = "/api/v1/namespaces/a/pods/b/exec"
SPDY = [("Connection", "Upgrade"), ("Upgrade", "SPDY/3.1")]
WEBSOCKET = [("Connection", "keep-alive, Upgrade"), ("Upgrade", "websocket")]


async def echo(exchange):
    head = f"HTTP/1.1 101 X\r\nConnection: Upgrade\r\nUpgrade: {exchange.headers['Upgrade']}\r\n"
    exchange.write(f"{head}\r\nhello".encode())  # the first bytes come with the head
    while piece := await exchange.reader.read(1 << 16):
        exchange.write(piece)
        await exchange.writer.drain()
    exchange.abort()


async def opened(rig, method="POST", headers=SPDY, body=None):
    client = await rig.connect()
    client.send(method, f"{EXEC}?command=a%20b", headers, body)
    reply = await client.head()
    assert reply.status == 101
    early = client.http.trailing_data[0]
    assert early + await client.reader.readexactly(5 - len(early)) == b"hello"
    return client, reply


@pytest.mark.parametrize(
    ("method", "upgrade", "body"),
    [("POST", SPDY, None), ("POST", SPDY, b""), ("GET", WEBSOCKET, None)],
)
async def test_bytes_pass_both_ways(rig, method, upgrade, body):
    rig.upstream.routes[EXEC] = echo
    await rig.start()
    protocols = [("X-Stream-Protocol-Version", version) for version in ("v4", "v3")]
    client, reply = await opened(rig, method, [*upgrade, *protocols], body)
    assert reply.headers["Upgrade"] == upgrade[1][1]

    (request,) = rig.upstream.seen(EXEC)
    assert (request.method, request.target) == (method, f"{EXEC}?command=a%20b")
    assert request.headers.getall("X-Stream-Protocol-Version") == ["v4", "v3"]
    assert request.headers["Authorization"] == f"Bearer {UPSTREAM_TOKEN}"
    payload = random.Random(0).randbytes(8 << 20)
    client.write(payload)
    await asyncio.sleep(0.2)  # until every buffer on the way is full
    assert await client.reader.readexactly(len(payload)) == payload
    assert rig.metric("open_tunnels") == 1

    client.writer.close()
    await until(request.writer.is_closing)
    await until(lambda: rig.metric("open_tunnels") == 0)


async def test_the_last_output_arrives_after_upstream_has_closed(rig):
    rig.upstream.routes[EXEC] = echo
    await rig.start()
    client, _ = await opened(rig)
    (request,) = rig.upstream.seen(EXEC)
    request.write(b"x" * 3_000_000)
    request.writer.close()
    await asyncio.sleep(0.2)
    assert len(await client.reader.read()) == 3_000_000


@pytest.mark.parametrize("upgrade", [SPDY, WEBSOCKET])
@pytest.mark.parametrize("pipelined", [False, True])
async def test_no_request_passes_behind_a_declined_upgrade(rig, upgrade, pipelined):
    async def decline(exchange):
        exchange.start_stream(403)
        exchange.write_chunk(b"no")
        exchange.write_chunk(b"")

    removed = "/apis/extensions/v1beta1/ingresses"
    rig.upstream.routes[EXEC] = decline
    await rig.start("deny: removed")
    client = await rig.connect()
    client.send("GET", EXEC, upgrade)
    if pipelined:
        client.send("DELETE", removed)
    declined = await client.reply()
    assert (declined.status, declined.body) == (403, b"no")
    if not pipelined:
        client.send("DELETE", removed)
    assert declined.headers["Connection"] == "close"
    await client.closed()
    assert not rig.upstream.seen(removed)


async def test_an_upgrade_is_not_offered_again_when_upstream_drops_it(rig):
    async def drop(exchange):
        exchange.abort()

    rig.upstream.routes[EXEC] = drop
    await rig.start()
    reply = await rig.get(EXEC, WEBSOCKET)
    assert (reply.status, "Retry-After" in reply.headers) == (502, False)
    assert len(rig.upstream.seen(EXEC)) == 1


async def test_an_upgrade_header_does_not_get_unfiltered_discovery(rig):
    await rig.start()
    groups = (await rig.get("/apis", SPDY)).json()["groups"]
    assert "extensions" not in [group["name"] for group in groups]
