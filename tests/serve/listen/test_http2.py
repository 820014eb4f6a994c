"""What only HTTP/2 has: shared connections, windows, GOAWAY, PING, and floods."""

import asyncio
import base64
import gc
import weakref

import h11
import pytest
from hyperframe import frame as frames

from kube_discovery_proxy.kube import pool
from kube_discovery_proxy.serve.listen.access import Auth
from kube_discovery_proxy.serve.listen.front import Front
from kube_discovery_proxy.serve.steps.recorder import Recorder
from kube_discovery_proxy.wire import http1, http2
from tests.support import wire2
from tests.support.scripted import watching
from tests.support.wire import until

PODS = "/api/v1/pods"
POD = "/api/v1/namespaces/a/pods/b"
WATCH = f"{PODS}?watch=1"


async def watch(client):
    client.send("GET", WATCH)
    assert (await client.head()).status == 200
    return client


async def test_its_limits_are_in_its_settings(rig):
    await rig.start()
    client = await rig.connect()
    await client.call("GET", PODS)
    limits = {wire2.MAX_STREAMS: 1000, wire2.INITIAL_WINDOW: 1 << 20, wire2.MAX_HEAD: 1 << 16}
    assert limits.items() <= client.link.settings.items()


@pytest.mark.parametrize("allowed", [7, 1000])
async def test_watches_fill_few_connections_and_none_waits_behind_another(rig, allowed):
    rig.upstream.max_streams = allowed
    rig.upstream.routes[PODS] = watching
    await rig.start()
    first = await rig.connect()
    clients = await asyncio.gather(*(watch(first.beside()) for _ in range(250)))
    assert len(rig.upstream.links) <= 250 // min(allowed, 100) + 2
    for exchange in rig.upstream.seen(PODS):
        exchange.write_chunk(b"event")
    assert {await client.piece() for client in clients} == {b"event"}
    for client in clients:
        client.reset()
    await until(lambda: all(exchange.is_closed() for exchange in rig.upstream.seen(PODS)))
    assert (await first.call("GET", POD)).status == 200


async def test_only_a_request_that_must_wait_for_more_than_its_answer_gets_a_task(rig, monkeypatch):
    spawned = []
    spawn = Front._spawn
    monkeypatch.setattr(Front, "_spawn", lambda *args: spawned.append(1) or spawn(*args))
    rig.upstream.routes[PODS] = watching
    await rig.start()
    client = await rig.connect()
    await watch(client.beside())
    for method, body in (("GET", None), ("PUT", b"{}"), ("DELETE", None)):
        assert (await client.beside().call(method, POD, body=body)).status == 200
    assert spawned == []
    assert (await client.beside().call("GET", "/apis")).status == 200
    assert spawned == [1]


async def test_a_bug_in_a_callback_is_a_500_and_harms_no_other_stream(rig, monkeypatch):
    rig.upstream.routes[PODS] = watching
    await rig.start()
    other = await watch(await rig.connect())
    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "answered", lambda *_: 1 / 0)
        assert (await other.beside().call("GET", POD)).status == 500
    (fault,) = rig.events("internal_error")
    rig.logged.remove(fault)
    rig.upstream.seen(PODS)[0].write_chunk(b"event")
    assert (fault["error"], await other.piece()) == ("ZeroDivisionError", b"event")


async def test_a_stalled_reader_holds_one_window_and_blocks_nobody(rig):
    content = bytes(20 << 20)
    rig.upstream.answers(PODS, 200, content)
    await rig.start()
    stalled = await rig.connect()
    stalled.send("GET", PODS)
    await stalled.head()
    for _ in range(20):
        assert (await stalled.beside().call("GET", POD)).status == 200
    (exchange,) = rig.upstream.seen(PODS)
    assert len(content) - len(exchange.queued) <= wire2.WINDOW + http2.WINDOW_BYTES
    assert await stalled.body() == content


