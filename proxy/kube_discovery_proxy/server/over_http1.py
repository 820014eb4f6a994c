"""Callers who speak HTTP/1.1."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from kube_discovery_proxy.runtime import http1
from kube_discovery_proxy.server import message
from kube_discovery_proxy.server.message import Request
from kube_discovery_proxy.server.relay import Relay
from kube_discovery_proxy.server.tunnel import Tunnel

# A response that is whole, or one that is still coming from upstream.
Reply = web.Response | Relay | Tunnel
Answer = Callable[[Request], Awaitable[Reply]]


async def serve(answer: Answer, request: web.BaseRequest) -> web.StreamResponse:
    if message.expects_continue(request):
        await http1.send_continue(request)
    reply = await answer(request)
    if isinstance(reply, web.Response):
        return reply
    try:
        return await reply.deliver(request)
    finally:
        reply.close()
