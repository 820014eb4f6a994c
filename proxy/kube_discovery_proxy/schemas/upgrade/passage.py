"""The way from one CRD to the next, and the effects that it can have on an object."""

from collections.abc import Container
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.schemas import differences
from kube_discovery_proxy.schemas.flaw import Flaw
from kube_discovery_proxy.schemas.validation import Schema


class Weight(IntEnum):
    # The flaw was there before.
    OLD = 1
    # No writer's sync meets it, and the apiserver lets it pass for as long as the value stays.
    PASSES = 2
    # Whether it harms cannot be told.
    DOUBT = 3
    HARM = 4


class Effect(NamedTuple):
    # The version of the next CRD in which it shows.
    version: str
    flaw: Flaw
    weight: Weight


class Passage:
    """The way from one CRD to the next, for any number of objects.

    From 1.30, the apiserver `ratchets`: it lets most flaws pass in a value that a write leaves as
    it is.
    """

    def __init__(self, now: Definition, coming: Definition, *, ratchets: bool = True) -> None:
        self.now = now
        self.coming = coming
        self.ratchets = ratchets
        roots = [*now.schemas.values(), *coming.schemas.values()]
        settled = set(differences.shared(roots)) if _is_plain(now, coming) else set()
        self.old = schemas_of(now, settled=settled)
        self.new = schemas_of(coming, settled=settled)
        # The versions in which an object may be stored now.
        self.stored = [v for v in (now.crd.storage, *now.crd.stored_before) if v in self.old]

    @property
    def changes_nothing(self) -> bool:
        """Whether no object need be looked at, since the next CRD can only allow more."""
        now = self.now
        coming = self.coming
        first = now.schemas[now.crd.storage]
        are_alike = all(root == first for root in now.schemas.values())
        if coming.is_like(now):
            return are_alike or not now.crd.stored_before
        subresources = [*now.settings.subresources.values(), *coming.settings.subresources.values()]
        return (
            are_alike
            and _is_plain(now, coming)
            and not self.unknown
            and all(own == subresources[0] for own in subresources)
            and all(differences.only_adds(first, root) for root in coming.schemas.values())
        )

    @property
    def versions_to_read(self) -> list[str]:
        """The versions in which an object must be read.

        Only the apiserver can convert with a webhook. Without one, a read in the storage version
        hides the fields that only an earlier one has.
        """
        served = self.now.crd.served
        stored = [version for version in self.stored if version in served]
        if self.now.crd.has_webhook:
            return [version for version in served if version in self.new] or stored or served
        return stored or served

    def successor(self, version: str) -> str:
        """Give the version that a writer of this one will use."""
        if version in self.coming.crd.served:
            return version
        newest = self.coming.newest_first
        return next((v for v in newest if v in self.now.crd.served), newest[0] if newest else "")

    @cached_property
    def moves_webhook(self) -> bool:
        """Whether another webhook is called. In a chart, its name depends on the release's."""
        is_elsewhere = self.now.settings.webhook != self.coming.settings.webhook
        return not self.now.crd.has_webhook or (is_elsewhere and not self.coming.chart)

    @cached_property
    def unknown(self) -> list[str]:
        """The places outside of the schemas where the CRDs differ in what is not understood."""
        before = self.now.settings.unknown
        after = self.coming.settings.unknown
        return [place for place in before | after if before.get(place) != after.get(place)]


def _is_plain(now: Definition, coming: Definition) -> bool:
    """Tell whether each value stays in its place, and is pruned by the schemas alone."""
    has_webhook = now.crd.has_webhook or coming.crd.has_webhook
    return not has_webhook and now.settings.prunes == coming.settings.prunes


def schemas_of(
    definition: Definition, *, settled: Container[int] = (), for_files: bool = False
) -> dict[str, Schema]:
    keeps = not definition.settings.prunes
    return {
        version: Schema(root, settled=settled, keeps_unknown=keeps, for_files=for_files)
        for version, root in definition.schemas.items()
    }
