"""Remote clusters behind what a real apiserver does not have: a path, another name, a proxy."""

import asyncio
import json
from contextlib import asynccontextmanager

import yaml

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.serve.listen.access import Listening
from kube_discovery_proxy.serve.remote import fleet, port, settings_route
from tests.support.clients import call, run
from tests.support.fleet import SECRETS, b64, cluster_secret, kubeconfig_from
from tests.support.forwarding import forward_proxy
from tests.support.wire import until

PREFIX = "/k8s/clusters/c-1"


@asynccontextmanager
async def covering(rig, *secrets):
    """The scripted upstream is both the hub and the spoke."""

    async def listing(exchange):
        if "watch" not in exchange.target:
            return exchange.answer(200, {"metadata": {"resourceVersion": "1"}, "items": secrets})
        exchange.start_stream()
        await exchange.closed()
        return exchange.abort()

    rig.upstream.routes.setdefault(SECRETS, listing)
    await rig.start("remoteClusters: ['*']", settings_route=True)
    async with port.serving(
        rig.proxy, rig.proxy.cluster.view.policy, Listening(rig.directory / "state")
    ):
        yield


async def kubectl(config, *args, **options):
    command = binaries.kubernetes("kubectl", "1.34.3"), f"--kubeconfig={config}", *args
    return await asyncio.to_thread(run, *command, **options)


async def client_of(rig):
    listed = await kubectl(
        rig.proxy.access.kubeconfig, "--context=argocd-settings", "get", "--raw", SECRETS
    )
    return kubeconfig_from(json.loads(listed.stdout)["items"][0], rig.directory / "client")


def on_settings_route(rig, target):
    config = yaml.safe_load(rig.proxy.access.kubeconfig.read_text())
    config["clusters"].reverse()
    (rig.directory / "settings").write_text(yaml.safe_dump(config))
    return call(rig.directory / "settings", "GET", target)


async def test_a_path_a_server_name_and_the_secrets_own_proxy(rig):
    async def strip(exchange):
        exchange.path = exchange.path.removeprefix(PREFIX)
        if exchange.method == "DELETE":
            return exchange.abort()
        return await default(exchange)

    default, rig.upstream.default = rig.upstream.default, strip
    tls = {"caData": b64(rig.upstream.authority.pem), "serverName": "127.0.0.1"}
    async with forward_proxy(rig, "http") as (url, asked):
        config = {"bearerToken": "spoke", "tlsClientConfig": tls, "proxyUrl": url}
        async with covering(rig, cluster_secret("a", f"https://rancher.test{PREFIX}/", config)):
            client = await client_of(rig)
            assert "extensions" not in (await kubectl(client, "api-versions")).stdout
            await kubectl(client, "delete", "--raw", "/api/v1/namespaces/x", code=1)
    assert set(asked) == {"rancher.test"}
    spokes = [r for r in rig.upstream.requests if r.headers["Authorization"] == "Bearer spoke"]
    assert {(r.protocol, r.target.count(PREFIX)) for r in spokes} == {("h2", 1)}
    assert [r.method for r in spokes].count("DELETE") == 1


async def test_an_idle_cluster_is_let_go_and_comes_back(rig, monkeypatch):
    monkeypatch.setattr(fleet, "IDLE_SECONDS", 0.3)
    config = {"bearerToken": "t", "tlsClientConfig": {"insecure": True}}
    async with covering(rig, cluster_secret("a", rig.upstream.url, config)):
        client = await client_of(rig)
        for _ in range(2):
            await kubectl(client, "get", "--raw=/api")
            await until(lambda: not rig.proxy.cluster.metrics.remotes)


async def test_it_says_when_the_route_is_not_used(rig, monkeypatch):
    monkeypatch.setattr(port, "ROUTE_SECONDS", 0.1)
    async with covering(rig, cluster_secret("a", rig.upstream.url, {})):
        (notice,) = await until(lambda: rig.events("hiding_less"))
        assert "sets the controller's KUBECONFIG" in notice["next_step"]
        await client_of(rig)
        assert rig.metric("hiding_less") == 0


async def test_without_the_right_to_secrets_it_says_so_and_shows_none(rig, monkeypatch):
    monkeypatch.setattr(settings_route, "FIRST_READ_SECONDS", 0.1)
    rig.upstream.answers(SECRETS, 403)
    async with covering(rig):
        (event,) = await until(lambda: rig.events("cluster_secrets_not_read"))
        assert "grant list and watch" in event["message"]
        assert rig.metric("hiding_less", cause="secrets_not_read") == 1
        refused = await asyncio.to_thread(on_settings_route, rig, SECRETS)
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")

        rig.upstream.answers(SECRETS, 200, {"metadata": {"resourceVersion": "1"}, "items": []})
        await until(lambda: rig.events("hiding_less_ended"))


async def test_one_401_at_the_first_read_of_a_plugins_cluster_holds_nobody_up(rig):
    async def once(exchange):
        if exchange.headers["Authorization"] != "Bearer given":
            return await rig.upstream.default(exchange)
        del rig.upstream.routes["/version"]
        return exchange.answer(401)

    config = {"execProviderConfig": {"command": "x"}, "tlsClientConfig": {"insecure": True}}
    rig.upstream.routes["/version"] = once
    async with covering(rig, cluster_secret("a", rig.upstream.url, config)):
        get = "get", "--raw=/api/v1/pods", "--token=given", "--request-timeout=20s"
        await kubectl(await client_of(rig), *get)
    assert "/version" not in rig.upstream.routes


async def test_an_error_in_the_watch_of_secrets_is_said_and_they_are_listed_again(rig):
    async def failing(exchange):
        if "watch" not in exchange.target:
            return exchange.answer(200, {"metadata": {"resourceVersion": "1"}, "items": []})
        return exchange.answer(200, b'{"type":"ERROR","object":{"code":500,"message":"s3cret"}}\n')

    rig.upstream.routes[SECRETS] = failing
    async with covering(rig):
        await until(lambda: len(rig.upstream.seen(SECRETS)) >= 3)
    assert "ended with 500" in rig.events("cluster_secrets_not_read")[0]["message"]
    assert "watch" not in rig.upstream.seen(SECRETS)[2].target
    assert "s3cret" not in str(rig.logged)
