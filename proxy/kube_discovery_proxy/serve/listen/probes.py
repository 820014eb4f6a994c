"""The plain HTTP port: /metrics, /livez, /readyz and /report."""

import asyncio
import os
import re

import msgspec
from aiohttp import web

from kube_discovery_proxy.errors import StatusError
from kube_discovery_proxy.kube.credentials.endpoint import is_loopback
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.wire import peers
from kube_discovery_proxy.wire.http1 import status_response

_NOT_YOURS = (
    "/report is only for the proxy's own user and root, at localhost; "
    "for a sidecar, use kubectl port-forward"
)
# As which the node's root appears in a pod that has a user namespace of its own.
_UNMAPPED_USER = 65534
_EXPOSITION = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


async def answer(cluster: Cluster, request: web.BaseRequest) -> web.Response:
    match request.path:
        case "/metrics":
            return web.Response(body=cluster.metrics.exposition(), headers=_EXPOSITION)
        case "/readyz" if not cluster.ready.is_set():
            error = StatusError(503, "the cluster has not been read yet; the log says why")
        case "/readyz" if not cluster.current:
            error = StatusError(503, "a bug has stopped the reading of the cluster; see the log")
        case "/livez" | "/readyz":
            return web.Response(text="ok\n")
        # It names users and objects, which is more than everyone who may scrape should see.
        case "/report" if not await _is_operator(request, in_pod=cluster.upstream.endpoint.in_pod):
            error = StatusError(403, _NOT_YOURS)
        case "/report":
            body = msgspec.json.encode(cluster.report())
            return web.Response(body=body, content_type="application/json")
        case _:
            error = StatusError(404, "this port has /metrics, /livez, /readyz and /report")
    return status_response(error)


async def _is_operator(request: web.BaseRequest, *, in_pod: bool) -> bool:
    """Whether the caller is the user who runs the proxy, or root, as `kubectl port-forward` is.

    A service mesh brings strangers in over loopback, but from 127.0.0.6 or as a user of its own.
    A web page can lead a browser here, but only under a name that is not localhost.
    """
    if not (request.transport and request.remote in ("127.0.0.1", "::1")):
        return False
    if not is_loopback(re.sub(r":\d+$", "", request.headers.get("Host", "")).strip("[]").lower()):
        return False
    peer, local = (request.transport.get_extra_info(end)[:2] for end in ("peername", "sockname"))
    user = await asyncio.to_thread(peers.user_of, peer, local)
    return user in (0, os.geteuid()) or (in_pod and user == _UNMAPPED_USER)
