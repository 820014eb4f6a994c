"""kubernetes-asyncio, made to send its requests through a function of the caller's.

Its own transport cannot take a CA or a key from memory, a SOCKS proxy, or a renewed credential.
"""

from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import Any

import aiohttp
from kubernetes_asyncio import client

# Takes a path with its query.
Get = Callable[[str], Awaitable[aiohttp.ClientResponse]]


async def core_api(get: Get) -> client.CoreV1Api:
    async def request(url: str, **_: Any) -> aiohttp.ClientResponse:
        return await get(url.removeprefix(host))

    host = "https://apiserver"
    api: Any = client.ApiClient(client.Configuration(host))
    await api.close()
    api.rest_client.pool_manager = SimpleNamespace(request=request)
    return client.CoreV1Api(api)
