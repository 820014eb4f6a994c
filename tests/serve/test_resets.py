"""A peer whose last bytes and whose reset arrive together, as when a load balancer drops it."""

import asyncio
import os
import random
import socket
import struct

import h11
import pytest

from kube_discovery_proxy.kube import pool
from tests.support.scripted import watching
from tests.support.wire import PATIENCE_SECONDS, until

PODS = "/api/v1/pods"
WATCH = f"{PODS}?watch=1"
AT_ONCE = struct.pack("ii", 1, 0)


def reset(peer):
    """Have a peer's socket send a TCP reset, before the proxy has read what came before."""
    writer = getattr(peer, "link", peer).writer
    own = writer.get_extra_info("socket")
    own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, AT_ONCE)
    writer.transport.abort()
    # The transport closes its descriptor only in the loop's next turn. This ends the socket now.
    with socket.socket() as idle:
        os.dup2(idle.fileno(), own.fileno(), inheritable=False)


async def open_watch(rig):
    rig.upstream.routes[PODS] = watching
    await rig.start()
    client = await rig.connect()
    client.send("GET", WATCH)
    await client.head()
    (exchange,) = rig.upstream.seen(PODS)
    return client, exchange


@pytest.mark.protocols
async def test_a_watch_that_is_reset_after_an_event_is_cut_and_not_left_silent(rig, monkeypatch):
    monkeypatch.setattr(pool, "PING_SECONDS", 3600)  # a ping would find it out too
    client, exchange = await open_watch(rig)
    exchange.write_chunk(b"event")
    reset(exchange)
    async with asyncio.timeout(PATIENCE_SECONDS):
        with pytest.raises((ConnectionError, h11.RemoteProtocolError)):
            await client.body()


@pytest.mark.protocols
async def test_a_caller_that_is_reset_after_a_write_leaves_no_watch_open(rig):
    client, exchange = await open_watch(rig)
    client.send("POST", "/api/v1/namespaces", [("Content-Length", "100")])
    reset(client)
    await until(exchange.is_closed)


@pytest.mark.parametrize("size", [1, 50_000])
async def test_what_came_before_a_reset_is_read_and_then_the_end(size):
    class Recording(asyncio.Protocol):
        def data_received(self, data):
            received.extend(data)

        def connection_lost(self, error):
            lost.set()

    received = bytearray()
    lost = asyncio.Event()
    sent = random.Random(size).randbytes(size)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        await asyncio.get_running_loop().create_connection(Recording, *listener.getsockname())
        with listener.accept()[0] as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, AT_ONCE)
            peer.sendall(sent)
    await asyncio.wait_for(lost.wait(), PATIENCE_SECONDS)
    assert received == sent
