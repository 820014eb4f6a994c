"""The owners of CRDs' objects, where one may name a version that is gone or is to go."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec

from kube_discovery_proxy.core.coverage import Lack, Source
from kube_discovery_proxy.core.errors import UpstreamError
from kube_discovery_proxy.core.plan import owners
from kube_discovery_proxy.core.plan.crds import Crd, StaleOwners
from kube_discovery_proxy.core.plan.usage import Usage, object_name
from kube_discovery_proxy.core.policy.verdicts import Judge
from kube_discovery_proxy.core.text import clip
from kube_discovery_proxy.runtime.workers import for_each
from kube_discovery_proxy.sources import lists
from kube_discovery_proxy.sources.lists import ForbiddenError, GoneError
from kube_discovery_proxy.upstream.client import Upstream

CRDS_AT_ONCE = 8
# Of metadata alone.
PAGE_SIZE = 250
# How many objects of one CRD are named. The rest are counted.
MAX_NAMED = 100


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    managed_fields: list[dict[str, Any]] | None = None


class Owned(msgspec.Struct):
    metadata: _Metadata


async def items(upstream: Upstream, crd: Crd, version: str) -> AsyncIterator[Owned]:
    path = lists.path_of(*crd.api(version))
    async for page in lists.pages(upstream, path, {"limit": PAGE_SIZE}, lists.METADATA_ONLY):
        for item in page.items:
            yield msgspec.json.decode(item, type=Owned)


async def read_owners(upstream: Upstream, usage: Usage, judge: Judge) -> None:
    async def suspects() -> AsyncIterator[Crd]:
        for crd in usage.crds:  # one that was never changed has dropped no version
            if crd.metadata.generation > 1 or len(crd.lasting(judge)) < len(crd.spec.versions):
                yield crd

    async def read(crd: Crd) -> None:
        lasting, stale, objects = crd.lasting(judge), set[str](), 0
        writers: dict[str, list[str]] = {}
        current = [version for version in lasting if not crd.ending(judge, version)]
        if not current:
            return  # to list it would be a deprecated call, and there is nowhere to move it
        try:
            async for item in items(
                upstream, crd, crd.storage if crd.storage in current else current[0]
            ):
                entries = item.metadata.managed_fields or ()
                old = [entry for entry in entries if owners.version_of(entry) not in lasting]
                objects += bool(old)
                stale.update(map(owners.version_of, old))
                if old and len(writers) < MAX_NAMED:
                    name = object_name(item.metadata.namespace, item.metadata.name)
                    writers[name] = sorted({clip(str(entry.get("manager", ""))) for entry in old})
        except (ForbiddenError, GoneError, UpstreamError, msgspec.ValidationError) as error:
            cause = Lack.FORBIDDEN if isinstance(error, ForbiddenError) else Lack.FAILED
            message = f"Could not list {crd.name}, whose managedFields may name an old version."
            usage.coverage.miss(
                Source.CRDS, cause, message, "Grant list on them, or mend what fails."
            )
        if objects:
            broken = not stale.issubset(version.name for version in crd.spec.versions)
            blocks = crd.blocks(judge, stale)
            steps = [usage.invocation.migrate_crd(crd.name)]
            usage.stale_owners.append(
                StaleOwners(crd.name, sorted(stale), objects, broken, steps, blocks, writers)
            )

    await for_each(suspects(), read, CRDS_AT_ONCE)
    usage.stale_owners.sort(key=lambda each: each.crd)
