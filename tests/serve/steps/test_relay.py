import asyncio
import gzip
import hashlib
import random
import socket

import h11
import psutil
import pytest
from yarl import URL

from kube_discovery_proxy.serve import proxy
from tests.support.rig import UPSTREAM_TOKEN
from tests.support.wire import until

pytestmark = pytest.mark.protocols

PODS = "/api/v1/pods"
POD = "/api/v1/namespaces/a/pods/b"


async def watching(exchange):
    exchange.start_stream()
    await exchange.closed()
    exchange.abort()


@pytest.mark.parametrize(
    "target",
    [
        "/api/v1/pods?labelSelector=a%3Db%2Cc&x=%2f+y&x=&&z",
        "/api/v1/namespaces/a/../b/./pods/system%3Anode",
        "/api/v1/namespaces%2Fa%2Fpods",
        "/api/v1/pods?",
        "/api/v1/pods/%zz%",
        "//127.0.0.9:1/api/v1/pods",
        "/@127.0.0.9:1/x",
        "/\\127.0.0.9/x",
    ],
)
async def test_the_target_arrives_as_sent(rig, target):
    await rig.start()
    assert (await rig.get(target)).status == 200
    assert rig.upstream.requests[-1].target == target


@pytest.mark.parametrize("size", [2000, 20_000])
async def test_headers_arrive_as_sent_and_none_is_added(rig, size):
    await rig.start()
    sent = [("Impersonate-Group", "a"), ("impersonate-group", "b"), ("X-Long", "é" * size)]
    sent += [(f"X-{n}", "1") for n in range(300)]
    hop = [("Connection", "X-Hop"), ("X-Hop", "1")] if rig.caller == "h1" else [("TE", "trailers")]
    await rig.get(PODS, [*sent, *hop])
    (request,) = rig.upstream.seen(PODS)
    assert request.headers.pop("Authorization") == f"Bearer {UPSTREAM_TOKEN}"
    assert request.headers.pop("Host") == f"127.0.0.1:{rig.upstream.port}"
    assert [(n.lower(), v) for n, v in request.headers.items()] == [(n.lower(), v) for n, v in sent]


@pytest.mark.parametrize("size", [10, 300_000])
async def test_the_response_arrives_undecoded_with_its_own_headers_only(rig, size):
    body = gzip.compress(random.Random(0).randbytes(size))
    headers = [("Content-Encoding", "gzip"), ("Warning", "a"), ("Warning", "b"), ("Date", "then")]
    headers += [("Content-Type", "x/y"), ("Location", "/elsewhere"), ("Set-Cookie", "a=b")]
    headers += [("X-Long", "x" * 40_000)]
    rig.upstream.answers(PODS, 301, body, headers)
    await rig.start()
    reply = await rig.get(PODS)
    assert (reply.status, reply.body) == (301, body)
    reply.headers.pop("Server", None)
    received = [(name.title(), value) for name, value in reply.headers.items()]
    assert sorted(received) == sorted([*headers, ("Content-Length", str(len(body)))])
    await rig.get(PODS)
    assert "Cookie" not in rig.upstream.seen(PODS)[-1].headers
    assert not rig.upstream.seen("/elsewhere")


async def test_head_keeps_its_length_and_the_connection(rig):
    rig.upstream.answers(POD, 200, b"12345")
    await rig.start()
    client = await rig.connect()
    assert (await client.call("HEAD", POD)).headers["Content-Length"] == "5"
    assert (await client.call("GET", POD)).body == b"12345"


async def test_a_large_compressed_upload_arrives_undecoded(rig):
    await rig.start()
    body = gzip.compress(random.Random(0).randbytes(5 << 20), 0)
    assert (await rig.call("POST", PODS, {"Content-Encoding": "gzip"}, body)).status == 200
    (request,) = rig.upstream.seen(PODS)
    assert request.received == body
    assert request.headers["Content-Length"] == str(len(body))
    assert "Content-Type" not in request.headers


async def test_an_upload_streams_after_100_continue(rig):
    pieces = asyncio.Queue()

    async def take(exchange):
        async for piece in exchange.pieces():
            pieces.put_nowait(piece)
        exchange.answer(201)

    rig.upstream.routes[PODS] = take
    await rig.start()
    client = await rig.connect()
    client.send("POST", PODS, {"Transfer-Encoding": "chunked", "Expect": "100-continue"})
    assert (await client.head()).status == 100
    for piece in (b"one", b"two"):
        client.write_chunk(piece)
        assert await pieces.get() == piece
    client.write_chunk(b"")
    assert (await client.reply()).status == 201


