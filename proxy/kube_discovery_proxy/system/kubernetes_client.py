"""kubernetes-asyncio, made to send its requests through a function of the caller's.

Its own transport cannot take a CA or a key from memory, a SOCKS proxy, or a renewed credential.
"""

from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import Any

from kubernetes_asyncio import client

# Takes a path with its query. With `_preload_content=False`, a call returns what this gives.
Get = Callable[[str], Awaitable[Any]]


async def core_api(get: Get) -> client.CoreV1Api:
    async def request(url: str, **_: Any) -> Any:
        return await get(url.removeprefix(host))

    host = "https://apiserver"
    api: Any = client.ApiClient(client.Configuration(host))
    await api.close()
    api.rest_client.pool_manager = SimpleNamespace(request=request)
    return client.CoreV1Api(api)