@pytest.mark.protocols("h1-h2", "h2-h2")
@pytest.mark.parametrize("size", [0, 10, 2 << 20])
@pytest.mark.parametrize("how", ["GOAWAY", "REFUSED_STREAM"])
async def test_a_write_is_repeated_whole_if_the_server_promises_it_was_not_processed(
    rig, size, how
):
    async def refuse(exchange):
        del rig.upstream.routes[POD]
        await exchange.piece()
        if how == "GOAWAY":
            exchange.link.send_go_away(exchange.number - 2)
        else:
            exchange.reset(wire2.REFUSED_STREAM)

    rig.upstream.routes |= {POD: refuse, PODS: watching}
    await rig.start()
    watcher = await watch(await rig.connect())
    body = bytes(range(256)) * (size // 256) + b"x" * (size % 256)
    assert (await rig.call("PUT", POD, body=body)).status == 200
    _, repeated = rig.upstream.seen(POD)
    assert repeated.received == body
    rig.upstream.seen(PODS)[0].write_chunk(b"alive")
    assert await watcher.piece() == b"alive"


@pytest.mark.parametrize("go_away", [False, True])
async def test_a_write_that_may_have_been_processed_is_not(rig, go_away):
    async def die(exchange):
        if go_away:
            exchange.link.send_go_away(exchange.number)
        exchange.close()

    rig.upstream.routes[POD] = die
    await rig.start()
    reply = await rig.call("DELETE", POD)
    assert (reply.status, "Retry-After" in reply.headers, len(rig.upstream.seen(POD))) == (
        502,
        False,
        1,
    )


async def test_a_dead_connection_is_found_by_ping_and_its_watch_is_reset(rig, monkeypatch):
    monkeypatch.setattr(pool, "PING_SECONDS", 0.3)
    rig.upstream.routes[PODS] = watching
    await rig.start()
    client = await watch(await rig.connect())
    link = rig.upstream.seen(PODS)[0].link
    await until(lambda: link.pings >= 2)
    link.deaf = True
    with pytest.raises(ConnectionResetError, match=str(wire2.INTERNAL_ERROR)):
        await client.piece()
    assert (await client.call("GET", POD)).status == 200


async def test_the_proxys_certificate_and_a_caller_without_it_share_no_connection(rig):
    certificate, key = (base64.b64encode(p).decode() for p in rig.upstream.authority.issue("CN=a"))
    user = {"client-certificate-data": certificate, "client-key-data": key}
    await rig.start(user=user, auth=Auth.PASSTHROUGH)
    await rig.get(POD, token="callers-own")
    own = rig.upstream.requests[0]
    callers = rig.upstream.seen(POD)[0]
    assert (own.peer, callers.peer, own.link is callers.link) == ("CN=a", None, False)


async def test_a_caller_who_breaks_the_protocol_takes_no_upstream_connection_with_it(rig):
    rig.upstream.routes[PODS] = watching
    await rig.start()
    good = await watch(await rig.connect())
    for _ in range(30):
        bad = await watch(await rig.connect())
        bad.link.put(frames.WindowUpdateFrame(0, (1 << 31) - 1))
        for exchange in rig.upstream.seen(PODS):
            exchange.write_chunk(b"event")
        assert await good.piece() == b"event"
        await bad.closed()


@pytest.mark.protocols("h2-h1", "h2-h2")
async def test_the_end_of_a_body_that_is_reset_at_once_does_not_arrive_without_its_middle(rig):
    bodies = asyncio.Queue()

    async def take(exchange):
        bodies.put_nowait(await exchange.piece())
        try:
            bodies.put_nowait(await exchange.body())
        except (OSError, h11.RemoteProtocolError):
            bodies.put_nowait("cut")
            raise

    rig.upstream.routes[POD] = take
    await rig.start()
    client = await rig.connect()
    client.send("PUT", POD, {"Transfer-Encoding": "chunked"})
    client.write(b"start")
    assert await bodies.get() == b"start"
    last = (
        frames.DataFrame(1, b"middle", flags=["END_STREAM"]),
        frames.RstStreamFrame(1, wire2.CANCEL),
    )
    client.link.writer.write(b"".join(frame.serialize() for frame in last))
    assert await bodies.get() in ("cut", b"middle")


def rapid_resets(client):
    for _ in range(100):
        client.send("GET", POD)
        client.reset()


def continuations(client):
    if client.link.next_id == 1:
        client.link.next_id = 3
        client.link.put(frames.HeadersFrame(1, b"\x82"))
    client.link.put(frames.ContinuationFrame(1, b""))


def unread_pings(client):
    client.link.writer.transport.pause_reading()
    client.link.writer.write(frames.PingFrame(0, bytes(8)).serialize() * 5000)


@pytest.mark.parametrize("flood", [rapid_resets, continuations, unread_pings])
async def test_a_flood_ends_its_own_connection_while_another_is_served(rig, flood):
    await rig.start()
    other = await rig.connect()
    client = await rig.connect()
    for _ in range(200):
        if client.link.writer.is_closing():
            break
        flood(client)
        assert (await other.call("GET", PODS)).status == 200
    assert client.link.writer.is_closing()


async def test_a_connection_that_brings_no_request_is_closed(rig, monkeypatch):
    await rig.start()
    monkeypatch.setattr(http1, "HEAD_SECONDS", 0.1)
    client = await rig.connect()
    continuations(client)
    await until(client.link.writer.is_closing)


async def test_a_body_that_nobody_wants_does_not_hold_its_stream(rig):
    await rig.start()
    client = await rig.connect(token="wrong")
    assert (await client.call("PUT", POD, body=bytes(5 << 20))).status == 401
    await client.closed()


async def test_without_http2_both_sides_speak_http1(rig):
    await rig.start(http2=False)
    client = await rig.connect()
    assert client.link.writer.get_extra_info("ssl_object").selected_alpn_protocol() is None
    assert (await (await rig.connect(protocol="h1")).call("GET", POD)).status == 200
    assert {request.protocol for request in rig.upstream.requests} == {"h1"}


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_a_caller_who_vanishes_in_a_body_is_freed_with_no_collection(rig, method):
    async def stalling(exchange):
        if method == "GET":
            exchange.start_stream()
            exchange.write_chunk(bytes(3 << 20))
        await exchange.closed()

    rig.upstream.routes[PODS] = stalling
    await rig.start()
    gc.collect()
    gc.disable()
    try:
        client = await rig.connect()
        client.send(method, PODS, body=bytes(3 << 20) if method == "POST" else None)
        await until(lambda: rig.upstream.seen(PODS))
        (connection,) = map(weakref.ref, filter(is_server_connection, gc.get_objects()))
        await until(lambda: method == "POST" or connection().queueing)
        client.abort()
        await until(lambda: connection() is None)
    finally:
        gc.enable()


def is_server_connection(value):
    return type(value) is http2.ServerConnection


@pytest.mark.parametrize("resets", [True, False])
async def test_an_upload_ends_after_an_early_answer(rig, resets):
    async def too_large(exchange):
        await until(lambda: len(rig.upstream.seen(PODS)) and client.window <= 0)
        exchange.answer(413, b"too large")
        if resets:
            exchange.reset(0)

    rig.upstream.routes[PODS] = too_large
    await rig.start()
    client = await rig.connect()
    client.send("POST", PODS, body=bytes(8 << 20))
    assert ((await client.head()).status, await client.body()) == (413, b"too large")
    await until(client.is_closed)
