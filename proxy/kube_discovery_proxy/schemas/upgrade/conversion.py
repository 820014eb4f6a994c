"""What a conversion webhook that comes, stays or goes does to an object."""

import json
from collections.abc import Iterator
from typing import Any

from kube_discovery_proxy.kube.managed_fields import LAST_APPLIED
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.schemas import authors, losses
from kube_discovery_proxy.schemas.authors import ABSENT, Source
from kube_discovery_proxy.schemas.flaw import LOST, Flaw
from kube_discovery_proxy.schemas.upgrade.journey import Journey, Json
from kube_discovery_proxy.schemas.upgrade.passage import Effect


def with_the_next_webhook(journey: Journey) -> Iterator[Effect]:
    involved = _involved(journey)
    is_seen = journey.views.keys() >= involved
    if is_seen and len(involved) == 1:
        return
    if journey.passage.moves_webhook or not is_seen:
        yield journey.doubt("is converted by a webhook that cannot be tried before it is installed")
        return
    for version in journey.passage.stored:
        if version != journey.storage and version in journey.views:
            yield from _dropped(journey, journey.views[version], journey.views[journey.storage])


def _dropped(journey: Journey, old: Json, new: Json) -> Iterator[Effect]:
    """Find the values that the storage version does not show.

    Only a write would prove that the webhook can bring each back. It may rename a field, or keep it
    in an annotation, so a value counts as kept if it shows in any such place.
    """
    moved = [value for path, value in authors.leaves(new) if authors.at(old, path) != value]
    annotations = (new["metadata"].get("annotations") or {}) | {LAST_APPLIED: ""}
    kept = _spelled([moved, list(annotations.values())])
    for path, value in authors.leaves(old):
        is_missing = authors.at(new, path) is ABSENT and _spelled(value).strip('"') not in kept
        if is_missing and journey.authors_of(old).source(path) is not Source.DEFAULT:
            yield journey.doubt(f"does not show in {journey.storage}, so it may be dropped", path)


def without_the_webhook(journey: Journey) -> Iterator[Effect]:
    """Find what a version shows now, and no longer does once only the apiVersion changes."""
    involved = _involved(journey)
    shown = {version: view for version, view in journey.views.items() if version in involved}
    for version, view in shown.items():
        for other in shown.values():
            for field in losses.lost(_body(view), _body(other)):
                flaw = Flaw(field.path, LOST, "needs the conversion webhook, which goes")
                yield from journey.loss(version, flaw, view)


def _involved(journey: Journey) -> set[str]:
    written = filter(None, map(journey.passage.successor, journey.written))
    return {*journey.stored, journey.storage, *written}


def _body(item: Json) -> Cursor:
    return Cursor(item | {"apiVersion": None, "metadata": None})


def _spelled(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).lower()
