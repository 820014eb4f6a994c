"""No route stores a cluster Secret in the changed form that `argocd-settings` shows."""

import base64
from dataclasses import replace

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.errors import StatusError
from kube_discovery_proxy.kube.pool import MAX_REPEATED_BYTES, HeldBody
from kube_discovery_proxy.serve.message import Request
from kube_discovery_proxy.system.logs import log
from kube_discovery_proxy.traffic.request import RequestInfo

SECRETS = Api("", "v1", "secrets")
REFUSAL = (
    "argocd-settings shows cluster Secrets changed, and the proxy does not write them; "
    "read the Secret again in the current context, and write that"
)


def applies(info: RequestInfo) -> bool:
    return info.api == SECRETS and info.verb in ("create", "update", "patch")


async def checked(request: Request, route: str) -> Request:
    """Give the request, unless its body holds a `proxyUrl` that leads to this address."""
    body = await body_of(request)
    if _mentions(body, f"@{route}".encode()):
        raise refusal()
    return with_body(request, body)


def refusal() -> StatusError:
    log.warning("secret_write_refused", message=REFUSAL)
    return StatusError(403, REFUSAL)


async def body_of(request: Request) -> bytes:
    body = bytearray()
    async for piece in request.body or HeldBody():
        body += piece
        if len(body) > MAX_REPEATED_BYTES:
            raise StatusError(400, "the Secret is larger than 3 MiB")
    return bytes(body)


def with_body(request: Request, data: bytes) -> Request:
    headers = request.headers.copy()
    if "Content-Length" in headers:
        headers["Content-Length"] = str(len(data))
    return replace(request, headers=headers, body=request.body and HeldBody(data))


def _mentions(body: bytes, text: bytes) -> bool:
    """Whether a body has a text, either plainly or in base64, which may be wrapped."""
    unwrapped = body.replace(b"\\n", b"").replace(b"\\r", b"").translate(None, b" \r\n\\")
    # Base64 spells three bytes at a time, so there are three ways to spell a part of a text.
    parts = (text[start:][: (len(text) - start) // 3 * 3] for start in range(3))
    return text in body or any(base64.b64encode(part) in unwrapped for part in parts)
