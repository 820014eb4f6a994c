"""Which groups were down when Argo CD built its cache of the cluster.

Until its next build, it offers charts none of their APIs. A build begins with `GET /version`, and
then reads discovery.
"""

import asyncio
import math
import time
import zlib
from collections.abc import Awaitable
from contextlib import closing, suppress

from kube_discovery_proxy.errors import StatusError, UpstreamError
from kube_discovery_proxy.kube import discovery
from kube_discovery_proxy.kube.client import MAX_DOCUMENT_BYTES
from kube_discovery_proxy.kube.discovery import UnreadableError
from kube_discovery_proxy.policy.client import Client
from kube_discovery_proxy.serve.cluster.record import Record
from kube_discovery_proxy.serve.message import Request
from kube_discovery_proxy.serve.reply import Reply
from kube_discovery_proxy.serve.steps.filtering import client_of
from kube_discovery_proxy.traffic.request import Document, RequestInfo

# client-go gives a read of discovery 32 s, and legacy discovery takes two rounds of reads.
BUILD_SECONDS = 70


class CacheBuild:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._began = -math.inf
        self._has_read_groups = False

    async def watch(self, info: RequestInfo, request: Request, answer: Awaitable[Reply]) -> Reply:
        """Pass on an answer as it is. If it is part of a build, note what it shows to be down."""
        if client_of(request.headers) is not Client.ARGO_CD:
            return await answer
        if info.document and time.monotonic() < self._began + BUILD_SECONDS:
            return await self._watch_discovery(info.document, answer)
        reply = await answer
        if request.target.partition("?")[0] == "/version" and reply.status == 200:
            self._began = time.monotonic()
            self._has_read_groups = False
        return reply

    async def _watch_discovery(self, document: Document, answer: Awaitable[Reply]) -> Reply:
        try:
            reply = await answer
        except (UpstreamError, asyncio.CancelledError):
            self._note_failure(document)
            raise
        if reply.status >= 500:
            self._note_failure(document)
        elif document.group is None and reply.status == 200:
            reply = await _whole(reply)
            self._note_groups(_stale_groups(reply))
        return reply

    def _note_failure(self, document: Document) -> None:
        if document.group and document.version:
            self._note(self._record.down_groups | {document.group})

    def _note_groups(self, down: set[str]) -> None:
        """Only now forget the last build, since `/version` is also read for other reasons."""
        earlier = self._record.down_groups if self._has_read_groups else set()
        self._has_read_groups = True
        self._note(earlier | down)

    def _note(self, down: set[str]) -> None:
        if down != self._record.down_groups:
            self._record.down_groups = down
            self._record.save_news()


async def _whole(reply: Reply) -> Reply:
    body = bytearray()
    with closing(reply):
        while piece := await reply.read():
            body += piece
            if len(body) > MAX_DOCUMENT_BYTES:
                raise StatusError(502, f"discovery is larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
    return Reply(reply.status, reply.headers, bytes(body))


def _stale_groups(reply: Reply) -> set[str]:
    if not discovery.is_aggregated(reply.headers.get("Content-Type")):
        return set()
    body = reply.body
    with suppress(UnreadableError, zlib.error):  # Argo CD then fails to build its cache.
        if reply.headers.get("Content-Encoding") == "gzip":
            body = zlib.decompressobj(wbits=31).decompress(body, MAX_DOCUMENT_BYTES)
        if b'"Stale"' in body:
            groups = discovery.read_aggregated(body)
            return {
                name
                for name, versions in groups.items()
                if any(version.resources is None for version in versions)
            }
    return set()
