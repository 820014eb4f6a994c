"""Answers to /api and /apis.

Each one is asked of the apiserver, under the caller's identity: a controller reads discovery once
when a CRD appears, and not again for hours. Only the work of filtering is cached.
"""

import gzip
import hashlib
import re
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
from aiohttp import web
from cachetools import LRUCache

from kube_discovery_proxy.cluster.catalog import CONCURRENT_READS, CatalogReader
from kube_discovery_proxy.cluster.state import Cluster
from kube_discovery_proxy.core import discovery
from kube_discovery_proxy.core.api import Catalog, api_version
from kube_discovery_proxy.core.discovery import Json, UnreadableError, group_path
from kube_discovery_proxy.core.errors import StatusError
from kube_discovery_proxy.core.policy import hiding_less
from kube_discovery_proxy.core.policy.aggregated import AggregatedDocument
from kube_discovery_proxy.core.policy.verdicts import Judge
from kube_discovery_proxy.core.text import clip
from kube_discovery_proxy.core.traffic.client import Client
from kube_discovery_proxy.core.traffic.request import Document
from kube_discovery_proxy.runtime.single_flight import FreshFlights
from kube_discovery_proxy.server import message
from kube_discovery_proxy.server.message import Outbound
from kube_discovery_proxy.server.reply import Reply
from kube_discovery_proxy.upstream.client import READS, Answer, Headers

# The apiserver's own threshold.
GZIP_ABOVE_BYTES = 128 << 10
# /api and /apis, for each Accept in use, and for each `Client`.
CACHED_DOCUMENTS = 16

# With these, upstream would send less than the whole document, or wait for a body.
_NOT_ASKED = re.compile(r"range|if-.*|content-.*|accept", re.IGNORECASE)
_IDENTITY = re.compile(r"authorization|user-agent|impersonate-.*|sec-websocket-protocol", re.I)
_OF_UPSTREAM_BODY = ("Content-Length", "Content-Encoding", "ETag", "Last-Modified")
_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)


@dataclass
class _Filtered:
    """An aggregated document, and what one judge leaves of it."""

    upstream: Answer
    document: AggregatedDocument
    judge: Judge
    body: bytes
    # (YAML, gzip) -> the bytes to send
    encoded: dict[tuple[bool, bool], bytes] = field(default_factory=dict)

    @cached_property
    def etag(self) -> str:
        """Like the apiserver's, it hashes the content and is the same for every encoding."""
        return f'"{hashlib.sha256(self.body).hexdigest().upper()}"'


