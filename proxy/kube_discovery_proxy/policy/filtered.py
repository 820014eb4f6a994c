"""What is left of a discovery document under a policy.

Documents stay plain JSON values, so that fields unknown to this module survive.
"""

from collections.abc import Collection, Container, Mapping

from kube_discovery_proxy.kube.discovery import SWEEP_VERBS, Json
from kube_discovery_proxy.policy import chart_entries
from kube_discovery_proxy.policy.verdicts import SHOWN, PolicyView, State, Verdict

# None for a caller who gets no chart entries. Otherwise the (group, version) pairs that are down,
# and so have none to give.
Charts = Container[tuple[str, str]] | None


def filter_core_versions(document: Json, view: PolicyView, charts: Charts = None) -> Json:
    return document | {"versions": _offered(document["versions"] or (), view, "", charts)}


def filter_group_list(document: Json, view: PolicyView, charts: Charts = None) -> Json:
    groups = (filter_group(group, view, charts) for group in document["groups"] or ())
    return document | {"groups": [group for group in groups if group is not None]}


def filter_group(document: Json, view: PolicyView, charts: Charts = None) -> Json | None:
    """Filter a group's versions, or give None if the policy empties it."""
    if not document["versions"]:
        return document
    group = document["name"]
    versions = {v.get("version", ""): v for v in document["versions"]}
    kept = [versions[name] for name in _offered(versions, view, group, charts)]
    if not kept:
        return None
    filtered = document | {"versions": kept}
    if (document.get("preferredVersion") or {}).get("version") not in _listed(view, group):
        filtered["preferredVersion"] = kept[0]
    return filtered


def filter_resource_list(
    document: Json, view: PolicyView, group: str, version: str, *, charts: bool = False
) -> Json | None:
    """Filter a version's resources, or give None if nothing remains."""
    listed, verdicts = view.group(group)[version]
    if not (listed or charts):
        # Argo CD asks for a manifest's version by name, and takes a 404 to mean that the live
        # objects are gone. So a dropped version still answers, less only what rules hide.
        verdicts = {name: v for name, v in verdicts.items() if v.hidden and v.by_rule}
    entries = document.get("resources")
    if not entries:
        return document
    kept = []
    kinds = {entry["name"]: entry.get("kind") for entry in entries}
    for entry in entries:
        parent, is_child, _ = entry["name"].partition("/")
        verdict = verdicts.get(entry["name"]) or verdicts.get(parent, SHOWN)
        if not verdict.hidden:
            kept.append(entry if is_child else _with_verbs(entry, verdict))
        if charts and not is_child and verdict.state is not State.SHOWN:
            kept.append(chart_entries.legacy(entry))
        elif charts and verdict.hidden and entry.get("kind") != kinds.get(parent):
            kept.append(entry)
    return document | {"resources": kept} if kept else None


def filter_aggregated_group(item: Json, view: PolicyView, *, charts: bool) -> Json | None:
    """Filter one group of an aggregated document, or give None if it is emptied."""
    group = item.get("metadata", {}).get("name", "")
    versions = {version["version"]: version for version in item.get("versions") or ()}
    stale = {(group, name) for name, v in versions.items() if v.get("freshness") == "Stale"}
    verdicts = view.group(group)
    kept = [
        _filter_aggregated_version(versions[name], verdicts[name].resources, charts=charts)
        for name in _offered(versions, view, group, stale if charts else None)
    ]
    return item | {"versions": kept} if kept else None if versions else item


def _filter_aggregated_version(
    version: Json, verdicts: Mapping[str, Verdict], *, charts: bool
) -> Json:
    if not version.get("resources") or all(v.state is State.SHOWN for v in verdicts.values()):
        return version
    kept = []
    for entry in version["resources"]:
        if verdict := verdicts.get(entry["resource"]):
            if not verdict.hidden:
                kept.append(_with_verbs(entry, verdict))
            if charts and verdict.state is not State.SHOWN:
                kept.append(chart_entries.aggregated(entry))
            shown = [] if verdict.hidden else entry.get("subresources") or []
        elif shown := _unhidden_subresources(entry, verdicts):
            kept.append(entry | {"subresources": shown})
        if charts:
            kept += chart_entries.subresources(entry, but=shown)
    return version | {"resources": kept}


def _unhidden_subresources(holder: Json, verdicts: Mapping[str, Verdict]) -> list[Json]:
    hidden = {name for name, verdict in verdicts.items() if verdict.hidden}
    children = holder.get("subresources") or ()
    return [c for c in children if f"{holder['resource']}/{c['subresource']}" not in hidden]


def _with_verbs(entry: Json, verdict: Verdict) -> Json:
    if verdict.state is not State.UNWATCHED or not entry.get("verbs"):
        return entry
    return entry | {"verbs": [verb for verb in entry["verbs"] if verb not in SWEEP_VERBS]}


def _offered(versions: Collection[str], view: PolicyView, group: str, charts: Charts) -> list[str]:
    """List the versions to offer. Those with only chart entries come last, as not preferred."""
    listed = _listed(view, group)
    kept = [name for name in versions if name in listed]
    if charts is None:
        return kept
    return kept + [name for name in versions if name not in listed and (group, name) not in charts]


def _listed(view: PolicyView, group: str) -> set[str]:
    return {version for version, verdict in view.group(group).items() if verdict.listed}
