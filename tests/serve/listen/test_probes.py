import asyncio
import os
import socket
import urllib.request
from types import SimpleNamespace

import pytest
from yarl import URL

from kube_discovery_proxy.wire import peers
from tests.support.clients import answers


async def test_the_proxy_lives_without_the_apiserver_and_is_ready_with_it(rig):
    await rig.upstream.stop()
    await rig.start(ready=False)
    assert [(await rig.probe(path)).status for path in ("/livez", "/readyz")] == [200, 503]
    await rig.upstream.start()
    await rig.proxy.cluster.ready.wait()
    assert (await rig.probe("/readyz")).status == 200
    assert b"kube_discovery_proxy_build_info" in (await rig.probe("/metrics")).body
    assert rig.metric("hidden_resources", verdict="hidden") == 4


@pytest.mark.parametrize("peer", ["10.0.0.7", "127.0.0.6"])
async def test_the_report_is_not_for_the_network_or_a_mesh(rig, monkeypatch, peer):
    await rig.start()
    assert (await rig.probe("/report")).json()["target"] == "1.22"
    monkeypatch.setattr("aiohttp.web.BaseRequest.remote", peer)
    assert (await rig.probe("/report")).status == 403
    assert (await rig.probe("/metrics")).status == 200


@pytest.mark.parametrize(
    ("host", "is_answered"),
    [
        ("localhost:7080", True),
        ("[::1]:1", True),
        ("evil.test", False),
        ("localhost.evil.test:1", False),
    ],
)
async def test_the_report_is_not_for_a_web_page(rig, host, is_answered):
    await rig.start()
    request = urllib.request.Request(f"{rig.proxy.metrics_url}/report", headers={"Host": host})
    assert await asyncio.to_thread(answers, request) is is_answered


async def test_the_report_is_not_for_another_user(rig, monkeypatch):
    await rig.start()
    url = URL(rig.proxy.metrics_url)
    if uid := os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: uid + 1)
        sock = socket.socket()
    else:
        os.seteuid(12345)
        try:
            sock = socket.socket()
        finally:
            os.seteuid(0)
    with sock:
        sock.connect((url.host, url.port))
        sock.sendall(b"GET /report HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b" 403 " in await asyncio.to_thread(sock.recv, 20)


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_the_user_of_a_connection_is_found_only_while_it_is_held(monkeypatch, platform):
    monkeypatch.setattr(peers, "sys", SimpleNamespace(platform=platform))
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            ends = client.getsockname(), client.getpeername()
            assert peers.user_of(*ends) == os.geteuid()
        assert peers.user_of(*ends) is None
