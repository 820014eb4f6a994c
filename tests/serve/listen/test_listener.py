import asyncio
import socket

import pytest
from aiohttp import web
from yarl import URL

from kube_discovery_proxy.wire import http1

pytestmark = pytest.mark.protocols("h1-h1", "h1-h2")

PODS = "/api/v1/pods"


def assert_status(reply, code):
    assert (reply.status, reply.json()["kind"], reply.json()["code"]) == (code, "Status", code)


@pytest.mark.parametrize(
    "line",
    ["GET https://127.0.0.9:1/api", "GET http://127.0.0.9:1", "CONNECT 127.0.0.9:1", "OPTIONS *"],
)
async def test_no_request_line_names_another_host(rig, line):
    await rig.start()
    before = len(rig.upstream.requests)
    assert_status(await rig.call(*line.split()), 400)
    assert len(rig.upstream.requests) == before
    assert rig.metric("upstream_errors_total") == 0


@pytest.mark.parametrize(
    "head",
    [
        b"nonsense\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer s3cret\x00\r\n\r\n",
        b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
    ],
)
async def test_what_is_not_http_gets_a_status_and_is_not_quoted(rig, head):
    await rig.start()
    client = await rig.connect()
    client.write(head)
    client.expect()
    reply = await client.reply()
    assert_status(reply, 400)
    assert "s3cret" not in str([reply.body, rig.logged])


@pytest.mark.parametrize(
    "headers",
    [
        [("X-One", "x" * (2 << 20))],
        [(f"X-{n}", "x" * 100_000) for n in range(20)],
        [(f"X-{n}", "x") for n in range(1100)],
    ],
    ids=["one", "sum", "count"],
)
async def test_a_head_past_the_limit_is_refused(rig, headers):
    await rig.start()
    assert_status(await rig.get(PODS, headers), 431)
    assert not rig.upstream.seen(PODS)


async def test_a_head_within_the_limit_passes_again_and_again(rig):
    await rig.start()
    client = await rig.connect()
    for _ in range(3):
        reply = await client.call("GET", f"{PODS}?{'q' * 60_000}", {"X-Big": "x" * 900_000})
        assert reply.status == 200


async def test_a_head_that_never_ends_is_refused(rig, monkeypatch):
    await rig.start()
    client = await rig.connect()
    monkeypatch.setattr(http1, "HEAD_SECONDS", 0.1)
    client.write(b"GET / HTTP/1.1\r\nHost:")
    client.expect()
    assert_status(await client.reply(), 408)


async def test_the_time_for_a_head_binds_neither_a_body_nor_an_idle_connection(rig, monkeypatch):
    await rig.start()
    client = await rig.connect()
    monkeypatch.setattr(http1, "HEAD_SECONDS", 0.2)
    client.send("PUT", PODS, {"Content-Length": "2"})
    for piece in (b"a", b"b"):
        await asyncio.sleep(0.3)
        client.write(piece)
    assert (await client.reply()).status == 200
    await asyncio.sleep(0.3)
    assert (await client.call("GET", PODS)).status == 200


@pytest.mark.parametrize("greeting", [b"", b"GET / HTTP/1.1\r\n\r\n"])
async def test_a_probe_without_tls_is_no_error(rig, greeting):
    await rig.start()
    _, writer = await asyncio.open_connection("127.0.0.1", URL(rig.proxy.access.url).port)
    writer.write(greeting)
    writer.close()
    assert (await rig.get(PODS)).status == 200
    assert not [event for event in rig.logged if event["log_level"] in ("warning", "error")]


async def test_a_large_body_that_comes_with_its_head_is_not_taken_for_head(rig):
    """Several reads can be handed over before the loop starts the request."""
    sizes = []
    piece = b"x" * (1 << 19)

    async def handle(request):
        sizes.append(len(await request.content.read()))
        return web.Response()

    listener = http1.Listener(handle)
    ours, theirs = socket.socketpair()
    with theirs:
        _, connection = await asyncio.get_running_loop().connect_accepted_socket(listener, ours)
        connection.data_received(b"PATCH / HTTP/1.1\r\nHost: a\r\nContent-Length: 2097152\r\n\r\n")
        for _ in range(4):
            connection.data_received(piece)
        assert b" 200 " in await asyncio.to_thread(theirs.recv, 20)
    await listener.stop(0)
    assert sizes == [4 * len(piece)]
