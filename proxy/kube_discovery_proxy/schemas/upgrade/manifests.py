"""What an upgrade does to an object of which only the manifest is known."""

from collections.abc import Iterator
from typing import Any

from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.schemas.flaw import ERROR, LOST, RESOURCE, UNSURE, Flaw
from kube_discovery_proxy.schemas.upgrade.passage import Effect, Weight, schemas_of
from kube_discovery_proxy.schemas.validation import Judged


class ManifestPassage:
    """The way of the manifests in one version. The CRD that they have now may not be known."""

    def __init__(self, now: Definition | None, coming: Definition, written: str) -> None:
        self._now = now
        self._coming = coming
        self._written = written
        self._old = schemas_of(now, for_files=True) if now else {}
        self._new = schemas_of(coming, for_files=True)
        self._version = written if written in coming.crd.served else coming.newest_first[0]

    def of(self, item: dict[str, Any]) -> Iterator[Effect]:
        before = self._old[self._written].judge(item) if self._old else None
        after = self._new[self._version].judge(item)
        flaws = new_flaws(before, after)
        for flaw in flaws:
            yield Effect(
                self._version, flaw, Weight.DOUBT if flaw.keyword == UNSURE else Weight.HARM
            )
        if not (before or flaws):
            yield from (Effect(self._version, flaw, Weight.OLD) for flaw in after.flaws)
        storage = self._coming.crd.storage
        if storage != self._version and storage in self._new and not self._coming.crd.has_webhook:
            known = {flaw.key for flaw in (*after.flaws, *self._lost_already(item))}
            for flaw in self._new[storage].judge(item).flaws:
                if flaw.keyword == LOST and flaw.key not in known:
                    yield Effect(storage, flaw, Weight.HARM)

    def _lost_already(self, item: dict[str, Any]) -> list[Flaw]:
        if not self._now or self._now.crd.has_webhook or self._now.crd.storage not in self._old:
            return []
        return self._old[self._now.crd.storage].judge(item).flaws


def new_flaws(old: Judged | None, new: Judged) -> list[Flaw]:
    """Give the flaws that a new schema brings. With no old one, a missing field proves nothing."""
    if old:
        return new.beyond(old)
    return [flaw for flaw in new.flaws if flaw.keyword not in ("required", RESOURCE, ERROR)]
