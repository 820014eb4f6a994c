"""The proxy's own reads of a kind whose conversion fails: why, and whether it still does."""

import asyncio
from contextlib import closing, suppress
from dataclasses import dataclass
from urllib.parse import quote, urlencode

import msgspec

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube import discovery, lists
from kube_discovery_proxy.kube.client import Answer, Upstream, own_headers
from kube_discovery_proxy.kube.discovery import UnreadableError
from kube_discovery_proxy.kube.metadata import Metadata
from kube_discovery_proxy.kube.status import error_in
from kube_discovery_proxy.traffic import failing_list
from kube_discovery_proxy.wire.headers import Headers

# A webhook that hangs takes 30 s to fail a read. One that works converts a page well within this.
READ_SECONDS = 5
PAGE_SIZE = 50
_CRDS = lists.path_of("apiextensions.k8s.io", "v1", "customresourcedefinitions")


class _Item(msgspec.Struct):
    metadata: Metadata


class _Page(msgspec.Struct):
    metadata: dict[str, str | int] = {}
    items: list[_Item] | None = None


@dataclass
class Recovery:
    """The probe of a failing list, with the caller's credentials and our `User-Agent`."""

    upstream: Upstream
    api: Api
    namespace: str
    identity: Headers
    as_proxy: bool
    # The path of an object that cannot be converted. While that is so, one get is enough to tell.
    _culprit: str = ""

    async def is_done(self, stand_in: str) -> bool:
        """Whether all pages of a list, and the watch after it, work in the version asked for."""
        if self._culprit and await self._read(self._culprit) is None:
            return False
        self._culprit = ""
        token = ""
        while True:
            answer = await self._read(self._page(self.api.version, token))
            if answer is None:
                await self._find_culprit(self._page(stand_in, token))
                return False
            if answer.status != 200:  # any other refusal is Argo CD's to see
                return answer.status != 410
            metadata = _parsed(answer).metadata
            token = str(metadata.get("continue", ""))
            if not token:
                return await self._is_watchable(str(metadata.get("resourceVersion", "")))

    async def explain_timeout(self) -> str:
        """Find the conversion error behind a list that ran out of time, if there can be one."""
        answer = await self._read(f"{_CRDS}/{quote(f'{self.api.resource}.{self.api.group}')}")
        if answer and answer.status == 200:
            crd = discovery.parse(answer.body)
            stored = crd.get("status", {}).get("storedVersions") or ()
            others = [version for version in stored if version != self.api.version]
            if others and crd["spec"].get("conversion", {}).get("strategy") == "Webhook":
                return failing_list.timed_out(self.api._replace(version=others[0]))
        elif answer and answer.status == 403:
            # A caller who may not read the CRD has to wait for the error of a single object.
            with suppress(UpstreamError):
                one = f"{lists.path_of(*self.api, self.namespace)}?limit=1"
                answer = await self.upstream.read(one, self._headers(), as_proxy=self.as_proxy)
                return error_in(answer.body) if answer.status == 500 else ""
        return ""

    async def _find_culprit(self, page_in_stand_in: str) -> None:
        answer = await self._read(page_in_stand_in)
        for item in (answer and _parsed(answer).items) or ():
            name = quote(item.metadata.name, safe="")
            path = f"{lists.path_of(*self.api, item.metadata.namespace)}/{name}"
            if await self._read(path) is None:
                self._culprit = path
                return

    async def _is_watchable(self, resource_version: str) -> bool:
        options = urlencode({"watch": 1, "resourceVersion": resource_version})
        target = f"{lists.path_of(*self.api, self.namespace)}?{options}"
        with suppress(TimeoutError, UpstreamError):
            async with asyncio.timeout(READ_SECONDS):
                opening = self.upstream.open("GET", target, self._headers(), as_proxy=self.as_proxy)
                with closing(await opening) as response:
                    return response.status < 429
        return False

    async def _read(self, target: str) -> Answer | None:
        """Read a path, or give None if the apiserver fails or takes too long."""
        with suppress(TimeoutError, UpstreamError):
            async with asyncio.timeout(READ_SECONDS):
                answer = await self.upstream.read(target, self._headers(), as_proxy=self.as_proxy)
                return answer if answer.status < 429 else None
        return None

    def _page(self, version: str, token: str) -> str:
        """Check that every page can be listed. A token to continue with works in any version."""
        path = lists.path_of(*self.api._replace(version=version), self.namespace)
        return f"{path}?{urlencode({'limit': PAGE_SIZE} | ({'continue': token} if token else {}))}"

    def _headers(self) -> Headers:
        headers = self.identity.copy()
        headers.update(own_headers())
        return headers


def _parsed(answer: Answer) -> _Page:
    with suppress(UnreadableError):
        page: _Page = discovery.parse(answer.body, _Page)
        return page
    return _Page()