class Discovery:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._cache: LRUCache[tuple[Document, str, Client], _Filtered] = LRUCache(CACHED_DOCUMENTS)
        self._flights: FreshFlights[Any] = FreshFlights(CONCURRENT_READS)

    async def answer(self, document: Document, outbound: Outbound) -> web.Response:
        """As a handler of aiohttp's would return it."""
        reply = await self.reply(document, outbound, time.monotonic())
        return web.Response(status=reply.status, headers=reply.headers, body=reply.body)

    async def reply(self, document: Document, outbound: Outbound, asked_at: float) -> Reply:
        """Raises `StatusError` only after the apiserver has let the caller in."""
        accept = discovery.accept_json(",".join(outbound.headers.getall("Accept", ())))
        client = client_of(outbound.headers, outbound.target)
        key = document, accept, client
        cached = self._cache.get(key)
        charts = self._cluster.judge.gives_chart_entries(client)
        excluded = not charts and self._excluded(document)
        # An excluded version is never fetched, but its group can still authenticate the caller.
        target = group_path(document.group or "") if excluded else outbound.target
        answer = await self._ask(outbound._replace(target=target), accept, cached)

        if answer.status == 304 and cached:
            answer = answer._replace(status=200, body=cached.upstream.body)
            answer.headers["Content-Type"] = cached.upstream.headers["Content-Type"]
        elif answer.status >= 300:
            return Reply(answer.status, _headers(answer), answer.body)
        try:
            if document.is_root and discovery.is_aggregated(answer.headers.get("Content-Type", "")):
                filtered = self._aggregated(document, answer, cached, client)
                self._cache[key] = filtered
                return _aggregated_response(filtered, answer, outbound)
            kept = (
                None
                if excluded
                else await self._legacy(document, answer.body, outbound, asked_at, charts)
            )
        except UnreadableError as error:
            raise self._cluster.upstream.unreadable(outbound.target, error) from None
        if kept is None:
            name = api_version(document.group or "", document.version or "").rstrip("/")
            raise StatusError(404, f"the policy hides {clip(name)}")
        yaml, zipped = _encoding(outbound, len(answer.body))
        body = _encode(msgspec.json.encode(kept), yaml, zipped)
        return Reply(200, _describe(_headers(answer), yaml, zipped), body)

    def _excluded(self, document: Document) -> bool:
        group, version = document
        policy = self._cluster.judge.policy
        return group is not None and bool(version and policy.excluding(group, version))

    async def _ask(self, outbound: Outbound, accept: str, cached: _Filtered | None) -> Answer:
        method, target, headers, lend = outbound
        headers = Headers((n, v) for n, v in headers.items() if not _NOT_ASKED.fullmatch(n))
        if accept:
            headers["Accept"] = accept
        if cached and (etag := cached.upstream.headers.get("ETag")):
            headers["If-None-Match"] = etag
        method = "GET" if method in READS else method
        return await self._cluster.upstream.read(target, headers, lend=lend, method=method)

    def _aggregated(
        self, document: Document, answer: Answer, cached: _Filtered | None, client: Client
    ) -> _Filtered:
        cluster = self._cluster
        judge = self._for_caller(cluster.judge, client)
        if cached and cached.judge is judge and cached.upstream.body == answer.body:
            cluster.metrics.discovery_cache.labels("hit").inc()
            cached.upstream = answer._replace(body=cached.upstream.body)
            return cached
        cluster.metrics.discovery_cache.labels("miss").inc()
        parsed = AggregatedDocument(answer.body, cached.document if cached else None)
        learned = cluster.learn(parsed.catalog, all_groups=document.group is None)
        judge = self._for_caller(learned, client)
        body = parsed.filtered(judge, charts=judge.gives_chart_entries(client))
        return _Filtered(answer, parsed, judge, body)

    async def _legacy(
        self, document: Document, body: bytes, outbound: Outbound, asked_at: float, charts: bool
    ) -> Json | None:
        """None if the policy leaves nothing of it."""
        cluster, (group, version) = self._cluster, document
        reader = CatalogReader(
            cluster.upstream,
            cluster.judge,
            identity_of(outbound.headers),
            outbound.lend,
            flights=self._flights,
            asked_at=asked_at,
            excluded_too=charts and version is None,
        )
        down = reader.down if charts else None

        def judged(fresh: Catalog) -> Judge:
            take = cluster.judge_by if reader.guessed else cluster.learn
            return self._for_caller(
                take(fresh, all_groups=group is None), client_of(outbound.headers)
            )

        if group is None:
            judge = judged(
                await reader.read(discovery.read_groups(body, None), cluster.read_since(asked_at))
            )
            return discovery.filter_group_list(discovery.parse(body), judge, down)
        if version is None:
            versions = discovery.read_groups(body, group)[group]
            judge = judged(await reader.read(await reader.with_twins(group, versions)))
            shape = discovery.filter_group if group else discovery.filter_core_versions
            return shape(discovery.parse(body), judge, down)
        known = {(group, version): discovery.read_resources(body)}
        if version not in (versions := await reader.versions_of(group)):
            reader.guessed.add(group)
            versions = [version, *versions]  # its rank is not known, so nothing may outrank it
        # Those that rank below it have no bearing on it, and need not be read.
        below = dict.fromkeys((group, name) for name in versions[versions.index(version) + 1 :])
        judge = judged(await reader.read(await reader.with_twins(group, versions), below | known))
        return discovery.filter_resource_list(
            discovery.parse(body), judge, group, version, charts=charts
        )

    def _for_caller(self, judge: Judge, client: Client) -> Judge:
        if client is not Client.HELM:
            self._cluster.notices.offered(judge)
            return judge
        if judge.for_helm.mode is not judge.mode:
            self._cluster.notices.add(hiding_less.HELM)
        return judge.for_helm


def client_of(headers: Headers, discovery_target: str = "") -> Client:
    return Client.of(headers.get("User-Agent", ""), discovery_target)


def identity_of(headers: Headers) -> Headers:
    """The headers for a read that is made in a caller's name."""
    identity = Headers((n, v) for n, v in headers.items() if _IDENTITY.fullmatch(n))
    identity["Accept"] = "application/json"
    return identity


def _aggregated_response(filtered: _Filtered, answer: Answer, outbound: Outbound) -> Reply:
    headers = _headers(answer)
    headers["ETag"] = filtered.etag
    if outbound.headers.get("If-None-Match") == filtered.etag:
        del headers["Content-Type"]
        return Reply(304, headers)
    encoding = yaml, zipped = _encoding(outbound, len(filtered.body))
    if encoding not in filtered.encoded:
        filtered.encoded[encoding] = _encode(filtered.body, yaml, zipped)
    return Reply(200, _describe(headers, yaml, zipped), filtered.encoded[encoding])


def _headers(answer: Answer) -> Headers:
    headers = message.response_headers(answer.headers)
    for name in _OF_UPSTREAM_BODY:
        headers.popall(name, None)
    return headers


def _encoding(outbound: Outbound, size: int) -> tuple[bool, bool]:
    """Protobuf and CBOR are answered in JSON: clients pick their parser by Content-Type."""
    headers = outbound.headers
    zipped = size > GZIP_ABOVE_BYTES and bool(_GZIP.search(headers.get("Accept-Encoding", "")))
    return discovery.wants_yaml(headers.get("Accept", "")), zipped


def _encode(body: bytes, yaml: bool, zipped: bool) -> bytes:
    if yaml:
        body = msgspec.yaml.encode(msgspec.json.decode(body))
    return gzip.compress(body, compresslevel=1, mtime=0) if zipped else body


def _describe(headers: Headers, yaml: bool, zipped: bool) -> Headers:
    _, separator, parameters = headers.get("Content-Type", "").partition(";")
    headers["Content-Type"] = f"application/{'yaml' if yaml else 'json'}{separator}{parameters}"
    if zipped:
        headers["Content-Encoding"] = "gzip"
        if "Accept-Encoding" not in headers.getall("Vary", ()):
            headers.add("Vary", "Accept-Encoding")
    return headers
