"""Owners that have not applied an object since a conversion webhook began to rename its fields.

An apply removes what its owner's last one had and it lacks. That last one has the old names, so
until the owner applies in the new version, Git cannot remove a renamed field. A migration would
make that last.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import NamedTuple

from kube_discovery_proxy import NAME
from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.inventory.custom_objects import Owned
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.kube.objects import Json
from kube_discovery_proxy.manifests.edits import Cursor, Path
from kube_discovery_proxy.schemas import authors
from kube_discovery_proxy.schemas.authors import ABSENT
from kube_discovery_proxy.text import clip, some

# `fix` sets it to the new version. Argo CD sees no other difference, and so would not apply.
APPLIED_AS = f"{NAME}/applied-as"


class Unapplied(NamedTuple):
    title: str
    manager: str
    version: str
    fields: str


def advice(version: str) -> str:
    return (
        f"Have each owner apply it once in {version}. Argo CD sees no difference between the two "
        f"forms, so in Git also give the manifest the annotation `{APPLIED_AS}: {version}`, as "
        "`fix` does, and let that sync."
    )


async def unapplied(
    upstream: Upstream, crd: Crd, new: str, must_leave: Callable[[str], bool]
) -> AsyncIterator[Unapplied]:
    """Find them. For a version that the CRD no longer has, only a migration lets anyone apply."""
    if not crd.has_webhook or new not in crd.served:
        return
    async for item in custom_objects.whole_items(upstream, crd, new):
        for manager, version, paths in _applied(item):
            if paths and version != new and version in crd.listed and must_leave(version):
                fields = some([clip(str(Cursor(None, path))) for path in paths], 3)
                yield Unapplied(Owned.of(item).title, clip(manager), version, fields)


def _applied(item: Json) -> Iterator[tuple[str, str, list[Path]]]:
    """Give each owner that applies, its version, and its fields that this form of it lacks."""
    writers = authors.writers(item)
    for writer in writers:
        if writer.applies and not writer.subresource:
            yield writer.manager, writer.version, list(writer.missing_in(item))
    if manifest := authors.last_applied(item):
        version = str(manifest.get("apiVersion")).rpartition("/")[2]
        sent = (path for path, value in authors.leaves(manifest) if value is not None)
        paths = [path for path in sent if path[0] != "status" and authors.at(item, path) is ABSENT]
        copying = (writer.manager for writer in writers if writer.keeps_a_copy)
        # After a move to server-side apply, the annotation is only left over.
        if not any(w.applies and w.version != version for w in writers if w.has_spec):
            yield next(copying, "a client-side apply"), version, paths
