"""What the two migrations share: their result, their writes and their backups."""

import asyncio
import hashlib
import os
import re
from enum import StrEnum
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from kube_discovery_proxy.coverage import Coverage, Outcome
from kube_discovery_proxy.errors import UpstreamError, UserError
from kube_discovery_proxy.kube.client import (
    MAX_RETRIES,
    READ_SECONDS,
    Upstream,
    own_headers,
    retry_after,
)
from kube_discovery_proxy.runtime.files import write_atomically
from kube_discovery_proxy.traffic.failing_list import error_in
from kube_discovery_proxy.traffic.request import classify

DRY_RUN = "?dryRun=All"


class ItemState(StrEnum):
    REFUSED = "refused"
    WOULD_MIGRATE = "would_migrate"
    MIGRATED = "migrated"
    UP_TO_DATE = "up_to_date"


class Item(msgspec.Struct):
    """One CRD, or one release."""

    name: str
    state: ItemState = ItemState.UP_TO_DATE
    # Whether it stands against the target, as `plan` sees it.
    blocks: bool = False
    # The objects or the revisions that are rewritten.
    rewritten: int = 0
    summary: str = ""
    # Why it is refused, each with what to do.
    problems: list[str] = []
    warnings: list[str] = []
    backup: str = ""
    restore: str = ""
    # The objects that are annotated, so that Helm keeps them, and the command that undoes that.
    kept: list[str] = []
    unkeep: list[str] = []

    def refuse(self, *problems: object) -> None:
        self.state = ItemState.REFUSED
        self.problems += map(str, problems)


class Migration(msgspec.Struct):
    outcome: Outcome
    written: bool
    items: list[Item]
    coverage: Coverage
    # The apiserver's URL, and the context that led to it.
    cluster: str = ""

    @property
    def deprecated(self) -> bool:
        return any(
            item.state in (ItemState.REFUSED, ItemState.WOULD_MIGRATE) for item in self.items
        )


class CallError(Exception):
    """The apiserver did not do it. The text has the cause and the remedy."""

    def __init__(self, message: str, status: int = 0, said: str = "") -> None:
        super().__init__(message)
        self.status = status
        # The apiserver's own words, which can quote the object.
        self.said = said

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


def check_folder(folder: Path) -> None:
    """Raise in a trial what `save` would raise."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UserError(f"cannot save a backup in {folder}: it is not writable; check --backup-dir")


def save(folder: Path, name: str, item: dict[str, Any], resource_version: str = "") -> None:
    """Save an object for `kubectl replace`, which then replaces only this version, or else any."""
    metadata = {
        k: v for k, v in item["metadata"].items() if k not in ("resourceVersion", "managedFields")
    }
    metadata |= {"resourceVersion": resource_version} if resource_version else {}
    try:
        for each in (*reversed(folder.parents), folder):
            each.mkdir(0o700, exist_ok=True)
        write_atomically(
            folder / f"{part(name)}.json", msgspec.json.encode(item | {"metadata": metadata})
        )
    except OSError as error:
        raise UserError(
            f"cannot save a backup in {folder}: {error.strerror}; check --backup-dir"
        ) from None


def part(name: str) -> str:
    """A name from the cluster, as one part of a path. A long one keeps its end."""
    quoted = quote(name, safe="").lstrip(".")
    return (
        quoted
        if len(quoted) <= 200
        else f"{hashlib.sha256(name.encode()).hexdigest()[:16]}{quoted[-180:]}"
    )
