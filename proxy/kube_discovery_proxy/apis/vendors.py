"""The table of versions that vendors have removed from their CRDs.

tools/vendor_table.py makes its rows from the vendors' own CRDs.
"""

import csv
import re
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import NamedTuple

from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.apis.names import Kind


class VendorRemoval(NamedTuple):
    """A row of the table. A cell that is not known is empty."""

    vendor: str
    # As group/version/Kind, where the kind may be `*`.
    api: str
    resource: str
    # The first minor release that no longer serves it.
    removed_in: str
    # As group/version, with a kind if that changes too.
    replacement: str
    # The first release that serves the replacement beside it, and the last one that was looked at.
    since: str
    checked_to: str
    source: str
    # How the two schemas differ, as JSON, if a change of apiVersion alone can convert an object.
    differences: str

    @property
    def release(self) -> str:
        return f"{self.vendor} {self.removed_in}"

    @property
    def key(self) -> str:
        """The vendor, as `--upgrade` spells it."""
        return key_of(self.vendor)

    def replacement_for(self, kind: str) -> Kind | None:
        kind = parse_kind(self.api).kind.strip("*") or kind
        whole = (
            f"{self.replacement}/{kind}" if self.replacement.count("/") == 1 else self.replacement
        )
        return parse_kind(whole) if whole else None


def key_of(vendor: str) -> str:
    return re.sub(r"[\s_]+", "-", vendor.strip().lower())


def release_number(text: str) -> tuple[int, ...]:
    """Read a vendor's minor release, such as 2.8 or v0.17.1. It is empty if the text is none."""
    match = re.fullmatch(r"v?(\d{1,4})\.(\d{1,4})(\.[\w.+-]+)?", text.strip())
    return (int(match[1]), int(match[2])) if match else ()


def read_table(text: str) -> list[VendorRemoval]:
    _, *rows = csv.reader(text.splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    return [VendorRemoval(*("" if cell == "-" else cell for cell in row)) for row in rows]


TABLE = read_table(files(__package__).joinpath("vendors.tsv").read_text())
GROUPS = frozenset(parse_kind(row.api).group for row in TABLE)
_ROWS: dict[tuple[str, ...], list[VendorRemoval]] = {}
for _row in TABLE:
    _kind = parse_kind(_row.api)
    for _name in filter(None, (_kind.kind, _row.resource)):
        _ROWS.setdefault((*_kind.group_version, _name), []).append(_row)


def rows(group: str, version: str, name: str) -> list[VendorRemoval]:
    """Find the rows of a kind or a resource. Each channel of a vendor's may have one."""
    return _ROWS.get((group, version, name)) or _ROWS.get((group, version, "*"), [])


def find(group: str, version: str, name: str) -> VendorRemoval | None:
    return next(iter(rows(group, version, name)), None)


def hops(
    old: Kind, is_left: Callable[[VendorRemoval], bool] = lambda row: True
) -> Iterator[tuple[VendorRemoval, Kind]]:
    """Follow a kind from each version that is left to its replacement."""
    seen = {old}
    while row := next(filter(is_left, rows(*old)), None):
        new = row.replacement_for(old.kind)
        if not new or new in seen:
            return
        yield row, new
        old = new
        seen.add(old)


def first_serving(old: Kind, new: Kind) -> str:
    """Name the first release that serves a replacement, if the table knows it."""
    found = (row for row, kind in hops(old) if kind == new and row.since)
    return next((f"{row.vendor} {row.since}" for row in found), "")
