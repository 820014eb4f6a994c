"""A plan: what stands between a cluster and its target, and what a policy would hide on it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module

from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.apis.names import api_version
from kube_discovery_proxy.apis.removals import Removal
from kube_discovery_proxy.apis.rules import Rule
from kube_discovery_proxy.check import sources
from kube_discovery_proxy.findings import asked, discovery_changes
from kube_discovery_proxy.findings.finding import Finding, Problem, Result
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.policy import Policy
from kube_discovery_proxy.policy import file as policyfile
from kube_discovery_proxy.text import count

_PLAIN_NAME = re.compile(r"([a-z0-9.-]{1,253}/)?[a-z0-9-]{1,63}/[A-Za-z0-9-]{1,63}")


async def make(inventory: Inventory) -> Result:
    applications = inventory.applications
    pending = "" if applications.complete else 'See "Not read".'
    view = inventory.view.depending_on(replace(applications.needs(), pending=pending))
    inventory.view = view
    found = {
        name: [each async for each in import_module(f"{sources.__name__}.{name}").find(inventory)]
        for name in sources.NAMES
    }
    about = {
        "cluster": inventory.invocation.cluster,
        "server": str(view.server),
        "target": str(view.target),
        "policy": policyfile.as_document(view.policy),
        "changes": list(discovery_changes.changes(view)) if view.policy.filters else [],
    }
    goal = (
        f"the upgrade to {view.target}"
        if view.effective_target != view.server
        else str(view.server)
    )
    result = Result(inventory.coverage, goal, about)
    if upgrade := view.policy.upgrade:
        result.goal, result.is_vendors = asked.goal(upgrade, view.policy.target_version), True
    for name, evidence in found.items():
        result.add(name, evidence)
    if upgrade and not view.policy.target_version:
        _leave_out_others(result, view.policy)
    for each in result.waiting:
        each.commands = []
    return result


def _leave_out_others(result: Result, policy: Policy) -> None:
    """Keep the findings that bear on the vendor's release, which is all that was asked about."""

    def is_asked(finding: Finding) -> bool:
        group = parse_kind(finding.api).group
        is_listed = any(removal.api.names_group(group) for removal in policy.removals)
        by_chart = finding.source == "charts" and finding.status is Problem.PRUNED
        return group in policy.upgrade.groups or is_listed or by_chart

    everything, result.findings = result.findings, list(filter(is_asked, result.findings))
    if others := len(everything) - len(result.findings):
        note = f"Left out: {count(others, 'finding')} in other groups. A plain `plan` shows them."
        result.coverage.notes.append(note)


def _removals(inventory: Inventory) -> Iterator[Removal]:
    """Spell what the vendor's release drops as entries of `removals`, for the sidecar."""
    upgrade = inventory.view.policy.upgrade
    crds = (*inventory.crds, *(each.crd for each in upgrade.definitions))
    kinds = {crd.kind(version.name) for crd in crds for version in crd.spec.versions}
    for kind in sorted(kinds | {parse_kind(row.api) for row in upgrade.rows}):
        if dropped := upgrade.drops(*kind):
            best = sorted(dropped.replacements, key=lambda new: not inventory.view.serves(new))
            yield Removal(Rule.parse(str(kind)), str(best[0]).removesuffix("/*") if best else "")


def keeping(inventory: Inventory) -> Policy:
    """Add to the policy's `keep` what applications depend on, and it would hide."""
    view, applications = inventory.view, inventory.applications
    strictest, policy, keep = view.at_its_strictest(), view.policy, set()
    revisions = (each for release in inventory.releases.values() for each in release.current)
    for seen_by, kinds in (
        (strictest, {*applications.kinds, *applications.needs().kept}),
        (strictest.for_helm, {kind for each in revisions for kind, _ in each.objects}),
    ):
        for kind in kinds:
            # An application's status is free text, and a glob in it must not become a rule.
            is_plain = _PLAIN_NAME.fullmatch(str(kind))
            if is_plain and seen_by.verdict(view.api_of(kind), kind.kind).hidden:
                # `keep` beats the other rules, so where they may apply it names only the kind.
                ruled = policy.denies or any(rule.touches(*kind[:2]) for rule in policy.exclude)
                keep.add(str(kind) if ruled else api_version(kind.group, kind.version))
    keep -= {rule.text for rule in policy.keep}
    return replace(
        policy,
        keep=(*policy.keep, *map(Rule.parse, sorted(keep))),
        removals=tuple({r.api.text: r for r in (*_removals(inventory), *policy.removals)}.values()),
        protect_charts=policy.protect_charts or inventory.invocation.reads_charts,
    )
