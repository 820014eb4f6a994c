"""Versions that vendors have removed from their CRDs.

Each row's source is the first minor release whose own CRDs no longer serve the version.
"""

import csv
from importlib.resources import files
from typing import NamedTuple

from kube_discovery_proxy.apis.names import Kind


class VendorRemoval(NamedTuple):
    vendor: str
    group: str
    version: str
    # Separated by commas, or `*`.
    kinds: str
    removed_in: str
    # As group/version, with a kind if that changes too, or `-`.
    replacement: str
    source: str

    @property
    def release(self) -> str:
        return f"{self.vendor} {self.removed_in}"

    def first_serving(self, new: Kind) -> str:
        """Name the first release that serves this row's replacement, if that is known."""
        return ""

    def replacement_for(self, kind: str) -> str:
        if self.replacement.count("/") != 1:
            return self.replacement.strip("-")
        return f"{self.replacement}/{kind}".rstrip("/")


_LINES = files(__package__).joinpath("vendors.tsv").read_text().splitlines()
TABLE = [VendorRemoval(**row) for row in csv.DictReader(_LINES, delimiter="\t")]
GROUPS = frozenset(row.group for row in TABLE)


def find(group: str, version: str, kind: str) -> VendorRemoval | None:
    if group not in GROUPS:
        return None
    rows = (row for row in TABLE if (row.group, row.version) == (group, version))
    return next((row for row in rows if row.kinds == "*" or kind in row.kinds.split(",")), None)
