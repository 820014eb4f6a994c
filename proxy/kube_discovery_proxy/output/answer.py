"""A result with the question that it answers, and its form for programs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from typing import Any, NamedTuple

import msgspec

from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.findings import discovery_changes
from kube_discovery_proxy.findings.discovery_changes import DiscoveryChange
from kube_discovery_proxy.findings.finding import Finding, Place
from kube_discovery_proxy.findings.fleet import Judged
from kube_discovery_proxy.findings.remedies import Remedy
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.output.remedies import Invocation
from kube_discovery_proxy.policy import file as policyfile
from kube_discovery_proxy.policy.verdicts import PolicyView

# How many of a cluster's live objects one finding names. Its message counts them all.
MAX_LIVE_OBJECTS = 100
_OF_LIVE_OBJECTS = ("schemas", "managed_fields", "owner_references")


class Upgraded(NamedTuple):
    """One bump of a pull request."""

    name: str
    old: str
    new: str
    crds: list[str]
    title: str


@dataclass(frozen=True)
class Answer:
    result: Result
    # What was asked about: the target, the policy and the vendor's release.
    view: PolicyView
    invocation: Invocation
    # It is set if the question is whether a change can be merged.
    upgrades: Sequence[Upgraded] | None = None
    clusters: Sequence[Judged] = ()
    is_fleet: bool = False
    # The releases of Kubernetes that a fleet's clusters are to reach.
    targets: Sequence[Release] = ()
    # For one cluster: how many Applications of its Argo CD are for others.
    elsewhere: int = 0
    # If the result is only the share of some projects: those, and what no project owns.
    projects: Sequence[str] = ()
    unowned: Sequence[Finding] = ()

    @property
    def is_vendors(self) -> bool:
        """Whether the question is about a vendor's release."""
        return bool(self.view.policy.upgrade) or not self.view.target

    @property
    def goal(self) -> str:
        """What is asked about, such as "the upgrade to 1.22"."""
        view = self.view
        if self.is_vendors:
            upgrade = view.policy.upgrade
            install = f"the install of {upgrade.title}" if upgrade else "the vendor's upgrade"
            target = view.policy.target_version
            return f"{install} and the upgrade to {target}" if target else install
        if len(self.targets) > 1:
            return "the next upgrade of each cluster"
        is_there = view.effective_target == view.server and not self.is_fleet
        return str(view.server) if is_there else f"the upgrade to {view.target}"

    @cached_property
    def changes(self) -> list[DiscoveryChange]:
        return list(discovery_changes.changes(self.view)) if self.view.policy.filters else []

    def places(self, finding: Finding) -> Sequence[Place]:
        is_live = bool(self.invocation.cluster) and finding.source in _OF_LIVE_OBJECTS
        if not is_live:
            return finding.places
        by_cluster = groupby(finding.places, lambda place: place.cluster)
        return [place for _, own in by_cluster for place in islice(own, MAX_LIVE_OBJECTS)]

    def commands(self, remedies: Iterable[Remedy]) -> list[str]:
        """Spell each command once. One for a repository is the same for every cluster."""
        return list(dict.fromkeys(map(self.invocation.spell, remedies)))

    def document(self) -> dict[str, Any]:
        """Give the result in the form that docs/json.md describes."""
        result = self.result
        coverage = msgspec.to_builtins(result.coverage)
        closing = [
            " ".join(
                [note.text, *(f"`{self.invocation.spell(remedy)}`" for remedy in note.remedies)]
            )
            for note in result.notes
            if note.remedies
        ]
        return {
            "outcome": result.outcome,
            **self._about(),
            "findings": [self._finding(finding) for finding in result.findings],
            **({"unowned": list(map(self._finding, self.unowned))} if self.projects else {}),
            "coverage": coverage,
            "notes": [*coverage.pop("notes"), *closing],
        }

    def _about(self) -> dict[str, Any]:
        view = self.view
        about: dict[str, Any] = {}
        if self.upgrades is not None:
            about["upgrades"] = [
                {"name": own.name, "from": own.old, "to": own.new, "crds": own.crds}
                for own in self.upgrades
            ]
        if not self.invocation.cluster:
            return {"target": str(view.target or ""), **about}
        about["clusters"] = [
            {"name": own.name, "server": own.server, "outcome": own.result.outcome}
            for own in self.clusters
        ]
        if self.is_fleet:
            return {"target": str(self.targets[0]) if len(self.targets) == 1 else "", **about}
        return {
            "cluster": self.invocation.cluster,
            "server": str(view.server),
            "target": str(view.target),
            "policy": policyfile.as_document(view.policy),
            "changes": self.changes,
            **about,
        }

    def _finding(self, finding: Finding) -> dict[str, Any]:
        return {
            "api": str(finding.api),
            "status": finding.status,
            "removed_by": finding.removed_by,
            "removed_in": finding.removed_in,
            "replacement": str(finding.replacement or ""),
            "blocks": finding.blocks,
            "step": finding.step,
            "source": finding.source,
            "action": finding.action,
            "message": finding.message,
            "advice": finding.advice,
            "commands": self.commands(finding.remedies),
            "places": self.places(finding),
        }
