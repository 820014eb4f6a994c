"""Callers who speak HTTP/1.1."""

from aiohttp import web

from kube_discovery_proxy.runtime import http1
from kube_discovery_proxy.serve import message
from kube_discovery_proxy.serve.reply import Responder


async def serve(answer: Responder, request: web.BaseRequest) -> web.StreamResponse:
    if message.expects_continue(request):
        await http1.send_continue(request)
    reply = await answer(request)
    try:
        return await reply.deliver(request)
    finally:
        reply.close()
