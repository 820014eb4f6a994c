"""Answers to /api and /apis.

Each one is asked of the apiserver, under the caller's identity: a controller reads discovery once
when a CRD appears, and not again for hours. Only the work of filtering is cached.
"""

import gzip
import hashlib
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from cachetools import LRUCache

from kube_discovery_proxy.apis.names import Catalog, api_version
from kube_discovery_proxy.errors import StatusError
from kube_discovery_proxy.kube import discovery
from kube_discovery_proxy.kube.client import READS, Answer
from kube_discovery_proxy.kube.discovery import Json, UnreadableError, group_path
from kube_discovery_proxy.policy import filtered, hiding_less
from kube_discovery_proxy.policy.aggregated import AggregatedDocument
from kube_discovery_proxy.policy.catalog import CONCURRENT_READS, CatalogReader
from kube_discovery_proxy.policy.client import Client
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.serve import message
from kube_discovery_proxy.serve.cluster.state import Cluster
from kube_discovery_proxy.serve.message import Request
from kube_discovery_proxy.serve.reply import Reply
from kube_discovery_proxy.system.single_flight import FreshFlights
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.traffic.request import Document
from kube_discovery_proxy.wire.headers import Headers

# The apiserver's own threshold.
GZIP_ABOVE_BYTES = 128 << 10
# /api and /apis, for each Accept in use, and for each `Client`.
CACHED_DOCUMENTS = 16

# With these, upstream would send less than the whole document, or wait for a body.
_NOT_ASKED = re.compile(rb"range|if-.*|content-.*|accept")
_IDENTITY = re.compile(rb"authorization|user-agent|impersonate-.*|sec-websocket-protocol")
_OF_UPSTREAM_BODY = {b"content-length", b"content-encoding", b"etag", b"last-modified"}
_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)


class _Encoding(NamedTuple):
    is_yaml: bool
    is_zipped: bool


@dataclass
class _Filtered:
    """An aggregated document, and what one view leaves of it."""

    upstream: Answer
    document: AggregatedDocument
    view: PolicyView
    body: bytes
    encoded: dict[_Encoding, bytes] = field(default_factory=dict)

    @cached_property
    def etag(self) -> str:
        """Like the apiserver's, it hashes the content and is the same for every encoding."""
        return f'"{hashlib.sha256(self.body).hexdigest().upper()}"'


