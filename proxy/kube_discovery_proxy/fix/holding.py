"""Holding back the objects that something would go on selecting by their old name."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.convert.converting import Change
from kube_discovery_proxy.inventory.texts import Occurrence
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.manifests.mentions import Role
from kube_discovery_proxy.manifests.pointers import Selector

# For each kind: what selects its objects, with the reason for which those are then refused.
Holds = Mapping[Kind, Sequence[tuple[Selector, str]]]


class Written(NamedTuple):
    """An object as its file has it."""

    file: Path
    kind: Kind
    name: str


def held(kind: Kind, name: str, why: str) -> Holds:
    return {kind: [(Selector(*kind, name, Cursor(None)), why)]}


def hold(kind: Kind, name: str, where: str) -> Holds:
    return held(kind, name, f"{where} would still select it by its old name; move both by hand")


def of_mentions(found: Iterable[Occurrence]) -> Holds:
    return merged(
        *(
            hold(occurrence.kind, occurrence.mention.name, f"{occurrence.source}:{occurrence.line}")
            for occurrence in found
            if occurrence.mention and occurrence.mention.role is Role.SELECTS
        )
    )


def merged(*several: Holds) -> Holds:
    holds: dict[Kind, list[tuple[Selector, str]]] = {}
    for kind, own in (item for holds_of_one in several for item in holds_of_one.items()):
        holds.setdefault(kind, []).extend(own)
    return holds


def catches(holds: Holds, change: Change) -> bool:
    """Whether a change converts an object that is to be held back."""
    name = change.title.rpartition("/")[2]
    is_converted = change.new and not change.is_reference
    return bool(is_converted) and any(
        selector.may_name(name) for selector, _ in holds.get(change.old, ())
    )
