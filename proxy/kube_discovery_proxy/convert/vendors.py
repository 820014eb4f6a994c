"""Vendors' versions whose schemas have been compared with those of their replacements.

Each row's source is a CRD that serves both. `lacks` has the fields that the new version does not
have, or has with another type, default or rule. A vendor that is not here is not converted.
"""

import csv
from collections.abc import Iterator
from importlib.resources import files

from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.manifests.edits import Cursor, Edit

_LINES = files(__package__).joinpath("vendors.tsv").read_text().splitlines()
_ROWS = {parse_kind(row["kind"]): row for row in csv.DictReader(_LINES, delimiter="\t")}


def replacement(old: Kind) -> Kind | None:
    return old._replace(version=_ROWS[old]["version"]) if old in _ROWS else None


def lacking(old: Kind) -> tuple[str, ...]:
    return tuple(field for field in _ROWS[old]["lacks"].split(",") if field != "-")


def convert(item: Cursor, old: Kind) -> list[Edit]:
    for field in lacking(old):
        for place in _places(item, field.split(".")):
            raise place.refuse("is not the same in the new version; see the vendor's upgrade notes")
    return []


def _places(place: Cursor, keys: list[str]) -> Iterator[Cursor]:
    if isinstance(place.value, list) and keys:
        for item in place:
            yield from _places(item, keys)
    elif place and keys:
        yield from _places(place[keys[0]], keys[1:])
    elif place:
        yield place
