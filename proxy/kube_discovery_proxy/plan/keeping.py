"""The policy that `plan -o config` prints, which keeps what the cluster depends on."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.removals import Removal
from kube_discovery_proxy.apis.rules import Rule
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.policy import Policy

_PLAIN_NAME = re.compile(r"([a-z0-9.-]{1,253}/)?[a-z0-9-]{1,63}/[A-Za-z0-9-]{1,63}")


def policy_for(inventory: Inventory) -> Policy:
    """Add to the policy's `keep` what applications depend on, and it would hide."""
    policy = inventory.view.policy
    keep = {_rule_for(kind, policy) for kind in _hidden_in_use(inventory)}
    keep -= {rule.text for rule in policy.keep}
    removals = {removal.api.text: removal for removal in (*_removals(inventory), *policy.removals)}
    return replace(
        policy,
        keep=(*policy.keep, *map(Rule.parse, sorted(keep))),
        removals=tuple(removals.values()),
        protect_charts=policy.protect_charts or bool(inventory.scope.renders_charts),
    )


def _hidden_in_use(inventory: Inventory) -> Iterator[Kind]:
    strictest = inventory.view.at_its_strictest()
    of_applications = {*inventory.applications.kinds, *inventory.applications.needs.kept}
    of_helm = {kind for release in inventory.releases.values() for kind in release.current_kinds}
    for view, kinds in ((strictest, of_applications), (strictest.for_helm, of_helm)):
        for kind in kinds:
            # An application's status is free text, and a glob in it must not become a rule.
            is_plain = _PLAIN_NAME.fullmatch(str(kind))
            if is_plain and view.verdict(view.api_of(kind), kind.kind).hidden:
                yield kind


def _rule_for(kind: Kind, policy: Policy) -> str:
    """Name only the kind where other rules may apply, since `keep` beats them."""
    is_ruled = policy.denies or any(rule.touches(*kind.group_version) for rule in policy.exclude)
    return str(kind) if is_ruled else kind.api_version


def _removals(inventory: Inventory) -> Iterator[Removal]:
    """Spell what the vendor's release drops as entries of `removals`, for the sidecar."""
    upgrade = inventory.view.policy.upgrade
    crds = (*inventory.crds, *(definition.crd for definition in upgrade.definitions))
    kinds = {crd.kind(version) for crd in crds for version in crd.listed}
    for kind in sorted(kinds | {parse_kind(row.api) for row in upgrade.rows}):
        if dropped := upgrade.drops(*kind):
            best = sorted(dropped.replacements, key=lambda new: not inventory.view.serves(new))
            yield Removal(Rule.parse(str(kind)), str(best[0]).removesuffix("/*") if best else "")
