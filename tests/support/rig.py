"""A proxy in the test's own process, and clients that talk to it."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace

import yaml
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from kube_discovery_proxy.kube.credentials import kubeconfig, tls
from kube_discovery_proxy.sandbox.apiserver import kubeconfig_text
from kube_discovery_proxy.serve.listen.access import Listening
from kube_discovery_proxy.serve.metrics import PREFIX, Metrics
from kube_discovery_proxy.serve.proxy import running
from tests.support import served, wire2
from tests.support.scripted import Scripted
from tests.support.wire import Client

UPSTREAM_TOKEN = "upstream-s3cret"


class Rig:
    def __init__(self, directory, logged, protocols="h2-h2"):
        self.directory = directory
        self.logged = logged
        self.caller, upstream = protocols.split("-")
        self.upstream = Scripted(http2=upstream == "h2")
        self._links = []
        self._proxy = AsyncExitStack()
        self._clients = []

    async def __aenter__(self):
        await self.upstream.start()
        (self.directory / "ca.crt").write_bytes(self.upstream.authority.pem)
        return self

    async def __aexit__(self, *_):
        for client in self._clients:
            client.abort()
        await asyncio.gather(*self._links)
        await self.stop()
        await self.upstream.stop()

    async def start(
        self, policy="", *, cluster=None, user=None, ready=True, namespace="", **listening
    ):
        self.kubeconfig = self.directory / "upstream.kubeconfig"
        cluster = {"server": self.upstream.url, "certificate-authority": "ca.crt"} | (cluster or {})
        user = {"token": UPSTREAM_TOKEN} if user is None else user
        self.kubeconfig.write_text(kubeconfig_text(cluster, user, "me"))
        listening = Listening(self.directory / "state", **listening)
        endpoint = replace(
            kubeconfig.load([self.kubeconfig]), http2=listening.http2, namespace=namespace
        )
        self.proxy = await self._proxy.enter_async_context(
            running(endpoint, served.policy(policy), listening, Metrics())
        )
        written = self.proxy.access.kubeconfig
        user = yaml.safe_load(written.read_text())["users"][0]["user"] if written else {}
        self.token = user.get("token")
        self._trust = {p: tls.client_context(self.proxy.access.serving.trust) for p in ("h1", "h2")}
        self._trust["h2"].set_alpn_protocols(["h2"])
        if ready:
            await asyncio.wait_for(self.proxy.cluster.ready.wait(), 60)

    async def stop(self):
        await self._proxy.aclose()

    async def connect(self, token=None, protocol=None):
        url = URL(self.proxy.access.url)
        protocol = protocol or self.caller
        streams = await asyncio.open_connection(url.host, url.port, ssl=self._trust[protocol])
        token = self.token if token is None else token
        if protocol == "h1":
            self._clients.append(Client(*streams, token))
        else:
            link = wire2.Link(*streams)
            self._links.append(asyncio.create_task(link.run()))
            self._clients.append(wire2.Client(link, token))
        return self._clients[-1]

    async def call(self, method, target, headers=(), body=None, token=None):
        """In HTTP/1.1 if it has a Connection header, which HTTP/2 forbids."""
        client = await self.connect(token, "h1" if "Connection" in dict(headers) else None)
        try:
            return await client.call(method, target, headers, body)
        finally:
            client.abort()

    async def get(self, target, headers=(), token=None):
        return await self.call("GET", target, headers, token=token)

    async def offer(self, headers=()):
        """What aggregated discovery lists, each with whether a sweep takes it."""
        reply = await self.get("/apis", {"Accept": served.AGGREGATED, **dict(headers)})
        return served.offered(reply.json())

    async def probe(self, path):
        url = URL(self.proxy.metrics_url)
        streams = await asyncio.open_connection(url.host, url.port)
        self._clients.append(Client(*streams, ""))
        return await self._clients[-1].call("GET", path)

    def metric(self, name, **labels):
        return total(self.proxy.cluster.metrics.exposition().decode(), name, **labels)

    def events(self, name="flagged_request"):
        return [event for event in self.logged if event["event"] == name]


def samples(exposition, name):
    families = text_string_to_metric_families(exposition)
    return [s for family in families for s in family.samples if s.name == PREFIX + name]


def total(exposition, name, **labels):
    return sum(s.value for s in samples(exposition, name) if labels.items() <= s.labels.items())
