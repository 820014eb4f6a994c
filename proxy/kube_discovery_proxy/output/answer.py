"""A result with the question that it answers, and its form for programs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from kube_discovery_proxy.findings import discovery_changes
from kube_discovery_proxy.findings.discovery_changes import DiscoveryChange
from kube_discovery_proxy.findings.finding import Finding, Place
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.output.remedies import Invocation
from kube_discovery_proxy.policy import file as policyfile
from kube_discovery_proxy.policy.verdicts import PolicyView

# How many of a cluster's live objects one finding names. Its message counts them all.
MAX_LIVE_OBJECTS = 100
_OF_LIVE_OBJECTS = ("schemas", "managed_fields", "owner_references")


@dataclass(frozen=True)
class Answer:
    result: Result
    # What was asked about: the target, the policy and the vendor's release.
    view: PolicyView
    invocation: Invocation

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
        is_there = view.effective_target == view.server
        return str(view.server) if is_there else f"the upgrade to {view.target}"

    @cached_property
    def changes(self) -> list[DiscoveryChange]:
        return list(discovery_changes.changes(self.view)) if self.view.policy.filters else []

    def places(self, finding: Finding) -> Sequence[Place]:
        is_live = bool(self.invocation.cluster) and finding.source in _OF_LIVE_OBJECTS
        return finding.places[:MAX_LIVE_OBJECTS] if is_live else finding.places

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
            "coverage": coverage,
            "notes": [*coverage.pop("notes"), *closing],
        }

    def _about(self) -> dict[str, Any]:
        view = self.view
        if not self.invocation.cluster:
            return {"target": str(view.target or "")}
        return {
            "cluster": self.invocation.cluster,
            "server": str(view.server),
            "target": str(view.target),
            "policy": policyfile.as_document(view.policy),
            "changes": self.changes,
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
            "commands": [self.invocation.spell(remedy) for remedy in finding.remedies],
            "places": self.places(finding),
        }
