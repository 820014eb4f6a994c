"""The route `argocd-settings`, on which the controller reads its own settings.

Two things are changed as they are read, and neither is ever stored so: the rules of argocd-cm learn
the proxy's address, and covered cluster Secrets lead to the proxy.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from kube_discovery_proxy import NAME
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.errors import StatusError
from kube_discovery_proxy.gitops import resource_rules, secret_body
from kube_discovery_proxy.gitops.cluster_secret import LABEL, Secret
from kube_discovery_proxy.gitops.secret_stream import ObjectFilter
from kube_discovery_proxy.kube import discovery
from kube_discovery_proxy.kube.metadata import Metadata
from kube_discovery_proxy.serve.message import Request
from kube_discovery_proxy.serve.reply import Reply, Responder
from kube_discovery_proxy.serve.steps import secret_guard
from kube_discovery_proxy.serve.steps.relay import Relay
from kube_discovery_proxy.system.logs import log
from kube_discovery_proxy.system.supervise import wait_at_most
from kube_discovery_proxy.traffic.request import RequestInfo, classify

if TYPE_CHECKING:
    from kube_discovery_proxy.serve.remote.fleet import Fleet

# Long enough for a first list, and well inside client-go's patience.
FIRST_READ_SECONDS = 5
_NOT_READ = "the cluster Secrets have not been read yet; the proxy's log says why"


_CONFIG_MAPS = Api("", "v1", "configmaps")


class _ConfigMap(msgspec.Struct):
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class SettingsRoute:
    def __init__(
        self, answer: Responder, fleet: "Fleet | None", apiserver: str, proxy: str
    ) -> None:
        """`apiserver` and `proxy` are the address of the local cluster, without and with us."""
        # Set once Secrets have been read on this route.
        self.used = asyncio.Event()
        self._answer = answer
        self._fleet = fleet
        self._addresses = (apiserver, proxy)

    async def answer(self, request: Request) -> Reply:
        info = classify(request.method, request.target)
        fleet = self._fleet
        if info.api == _CONFIG_MAPS and request.method == "GET":
            return await self._changing(request, info, self._with_alias)
        if (
            not fleet
            or info.api != secret_guard.SECRETS
            or info.namespace not in ("", fleet.namespace)
        ):
            return await self._answer(request)
        self.used.set()
        await wait_at_most(fleet.read, FIRST_READ_SECONDS)
        if not fleet.read.is_set():  # unchanged, they would lead the controller past the proxy
            return Reply.refusing(StatusError(503, _NOT_READ, retry=True))
        if secret_guard.applies(info) and fleet.covers(info.name):
            try:
                request = await _as_stored(request, info, fleet)
            except StatusError as error:
                return Reply.refusing(error)
        return await self._changing(request, info, partial(_with_route, fleet))

    async def _changing(
        self, request: Request, info: RequestInfo, change: Callable[[bytes], bytes]
    ) -> Reply:
        # JSON and not compressed, which client-go takes whatever it asked for.
        headers = request.headers
        headers["Accept"] = discovery.accept_json(",".join(headers.get_all("Accept") or ["*/*"]))
        headers["Accept-Encoding"] = "identity"
        reply = await self._answer(request)
        if isinstance(reply, Relay) and reply.status == 200:
            many = info.verb in ("list", "watch", "deletecollection")
            reply.filter(ObjectFilter(2 if many else 1, change))
        return reply

    def _with_alias(self, stored: bytes) -> bytes:
        """Add our address to argocd-cm's rules. Any other ConfigMap stays byte for byte."""
        if msgspec.json.decode(stored, type=_ConfigMap).metadata.name != resource_rules.CONFIG_MAP:
            return stored
        settings = msgspec.json.decode(stored)
        data = settings.get("data") or {}
        for key in data.keys() & resource_rules.KEYS:
            try:
                data[key] = resource_rules.aliased(data[key], *self._addresses)
            except ValueError as error:
                # Argo CD syncs nothing while it cannot parse its rules, and so prunes nothing.
                log.error("argocd_cm_refused", key=key, message=str(error))
                data[key] = f"{NAME}: {error}"
        return msgspec.json.encode(settings)


def _with_route(fleet: "Fleet", stored: bytes) -> bytes:
    """Route a covered cluster's Secret through us. Any other stays byte for byte."""
    if LABEL.encode() in stored:
        with suppress(msgspec.DecodeError):
            if config := fleet.routed(msgspec.json.decode(stored, type=Secret)):
                secret = msgspec.json.decode(stored)
                secret["data"]["config"] = config
                return msgspec.json.encode(secret)
    return stored


async def _as_stored(request: Request, info: RequestInfo, fleet: "Fleet") -> Request:
    """Take our changes out of a write. Argo CD sends the whole Secret to set one label."""
    body = await secret_guard.body_of(request)
    try:
        if info.verb == "update":
            body = secret_body.with_config(body, partial(fleet.unrouted, info.name))
        elif b"config" in body:
            raise secret_guard.refusal()
    except (ValueError, AttributeError):
        raise secret_guard.refusal() from None
    return secret_guard.with_body(request, body)
