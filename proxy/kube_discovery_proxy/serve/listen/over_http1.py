"""Callers who speak HTTP/1.1."""

from aiohttp import web

from kube_discovery_proxy.serve import message
from kube_discovery_proxy.serve.reply import Responder
from kube_discovery_proxy.wire import http1
from kube_discovery_proxy.wire.headers import Headers


async def serve(answer: Responder, request: web.BaseRequest) -> web.StreamResponse:
    headers = Headers.from_http1(request.raw_headers)
    body = request.content if request.body_exists else None
    if body and message.expects_continue(headers):
        await http1.send_continue(request)
    reply = await answer(message.received(request.method, request.raw_path, headers, body))
    try:
        return await reply.deliver(request)
    finally:
        reply.close()
