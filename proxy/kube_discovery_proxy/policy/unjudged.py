"""What a policy asks about, and no table or cluster can answer."""

from collections.abc import Collection, Iterator

from kube_discovery_proxy.apis import lifecycle, rules, vendors
from kube_discovery_proxy.apis.names import is_ranked
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.apis.rules import Rule
from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.policy import advice
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.text import clip, suggest


def past_the_table(target: Release | None) -> Iterator[Gap]:
    last = lifecycle.LAST_REMOVAL
    if target and target > last:
        message = f"The table of removals ends at {last}, so it cannot answer for {target}."
        yield Gap(
            Source.POLICY, GapCause.PARTIAL, message, "Check the target, or upgrade this program."
        )


def gaps(view: PolicyView, seen: Collection[str]) -> Iterator[Gap]:
    """Find what would pass for an all-clear. `seen` has the groups that were found in use."""
    yield from past_the_table(view.target)
    for key, release in view.policy.upgrade.releases.items():
        checked = (vendors.release_number(r.checked_to) for r in vendors.TABLE if r.key == key)
        last = max(checked)
        if last and release > last:
            message = f"The table ends at {key} {last[0]}.{last[1]}."
            yield Gap(Source.POLICY, GapCause.PARTIAL, message, "Pass that release's --crds.")
    known = sorted({*seen, *view.catalog, *vendors.GROUPS, *lifecycle.GROUPS})
    for removal in view.policy.removals:
        if remedy := _mistake(removal.api, view, known):
            message = f"Nothing knows {clip(removal.api.text)}, which is listed under removals."
            yield Gap(Source.POLICY, GapCause.EMPTY, message, f"{remedy[0].upper()}{remedy[1:]}")


def _mistake(rule: Rule, view: PolicyView, groups: list[str]) -> str:
    """Give the remedy for a rule that is a mistake. One for a version that is gone is none."""
    group, version, name = rules.split(rule.text)
    if not any(map(rule.names_group, groups)):
        if meant := advice.what_was_meant(rule, view.catalog):
            return f"write it as {meant}."
        hint = suggest(group, groups)
        return hint if hint.endswith("?") else "check the group's name, or take the entry out."
    versions = view.catalog.get(group, ())
    is_odd = version.isalnum() and not is_ranked(version.lower())
    if is_odd and version.lower() not in [version.name for version in versions]:
        return "check the version, which is spelled like v1beta1."
    if name.isalnum() and versions and all(version.resources is not None for version in versions):
        served = (source for v in versions for source in (v.resources or {}).items())
        names = sorted(
            {spelling for plural, resource in served for spelling in (plural, resource.kind)}
        )
        is_known = name.lower() in map(str.lower, names) or vendors.find(group, version, name)
        if not (is_known or group in lifecycle.GROUPS):
            return f"check the kind, or take the entry out; {suggest(name, names)}"
    return ""
