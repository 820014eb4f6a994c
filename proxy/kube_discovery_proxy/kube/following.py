"""The one loop that keeps a collection current: list it, watch it, and list it again."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import closing
from typing import Protocol

import msgspec

from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube import discovery, lists
from kube_discovery_proxy.kube.client import Upstream, retry_after
from kube_discovery_proxy.kube.discovery import UnreadableError
from kube_discovery_proxy.kube.lists import ForbiddenError, GoneError
from kube_discovery_proxy.kube.pool import Response

RETRY_SECONDS = 1
MAX_RETRY_SECONDS = 10
# How often to list, with the right to list but not to watch.
RELIST_SECONDS = 30
# The apiserver ends each watch after this, and the next goes on from its last bookmark. One that is
# still open a little later is on a dead connection, whichever protocol it has.
WATCH_SECONDS = 30
SILENT_SECONDS = 5


class Collection(Protocol):
    resource: str

    async def list(self) -> str | None:
        """Take in all of it, and give its resourceVersion. None if there is nothing to watch."""

    def watch(self, version: str, seconds: int) -> Awaitable[Response]: ...
    def take(self, change: str, item: msgspec.Raw) -> None: ...
    def working(self) -> None: ...
    def failed(self, why: str, retry: float) -> None: ...


class NotListedError(Exception):
    """A collection could not be listed. The text has the cause and the remedy."""


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _StatusCode(msgspec.Struct):
    code: int = 0


class Follower:
    def __init__(self, upstream: Upstream, collection: Collection) -> None:
        self._upstream = upstream
        self._collection = collection
        # Where the next watch begins. None if a list must come first.
        self._version: str | None = None

    async def run(self) -> None:
        self._version = None
        delay = RETRY_SECONDS
        while True:
            try:
                if self._version is None:
                    self._version = await self._collection.list()
                else:
                    await self._watch(self._version)
                delay = RETRY_SECONDS
            except (UpstreamError, NotListedError) as error:
                self._collection.failed(str(error), delay)
                await asyncio.sleep(delay)
                delay = min(delay * 2, MAX_RETRY_SECONDS)
            except Exception:
                self._collection.failed("See the background_failure event in the log.", delay)
                raise

    async def _watch(self, version: str) -> None:
        started = time.monotonic()
        upstream = self._upstream
        resource = self._collection.resource
        try:
            async with asyncio.timeout(WATCH_SECONDS + SILENT_SECONDS):
                with closing(await self._collection.watch(version, WATCH_SECONDS)) as response:
                    await self._read(response)
        except GoneError:
            self._version = None
        except ForbiddenError:
            self._version = None
            await asyncio.sleep(RELIST_SECONDS)
        except TimeoutError:
            upstream.drop_idle()  # they went the same way
            raise upstream.unreadable(resource, "its watch has gone silent") from None
        except UnreadableError as error:
            self._version = None
            raise upstream.unreadable(resource, error) from None
        await asyncio.sleep(started + RETRY_SECONDS - time.monotonic())  # if it ended at once

    async def _read(self, response: Response) -> None:
        if response.status == 403:
            raise ForbiddenError
        if response.status in (404, 410):
            raise GoneError
        if response.status != 200:
            await asyncio.sleep(min(retry_after(response) or 0, MAX_RETRY_SECONDS))
            why = f"its watch was answered with {response.status}"
            raise self._upstream.unreadable(self._collection.resource, why)
        self._collection.working()
        async for line in self._upstream.lines(response):
            event = discovery.parse(line, _Event)
            if event.type == "ERROR":  # never its message, which can quote an object
                code = discovery.parse(event.object, _StatusCode).code
                raise GoneError if code == 410 else UnreadableError(f"its watch ended with {code}")
            if event.type != "BOOKMARK":
                self._collection.take(event.type, event.object)
            self._version = lists.metadata_of(event.object).resource_version or self._version