class Discovery:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._cache: LRUCache[tuple[Document, str, Client], _Filtered] = LRUCache(CACHED_DOCUMENTS)
        self._flights: FreshFlights[Any] = FreshFlights(CONCURRENT_READS)

    async def reply(self, document: Document, request: Request, asked_at: float) -> Reply:
        """Answer discovery. It raises `StatusError` only once the caller has been let in."""
        accept = discovery.accept_json(",".join(request.headers.get_all("Accept")))
        client = client_of(request.headers, request.target)
        key = document, accept, client
        cached = self._cache.get(key)
        charts = self._cluster.view.gives_chart_entries(client)
        excluded = not charts and self._excluded(document)
        # An excluded version is never fetched, but its group can still authenticate the caller.
        target = group_path(document.group or "") if excluded else request.target
        answer = await self._ask(replace(request, target=target), accept, cached)

        if answer.status == 304 and cached:
            answer = answer._replace(status=200, body=cached.upstream.body)
            answer.headers["Content-Type"] = cached.upstream.headers.get("Content-Type")
        elif answer.status >= 300:
            return Reply(answer.status, _headers(answer), answer.body)
        try:
            if document.is_root and discovery.is_aggregated(answer.headers.get("Content-Type")):
                filtered = self._aggregated(document, answer, cached, client)
                self._cache[key] = filtered
                return _aggregated_response(filtered, answer, request)
            kept = (
                None
                if excluded
                else await self._legacy(document, answer.body, request, asked_at, charts=charts)
            )
        except UnreadableError as error:
            raise self._cluster.upstream.unreadable(request.target, error) from None
        if kept is None:
            name = api_version(document.group or "", document.version or "").rstrip("/")
            raise StatusError(404, f"the policy hides {clip(name)}")
        encoding = _encoding(request, len(answer.body))
        body = _encode(msgspec.json.encode(kept), encoding)
        return Reply(200, _describe(_headers(answer), encoding), body)

    def _excluded(self, document: Document) -> bool:
        group, version = document
        policy = self._cluster.view.policy
        return group is not None and bool(version and policy.excluding(group, version))

    async def _ask(self, request: Request, accept: str, cached: _Filtered | None) -> Answer:
        headers = Headers([f for f in request.headers.fields() if not _NOT_ASKED.fullmatch(f[0])])
        if accept:
            headers["Accept"] = accept
        etag = cached.upstream.headers.get("ETag") if cached else ""
        if etag:
            headers["If-None-Match"] = etag
        method = "GET" if request.method in READS else request.method
        return await self._cluster.upstream.read(
            request.target, headers, as_proxy=request.as_proxy, method=method
        )

    def _aggregated(
        self, document: Document, answer: Answer, cached: _Filtered | None, client: Client
    ) -> _Filtered:
        cluster = self._cluster
        view = self._for_caller(cluster.view, client)
        if cached and cached.view is view and cached.upstream.body == answer.body:
            cluster.metrics.discovery_cache.labels("hit").inc()
            cached.upstream = answer._replace(body=cached.upstream.body)
            return cached
        cluster.metrics.discovery_cache.labels("miss").inc()
        parsed = AggregatedDocument(answer.body, cached.document if cached else None)
        learned = cluster.learn(parsed.catalog, all_groups=document.group is None)
        view = self._for_caller(learned, client)
        body = parsed.filtered(view, charts=view.gives_chart_entries(client))
        return _Filtered(answer, parsed, view, body)

    async def _legacy(
        self, document: Document, body: bytes, request: Request, asked_at: float, *, charts: bool
    ) -> Json | None:
        """Filter a legacy document, or give None if the policy leaves nothing of it."""
        cluster = self._cluster
        (group, version) = document
        reader = CatalogReader(
            cluster.upstream,
            cluster.view,
            identity_of(request.headers),
            request.as_proxy,
            flights=self._flights,
            asked_at=asked_at,
            excluded_too=charts and version is None,
        )
        down = reader.down if charts else None

        def judged(fresh: Catalog) -> PolicyView:
            take = cluster.view_by if reader.guessed else cluster.learn
            return self._for_caller(
                take(fresh, all_groups=group is None), client_of(request.headers)
            )

        if group is None:
            view = judged(
                await reader.read(discovery.read_groups(body, None), cluster.read_since(asked_at))
            )
            return filtered.filter_group_list(discovery.parse(body), view, down)
        if version is None:
            versions = discovery.read_groups(body, group)[group]
            view = judged(await reader.read(await reader.with_twins(group, versions)))
            shape = filtered.filter_group if group else filtered.filter_core_versions
            return shape(discovery.parse(body), view, down)
        known = {(group, version): discovery.read_resources(body)}
        versions = await reader.versions_of(group)
        if version not in versions:
            reader.guessed.add(group)
            versions = [version, *versions]  # its rank is not known, so nothing may outrank it
        # Those that rank below it have no bearing on it, and need not be read.
        below = dict.fromkeys((group, name) for name in versions[versions.index(version) + 1 :])
        view = judged(await reader.read(await reader.with_twins(group, versions), below | known))
        return filtered.filter_resource_list(
            discovery.parse(body), view, group, version, charts=charts
        )

    def _for_caller(self, view: PolicyView, client: Client) -> PolicyView:
        if client is not Client.HELM:
            self._cluster.notices.offered(view)
            return view
        if view.for_helm.mode is not view.mode:
            self._cluster.notices.add(hiding_less.HELM)
        return view.for_helm


def client_of(headers: Headers, discovery_target: str = "") -> Client:
    return Client.of(headers.get("User-Agent"), discovery_target)


def identity_of(headers: Headers) -> Headers:
    """Give the headers for a read that is made in a caller's name."""
    identity = Headers([field for field in headers.fields() if _IDENTITY.fullmatch(field[0])])
    identity["Accept"] = "application/json"
    return identity


def _aggregated_response(filtered: _Filtered, answer: Answer, request: Request) -> Reply:
    headers = _headers(answer)
    headers["ETag"] = filtered.etag
    if request.headers.get("If-None-Match") == filtered.etag:
        headers.pop(b"content-type")
        return Reply(304, headers)
    encoding = _encoding(request, len(filtered.body))
    if encoding not in filtered.encoded:
        filtered.encoded[encoding] = _encode(filtered.body, encoding)
    return Reply(200, _describe(headers, encoding), filtered.encoded[encoding])


def _headers(answer: Answer) -> Headers:
    headers = message.without_hop_by_hop(answer.headers.copy())
    headers.remove(_OF_UPSTREAM_BODY)
    return headers


def _encoding(request: Request, size: int) -> _Encoding:
    """Protobuf and CBOR are answered in JSON: clients pick their parser by Content-Type."""
    headers = request.headers
    zipped = size > GZIP_ABOVE_BYTES and bool(_GZIP.search(headers.get("Accept-Encoding")))
    return _Encoding(discovery.wants_yaml(headers.get("Accept")), zipped)


def _encode(body: bytes, encoding: _Encoding) -> bytes:
    if encoding.is_yaml:
        body = msgspec.yaml.encode(msgspec.json.decode(body))
    return gzip.compress(body, compresslevel=1, mtime=0) if encoding.is_zipped else body


def _describe(headers: Headers, encoding: _Encoding) -> Headers:
    _, separator, parameters = headers.get("Content-Type").partition(";")
    headers["Content-Type"] = (
        f"application/{'yaml' if encoding.is_yaml else 'json'}{separator}{parameters}"
    )
    if encoding.is_zipped:
        headers["Content-Encoding"] = "gzip"
        if "Accept-Encoding" not in headers.get_all("Vary"):
            headers.add("Vary", "Accept-Encoding")
    return headers
