"""Following a CRD's live objects through an upgrade."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.release import Release, reached
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.metadata import object_name
from kube_discovery_proxy.kube.objects import Json
from kube_discovery_proxy.schemas.upgrade import harm
from kube_discovery_proxy.schemas.upgrade.passage import Effect, Passage

# From this release, an update may keep a value that the schema has come to refuse.
_RATCHETS = Release(1, 30)


class LiveObject(NamedTuple):
    title: str
    # By the version in which it was read.
    views: dict[str, Json]
    effects: list[Effect]


async def followed(
    upstream: Upstream, server: Release | None, now: Definition, coming: Definition
) -> AsyncIterator[LiveObject]:
    """Say what becomes of each object. None is read if the two CRDs show that nothing does."""
    passage = Passage(now, coming, ratchets=reached(_RATCHETS, server))
    if passage.changes_nothing:
        return
    async for title, views in _side_by_side(upstream, now.crd, passage.versions_to_read):
        yield LiveObject(title, views, harm.effects(passage, views))


async def _side_by_side(
    upstream: Upstream, crd: Crd, versions: list[str]
) -> AsyncIterator[tuple[str, dict[str, Json]]]:
    """List the objects in several versions at once. The lists have one order, so few must wait."""
    lists = {version: custom_objects.whole_items(upstream, crd, version) for version in versions}
    waiting: dict[str, dict[str, Json]] = {}
    while lists:
        for version, items in list(lists.items()):
            item = await anext(items, None)
            if item is None:
                del lists[version]
                continue
            title = object_name(item["metadata"].get("namespace", ""), item["metadata"]["name"])
            views = waiting.setdefault(title, {})
            views[version] = item
            if len(views) == len(versions):
                del waiting[title]
                yield title, {version: views[version] for version in versions}
    # These were made or deleted meanwhile.
    for title, views in waiting.items():
        yield title, views
