"""When each built-in API is deprecated and removed. docs/architecture.md names the sources."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from kube_discovery_proxy.apis.names import Api, Kind
from kube_discovery_proxy.apis.release import Release, reached


@dataclass(frozen=True, slots=True)
class Lifecycle:
    kind: str = ""
    deprecated_in: Release | None = None
    removed_in: Release | None = None
    replacement: Kind | None = None
    # An old name for the very objects that the replacement's group serves.
    twin: bool = False


def parse_kind(text: str) -> Kind:
    """Read `group/version/Kind`, or `version/Kind` of the core group."""
    return Kind(*["", *text.split("/")][-3:])


def _rows(name: str) -> Iterator[dict[str, str]]:
    return csv.DictReader(
        files(__package__).joinpath(name).read_text().splitlines(), delimiter="\t"
    )


def _read_table() -> Iterator[tuple[Api, Lifecycle]]:
    for cells in _rows("lifecycle.tsv"):
        row = {column: "" if cell in ("-", "core") else cell for column, cell in cells.items()}
        yield (
            Api(row["group"], row["version"], row["resource"]),
            Lifecycle(
                row["kind"],
                Release.parse(row["deprecated_in"]) if row["deprecated_in"] else None,
                Release.parse(row["removed_in"]) if row["removed_in"] else None,
                parse_kind(row["replacement"]) if row["replacement"] else None,
                bool(row["twin"]),
            ),
        )


TABLE = dict(_read_table())
BY_KIND = {Kind(api.group, api.version, row.kind): api for api, row in TABLE.items()}
GROUPS = frozenset(api.group for api in TABLE)
# The group under which each twin's objects have their new name.
TWINS = {api: row.replacement.group for api, row in TABLE.items() if row.twin and row.replacement}
# Each kind in a stable version, with the release that first served it.
STABLE = {
    parse_kind(f"{row['api_version']}/{kind}"): Release.parse(row["since"])
    for row in _rows("stable.tsv")
    for kind in row["kinds"].split(",")
}
# An API that is newer than the table cannot be removed before this release has passed.
LAST_REMOVAL = max(row.removed_in for row in TABLE.values() if row.removed_in)
# The newest release of which the table knows what it serves.
NEWEST = max(STABLE.values())
# This release removed the last beta API that was on by default.
_LAST_DEFAULT_BETA = Release(1, 32)


def is_custom(group: str) -> bool:
    """Whether a group may be a CRD's: its name has a dot, and it is not one of Kubernetes' own."""
    return "." in group and group not in GROUPS


def removed_in(api: Api, announced: Release | None = None) -> Release | None:
    """Give an API's removal. The table beats what a server `announced`, since dates can move."""
    return TABLE[api].removed_in if api in TABLE else announced


def is_removed(api: Api, release: Release | None, announced: Release | None = None) -> bool:
    """Whether Kubernetes has removed an API by `release`."""
    return reached(removed_in(api, announced), release)


def removed_by(kind: Kind, release: Release | None) -> bool:
    return kind in BY_KIND and is_removed(BY_KIND[kind], release)


@cache
def served_by(release: Release) -> frozenset[Kind]:
    """Give the kinds that a release serves by default. A beta counts from its group's start."""
    betas = (
        kind
        for kind in BY_KIND
        if "beta" in kind.version
        and removed_by(kind, _LAST_DEFAULT_BETA)
        and not removed_by(kind, release)
    )
    return frozenset({*betas, *(kind for kind, since in STABLE.items() if since <= release)})


def best(replacement: Kind | None, release: Release | None) -> Kind | None:
    """Give the most stable version of a replacement that `release` serves."""
    found = follow(replacement, release)
    if found is None or found in STABLE:
        return found
    same = (kind for kind in STABLE if (kind.group, kind.kind) == (found.group, found.kind))
    return max((kind for kind in same if reached(STABLE[kind], release)), default=found)


def follow(replacement: Kind | None, release: Release | None) -> Kind | None:
    """Follow a chain of replacements to one that `release` still serves, if there is one."""
    while replacement and removed_by(replacement, release):
        replacement = TABLE[BY_KIND[replacement]].replacement
    return replacement
