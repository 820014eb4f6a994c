"""The plain HTTP port: /metrics, /livez, /readyz and /report."""

import msgspec
from aiohttp import web

from kube_discovery_proxy.cluster.state import Cluster
from kube_discovery_proxy.core.errors import StatusError
from kube_discovery_proxy.credentials.endpoint import is_loopback
from kube_discovery_proxy.runtime.http1 import status_response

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
        case "/report" if not is_loopback(request.remote):
            error = StatusError(403, "/report is for loopback only; use kubectl port-forward")
        case "/report":
            body = msgspec.json.encode(cluster.report())
            return web.Response(body=body, content_type="application/json")
        case _:
            error = StatusError(404, "this port has /metrics, /livez, /readyz and /report")
    return status_response(error)