async def test_an_upload_that_is_cut_does_not_look_whole_upstream(rig):
    outcome = asyncio.Queue()

    async def take(exchange):
        outcome.put_nowait(await exchange.piece())
        try:
            outcome.put_nowait(await exchange.piece())
        except (h11.RemoteProtocolError, OSError):
            outcome.put_nowait("cut")
            raise

    rig.upstream.routes[PODS] = take
    await rig.start()
    client = await rig.connect()
    client.send("POST", PODS, {"Transfer-Encoding": "chunked"})
    client.write_chunk(b"half")
    assert await outcome.get() == b"half"
    client.abort()
    assert await outcome.get() == "cut"


async def test_a_watch_gets_its_head_and_each_event_at_once(rig):
    rig.upstream.routes[PODS] = watching
    await rig.start()
    client = await rig.connect()
    client.send("GET", f"{PODS}?watch=1")
    assert (await client.head()).status == 200
    assert rig.metric("open_watches") == 1
    (upstream,) = rig.upstream.seen(PODS)
    for event in (b"first\n", b"second\n"):
        upstream.write_chunk(event)
        assert await client.piece() == event
    client.abort()
    await until(upstream.is_closed)
    assert rig.metric("open_watches") == 0
    assert rig.metric("requests_total", verb="watch", code="200") == 1
    assert rig.metric("request_duration_seconds_count", verb="watch") == 0


async def test_the_sockets_of_both_sides_have_a_minutes_keep_alive(rig):
    rig.upstream.routes[PODS] = watching
    await rig.start()
    client = await rig.connect()
    client.send("GET", f"{PODS}?watch=1")
    await client.head()
    connections = psutil.Process().net_connections()
    fds = [c.fd for c in connections if c.raddr and c.raddr.port == rig.upstream.port]
    port = URL(rig.proxy.access.url).port
    accepted = [c.fd for c in connections if c.raddr and c.laddr.port == port]
    assert fds
    assert accepted
    for fd in fds + accepted:
        with socket.fromfd(fd, socket.AF_INET, socket.SOCK_STREAM) as sock:
            assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) <= 60


@pytest.mark.parametrize("framing", [("Content-Length", 100), ("Transfer-Encoding", "chunked")])
@pytest.mark.parametrize("pause", [0, 0.1])
@pytest.mark.parametrize("politely", [True, False])
async def test_a_cut_body_is_an_error_not_a_short_success(rig, framing, pause, politely):
    async def cut(exchange):
        exchange.write_head("HTTP/1.1 200 OK", [framing])
        exchange.write_chunk(b"half")
        if pause:
            await asyncio.sleep(pause)
        (exchange.close if politely else exchange.abort)()
        await exchange.closed()

    rig.upstream.routes[PODS] = cut
    await rig.start()
    try:
        status = (await rig.get(PODS)).status
    except (h11.RemoteProtocolError, ConnectionError):
        status = "cut"
    assert status in ("cut", 502)
    assert rig.metric("upstream_errors_total", cause="dropped") >= 1


@pytest.mark.parametrize("body", [None, b"{}"])
@pytest.mark.parametrize("method", ["DELETE", "PUT", "POST", "PATCH"])
async def test_a_write_whose_connection_drops_was_sent_once(rig, method, body):
    async def drop(exchange):
        await exchange.body()
        exchange.abort()

    rig.upstream.routes[POD] = drop
    await rig.start()
    await rig.get(PODS)  # so that the write goes out on a pooled connection
    reply = await rig.call(method, POD, body=body)
    assert (reply.status, reply.json()["kind"]) == (502, "Status")
    assert "Retry-After" not in reply.headers
    assert len(rig.upstream.seen(POD)) == 1


@pytest.mark.protocols("h1-h1", "h2-h1")
async def test_an_answer_that_is_not_http_is_a_502(rig):
    async def babble(exchange):
        exchange.write(b"SSH-2.0-OpenSSH\r\n\r\n")

    rig.upstream.routes[POD] = babble
    await rig.start()
    reply = await rig.call("DELETE", POD)
    assert (reply.status, "Retry-After" in reply.headers) == (502, False)


