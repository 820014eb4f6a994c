"""`managedFields`, in which each owner of an object's fields names the version that it wrote."""

from collections.abc import Container
from typing import Any

ManagedEntry = dict[str, Any]
# The annotation in which a client-side apply keeps its manifest.
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def version_of(entry: ManagedEntry) -> str:
    return str(entry.get("apiVersion", "")).rpartition("/")[2]


def moved(
    entries: list[ManagedEntry], lasting: Container[str], api_version: str
) -> list[ManagedEntry]:
    """Move each entry that is in no lasting version to this one.

    The apiserver keeps one entry for each owner and version, and would drop a second. So the two
    are joined.
    """
    joined: dict[tuple[object, ...], ManagedEntry] = {}
    for entry in entries:
        new: ManagedEntry = (
            entry if version_of(entry) in lasting else entry | {"apiVersion": api_version}
        )
        key = tuple(new.get(name) for name in ("manager", "operation", "subresource", "apiVersion"))
        if other := joined.get(key):
            later = max(other, new, key=lambda entry: entry.get("time") or "")
            new = later | {
                "fieldsV1": _union(other.get("fieldsV1") or {}, new.get("fieldsV1") or {})
            }
        joined[key] = new
    return list(joined.values())


def _union(one: ManagedEntry, other: ManagedEntry) -> ManagedEntry:
    """Join two sets of fields. Beside its parts, a field itself is spelled as a dot."""
    union = one | other
    for key in one.keys() & other.keys():
        whole: ManagedEntry = {".": {}} if bool(one[key]) != bool(other[key]) else {}
        union[key] = _union(one[key], other[key]) | whole
    return union
