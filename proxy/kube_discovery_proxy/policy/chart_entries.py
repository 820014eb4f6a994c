"""Chart entries, which offer a resource to Argo CD's charts and to nothing else.

One is a resource's entry in discovery with a slash after its name. client-go takes any name with
a slash for a subresource, so no sweep lists it and no manifest maps to it. Argo CD gives Helm the
kind of every entry that has `list` and `watch`. When it looks an object up by that kind, client-go
cleans the slash from the path, so it reads the real object and does not take it for gone.
"""

from collections.abc import Container, Iterator
from typing import Any

ResourceEntry = dict[str, Any]


def legacy(entry: ResourceEntry) -> ResourceEntry:
    return {"name": f"{entry['name']}/", "singularName": ""} | _only(
        entry, "namespaced", "group", "version", "kind", "verbs"
    )


def aggregated(entry: ResourceEntry, subresource: ResourceEntry | None = None) -> ResourceEntry:
    """Make a chart entry. It is no item of `subresources`, which client-go 0.26 maps to."""
    name = f"{entry['resource']}/{subresource['subresource'] if subresource else ''}"
    own = _only(subresource or entry, "responseKind", "verbs")
    return {"resource": name, "singularResource": ""} | _only(entry, "scope") | own


def subresources(entry: ResourceEntry, but: Container[ResourceEntry]) -> Iterator[ResourceEntry]:
    """Make entries for subresources such as `scale`. `status` could pass for the object."""
    for child in entry.get("subresources") or ():
        if _kind(child) not in ("", _kind(entry)) and child not in but:
            yield aggregated(entry, child)


def _kind(entry: ResourceEntry) -> str:
    return str((entry.get("responseKind") or {}).get("kind", ""))


def _only(entry: ResourceEntry, *keys: str) -> ResourceEntry:
    """Keep only these keys, since no short name or category may lead a client here."""
    return {key: entry[key] for key in keys if key in entry}