@pytest.mark.slow
async def test_every_byte_of_1500_lists_reaches_a_pausing_reader(rig):
    """aiofastnet withholds the end of bodies like these, unless its buffers are small."""
    dice = random.Random(1)
    content = dice.randbytes(1 << 20)

    async def listing(exchange):
        size = int(exchange.target.partition("=")[2])
        if size % 2:
            return exchange.answer(200, content[:size])
        exchange.start_stream()
        exchange.write_chunk(content[:size])
        return exchange.write_chunk(b"")

    async def read(sizes):
        client = await rig.connect()
        for size in sizes:
            client.send("GET", f"{PODS}?size={size}")
            digest = hashlib.sha256()
            async with asyncio.timeout(60):
                await client.head()
                async for piece in client.pieces():
                    digest.update(piece)
                    if dice.random() < 0.2:
                        await asyncio.sleep(0.003)
            assert digest.digest() == hashlib.sha256(content[:size]).digest()

    rig.upstream.routes[PODS] = listing
    await rig.start()
    edges = [n << 16 for n in (1, 2, 4, 4, 4, 8)]
    sizes = [dice.choice(edges) + dice.randrange(-2000, 20_000) for _ in range(1200)]
    sizes += [dice.randrange(1, len(content)) for _ in range(300)]
    await asyncio.gather(*(read(sizes[n::6]) for n in range(6)))
    assert len(rig.upstream.seen(PODS)) == 1500


@pytest.mark.slow
@pytest.mark.extended
async def test_1000_clients_that_leave_midway_leave_nothing_behind(rig):
    async def tunnelling(exchange):
        exchange.write_head("HTTP/1.1 101 X", [("Connection", "Upgrade"), ("Upgrade", "SPDY/3.1")])
        await exchange.closed()
        exchange.abort()

    async def enter(number):
        client = await rig.connect(protocol="h1" if number % 3 == 2 else None)
        if number % 3 == 0:
            client.send("PUT", POD, {"Content-Length": "1000"})
            client.write(b"half")
            return client
        upgrade = {"Connection": "Upgrade", "Upgrade": "SPDY/3.1"}
        client.send("GET", *((f"{PODS}?watch=1",) if number % 3 == 1 else (f"{POD}/exec", upgrade)))
        await client.head()
        return client

    def held():
        gauges = rig.metric("open_watches"), rig.metric("open_tunnels")
        return len(asyncio.all_tasks()), psutil.Process().num_fds(), *gauges

    rig.upstream.routes |= {PODS: watching, f"{POD}/exec": tunnelling}
    await rig.start()
    before = held()
    clients = []
    for start in range(0, 1000, 100):
        clients += await asyncio.gather(*map(enter, range(start, start + 100)))
    await until(lambda: len(rig.upstream.seen(POD)) == 334)
    assert held()[2:] == (333, 333)
    assert (await rig.get("/version")).status == 200
    for number, client in enumerate(clients):
        (client.abort if number % 2 else client.close)()
    # Only the pool's HTTP/2 connections stay, each with a task and a socket of the upstream's.
    pooled = len(rig.upstream.links)
    assert pooled <= 667 // 100 + 2
    limits = before[0] + pooled, before[1] + 2 * pooled, 0, 0
    await until(lambda: all(now <= limit for now, limit in zip(held(), limits, strict=True)))


async def test_stopping_ends_watches_cleanly_and_lets_requests_finish(rig):
    release = asyncio.Event()

    async def slow(exchange):
        await release.wait()
        exchange.answer(200, b"deleted")

    rig.upstream.routes |= {PODS: watching, POD: slow}
    await rig.start()
    watcher, writer, _idle = [await rig.connect() for _ in range(3)]
    watcher.send("GET", f"{PODS}?watch=1")
    await watcher.head()
    writer.send("DELETE", POD)
    await until(lambda: rig.upstream.seen(POD))

    stopping = asyncio.create_task(rig.stop())
    assert await watcher.body() == b""
    assert not stopping.done()
    release.set()
    assert (await writer.reply()).body == b"deleted"
    await stopping


async def test_stopping_cuts_what_outlasts_the_grace(rig, monkeypatch):
    monkeypatch.setattr(proxy, "DRAIN_SECONDS", 0.1)
    rig.upstream.routes[f"{POD}/log"] = watching
    await rig.start()
    client = await rig.connect()
    client.send("GET", f"{POD}/log?follow=true")
    await client.head()
    await rig.stop()
    with pytest.raises((h11.RemoteProtocolError, ConnectionError)):
        await client.body()
