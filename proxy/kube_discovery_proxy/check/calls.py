"""Single calls to the apiserver, whose errors say what to do."""

import asyncio
import re
from typing import Any

import msgspec

from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube.client import (
    MAX_RETRIES,
    READ_SECONDS,
    Upstream,
    own_headers,
    retry_after,
)
from kube_discovery_proxy.traffic.failing_list import error_in
from kube_discovery_proxy.traffic.request import classify

DRY_RUN = "?dryRun=All"


class CallError(Exception):
    """The apiserver did not do it. The text has the cause and the remedy."""

    def __init__(self, message: str, status: int = 0, said: str = "") -> None:
        super().__init__(message)
        self.status = status
        # The apiserver's own words, which can quote the object.
        self.said = said

    @property
    def sentence(self) -> str:
        return f"{str(self)[0].upper()}{str(self)[1:]}."

    @property
    def names_object(self) -> bool:
        """Whether a 404 is about the object, and not about a version that is no longer served."""
        return self.said.endswith('" not found')


async def call(upstream: Upstream, method: str, target: str, body: object = None) -> Any:
    """A write is sent again only after a 429, with which the apiserver says that it did nothing."""
    headers, content = own_headers(), b"" if body is None else msgspec.json.encode(body)
    if content:
        headers["Content-Type"] = f"application/{'merge-patch+' * (method == 'PATCH')}json"
        headers["Content-Length"] = str(len(content))
    for _ in range(MAX_RETRIES):
        try:
            async with asyncio.timeout(READ_SECONDS):
                answer = await upstream.read(
                    target, headers, as_proxy=True, method=method, content=content
                )
        except (UpstreamError, TimeoutError) as error:
            raise CallError(
                f"{str(error) or 'the apiserver did not answer'}; run this again"
            ) from None
        if answer.status != 429:
            break
        await asyncio.sleep(retry_after(answer) or 1)
    if answer.status < 300:
        return msgspec.json.decode(answer.body)
    said, info = error_in(answer.body), classify(method, target)
    if webhook := re.search(r'webhook "[^"]*"|ValidatingAdmissionPolicy \S+', said):
        raise CallError(f"the {webhook[0]} stops it; let it pass, and run this again", 0, said)
    if answer.status == 403 and info.api:
        raise forbidden(
            info.verb, info.api.group, "/".join(filter(None, (info.api.resource, info.subresource)))
        )
    if answer.status in (400, 413, 422):
        raise CallError("the apiserver refuses it as invalid; mend it first", answer.status, said)
    raise CallError(f"the apiserver answered {answer.status}; run this again", answer.status, said)


def forbidden(verb: str, group: str, resource: str) -> CallError:
    where = f" in the API group {group}" if group else ""
    return CallError(f"not allowed; grant {verb} on {resource}{where}", 403)
