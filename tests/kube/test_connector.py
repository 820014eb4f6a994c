import socket
from contextlib import ExitStack

import pytest

from kube_discovery_proxy.kube import client
from kube_discovery_proxy.sandbox.pki import ClusterAuthority
from tests.support.forwarding import forward_proxy

pytestmark = pytest.mark.protocols

PODS = "/api/v1/pods"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "SPDY/3.1"}


async def restart_upstream(rig, keypair=None, host="127.0.0.1"):
    await rig.upstream.stop()
    await rig.upstream.start(keypair, host)


async def failure(rig):
    reply = await rig.get(PODS)
    assert reply.status == 503
    return reply.json()["message"]


async def test_a_server_url_may_have_a_path(rig):
    async def strip(exchange):
        assert exchange.path.startswith("/k8s/clusters/c-1/")
        exchange.path = exchange.path.removeprefix("/k8s/clusters/c-1")
        await default(exchange)

    default, rig.upstream.default = rig.upstream.default, strip
    await rig.start(cluster={"server": f"{rig.upstream.url}/k8s/clusters/c-1/"})
    assert b"extensions" not in (await rig.get("/apis")).body
    for headers in ({}, UPGRADE):
        await rig.get(f"{PODS}?a=%2C", headers)
    assert [r.target for r in rig.upstream.seen(PODS)] == [f"/k8s/clusters/c-1{PODS}?a=%2C"] * 2


async def test_ipv6_on_both_sides(rig):
    await restart_upstream(rig, host="::1")
    await rig.start(cluster={"server": f"https://[::1]:{rig.upstream.port}"}, address="::1")
    assert (await rig.get(PODS)).status == 200
    assert rig.upstream.seen(PODS)[0].headers["Host"] == f"[::1]:{rig.upstream.port}"


async def test_a_certificate_for_another_name_needs_tls_server_name(rig):
    await restart_upstream(rig, rig.upstream.authority.issue("CN=a", "kubernetes.test"))
    await rig.start(ready=False)
    assert "set tls-server-name" in await failure(rig)
    await rig.stop()
    await rig.start(cluster={"tls-server-name": "kubernetes.test"})
    assert [(await rig.get(PODS, headers)).status for headers in ({}, UPGRADE)] == [200, 200]


async def test_an_expired_server_certificate_is_named(rig):
    await restart_upstream(rig, rig.upstream.authority.issue("CN=a", days=-1))
    await rig.start(ready=False)
    assert "has expired" in await failure(rig)


async def test_a_rotated_authority_is_followed(rig):
    await rig.start()
    other = ClusterAuthority()
    await restart_upstream(rig, other.issue("CN=a"))
    assert "unknown authority" in await failure(rig)
    (rig.directory / "ca.crt").write_bytes(other.pem[:100])
    assert "unknown authority" in await failure(rig)
    (rig.directory / "ca.crt").write_bytes(other.pem)
    assert (await rig.get(PODS)).status == 200


async def test_insecure_skips_the_check(rig):
    await restart_upstream(rig, ClusterAuthority().issue("CN=a", "other.test"))
    await rig.start(cluster={"certificate-authority": None, "insecure-skip-tls-verify": True})
    assert (await rig.get(PODS)).status == 200


async def test_a_rotated_token_file_is_read_again(rig):
    async def route(exchange):
        exchange.answer(200 if exchange.headers["Authorization"] == "Bearer new" else 401)

    (rig.directory / "token").write_text("old\n")
    await rig.start(user={"tokenFile": "token"})
    (rig.directory / "token").write_text("new\r\n")
    rig.upstream.routes[PODS] = route
    assert (await rig.get(PODS)).status == 200


async def test_a_dial_timeout_names_the_remedy(rig, monkeypatch):
    monkeypatch.setattr(client, "_TIMEOUT", type(client._TIMEOUT)(connect=0.2))
    with ExitStack() as stack:
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = f"https://127.0.0.1:{silent.getsockname()[1]}"
        await rig.start(cluster={"server": server}, ready=False)
        assert "check your VPN" in await failure(rig)


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
async def test_proxy_url(rig, scheme):
    await restart_upstream(rig, rig.upstream.authority.issue("CN=a", "kubernetes.test"))
    async with forward_proxy(rig, scheme) as (url, asked):
        cluster = {"server": "https://localhost:1", "tls-server-name": "kubernetes.test"}
        await rig.start(cluster=cluster | {"proxy-url": url}, ready=False)
        for headers in ({}, UPGRADE):
            reply = await rig.get(PODS, headers)
            assert reply.status == 200, reply.body
    assert set(asked) == {"localhost"}
    assert not any("Proxy-Authorization" in r.headers for r in rig.upstream.requests)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_proxy_that_is_down_is_named_without_its_password(rig, scheme):
    await rig.start(cluster={"proxy-url": f"{scheme}://user:s3cret@127.0.0.1:1"}, ready=False)
    message = await failure(rig)
    assert "through the proxy 127.0.0.1:1" in message
    assert "s3cret" not in str([message, rig.logged])
