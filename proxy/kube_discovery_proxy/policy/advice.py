"""Rules that are valid, but may not do what their author expects."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kube_discovery_proxy.apis.names import Catalog, api_version, is_ranked
from kube_discovery_proxy.apis.rules import Rule
from kube_discovery_proxy.policy import Policy


class RuleWarning(NamedTuple):
    rule: str
    message: str

    @property
    def sentence(self) -> str:
        return f"{self.rule}: {self.message}"


def warnings(policy: Policy, catalog: Catalog) -> Iterator[RuleWarning]:
    for rule in policy.elsewhere:
        yield RuleWarning(
            rule.text, "Its `clusters` name only other clusters, so it is not applied."
        )
    for rule in policy.exclude:
        if inert := next(_inert_in_argo_cd(rule, catalog), None):
            yield RuleWarning(
                rule.text,
                f"Argo CD matches nothing with {inert!r}, but here it hides what it names. "
                "Remove it, unless that is what you want.",
            )
    for rule in policy.unmatched(catalog):
        if meant := what_was_meant(rule, catalog):
            yield RuleWarning(rule.text, f"It matches nothing; write it as {meant}.")


def what_was_meant(rule: Rule, catalog: Catalog) -> str:
    """Give the rule for a resource that is named as kubectl or OpenShift names it."""
    text = rule.text
    name, _, rest = text.partition(".")
    version, _, group = rest.partition(".")
    if is_ranked(version) and "/" not in text:  # ingresses.v1beta1.extensions
        return f"{api_version(group, version)}/{name}"
    group, name = text.split("/", 1) if "/" in text else (rest, name)
    for served, versions in catalog.items():
        resources = (source for v in versions for source in (v.resources or {}).items())
        if group in (served, "") and any(
            name.lower() in (plural, resource.kind.lower()) for plural, resource in resources
        ):
            return f"{served or 'core'}/*/{name}"
    return ""


def _inert_in_argo_cd(rule: Rule, catalog: Catalog) -> Iterator[str]:
    """Argo CD takes groups as globs with no version, and kinds letter for letter."""
    entry = rule.entry
    if not entry or "versions" in entry:  # with `versions`, it was not pasted from Argo CD
        return
    for group in entry.get("apiGroups", ()):
        if "/" in group or group == "core" or is_ranked(group) or group != group.lower():
            yield group
    for kind in entry.get("kinds", ()):
        served = (r.kind for g in catalog.values() for v in g for r in (v.resources or {}).values())
        miscased = any(kind != other and kind.lower() == other.lower() for other in served)
        if kind != "*" and (re.search(r"[*?\[]", kind) or not kind[0].isupper() or miscased):
            yield kind
