"""What a policy would hide on a cluster, and what stands between that cluster and its target."""

import re
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from typing import Any

import msgspec

from kube_discovery_proxy.core import flagging, hiding_less
from kube_discovery_proxy.core.api import Kind, api_version
from kube_discovery_proxy.core.hiding_less import Notice
from kube_discovery_proxy.core.plan import callers, effects
from kube_discovery_proxy.core.plan.callers import Requested as Requested
from kube_discovery_proxy.core.plan.effects import Change as Change
from kube_discovery_proxy.core.plan.effects import Sweep as Sweep
from kube_discovery_proxy.core.plan.usage import Usage
from kube_discovery_proxy.core.plan.uses import Use as Use
from kube_discovery_proxy.core.plan.uses import api_of, judge_use
from kube_discovery_proxy.core.policy import Mode, Policy, advice
from kube_discovery_proxy.core.policy import file as policyfile
from kube_discovery_proxy.core.policy.rules import Rule
from kube_discovery_proxy.core.verdicts import Judge

BLIND_SPOTS = (
    "Hooks that are neither live nor in the last sync: an application's status does not list them.",
    "Charts that test .Capabilities.APIVersions for a hidden or unwatched entry: they stop "
    "rendering those objects, which a sync can then prune. `preferred` with keepInUse protects "
    "them, and --charts finds such tests.",
)
_PLAIN_NAME = re.compile(r"([a-z0-9.-]{1,253}/)?[a-z0-9-]{1,63}/[A-Za-z0-9-]{1,63}")


class Outcome(StrEnum):
    BLOCKED = "blocked"
    # Nothing that was read blocks, but something was not read, or someone else has called.
    UNCERTAIN = "uncertain"
    CLEAR = "clear"


class Plan(msgspec.Struct):
    server: str
    target: str
    blocked: bool
    policy: dict[str, Any]
    applications_read: int
    uses: list[Use]
    sweeps: list[Sweep]
    requested: list[Requested]
    changes: list[Change]
    unmatched_rules: list[str]
    not_read: list[str]
    blind_spots: list[str]
    outcome: Outcome = Outcome.UNCERTAIN
    hiding_less: list[Notice] = []
    rule_warnings: list[str] = []

    @property
    def deprecated(self) -> bool:
        called = any(entry.removed_by_target for entry in self.requested)
        return called or any(use.deprecated for use in self.uses)


def make(judge: Judge, usage: Usage, metrics: str) -> Plan:
    """`metrics` is the text of the apiserver's own, or empty if they could not be read."""
    judged = (judge_use(judge, kind, places) for kind, places in sorted(usage.objects.items()))
    uses = sorted(filter(None, judged), key=lambda use: not use.blocks)
    # The sweep of a twin in use ends with that use, so it is not a second thing to fix.
    in_use = {use.api for use in uses}
    sweeps = [sweep for sweep in effects.sweeps(judge) if sweep.exclude or sweep.api not in in_use]
    requested = callers.requested(metrics, judge.horizon)
    unread = [*usage.gaps, *_not_judged(judge, usage)]
    blocked = bool(sweeps) or any(use.blocks for use in uses)
    uncertain = unread or any(entry.removed_by_target for entry in requested)
    skipped = f"Applications for other clusters were skipped: {usage.remote}."
    charts_are_safe = judge.policy.keep_in_use and judge.policy.protects_charts
    return Plan(
        server=str(judge.server),
        target=str(judge.target),
        blocked=blocked,
        policy=policyfile.as_document(judge.policy),
        applications_read=usage.applications,
        uses=uses,
        sweeps=sweeps,
        requested=requested,
        changes=list(effects.changes(judge)) if judge.policy.filters else [],
        unmatched_rules=[rule.text for rule in judge.policy.unmatched(judge.catalog)],
        not_read=[*unread, *([skipped] if usage.remote else [])],
        blind_spots=list(BLIND_SPOTS[:1] if charts_are_safe else BLIND_SPOTS),
        outcome=Outcome.BLOCKED if blocked else Outcome.UNCERTAIN if uncertain else Outcome.CLEAR,
        hiding_less=hiding_less.explain(judge),
        rule_warnings=[w.sentence for w in advice.warnings(judge.policy, judge.catalog)],
    )


def enforcing(judge: Judge) -> Judge:
    """The judge that hides all that this policy could, whatever is in use."""
    mode = Mode.STRICT if judge.policy.mode is Mode.STRICT else Mode.PREFERRED
    return replace(judge.without_applications(), policy=replace(judge.policy, mode=mode))


def concerns(judge: Judge, kind: Kind) -> bool:
    return flagging.flag(judge, api_of(judge, kind), kind=kind.kind) is not None


def keeping(judge: Judge, usage: Usage) -> Policy:
    """The policy, with what applications use and it would hide added to `keep`."""
    strictest = enforcing(judge)
    keep = set()
    for kind in {*usage.kinds, *usage.needs().kept}:
        # An application's status is free text, and a glob in it must not become a rule.
        if (
            _PLAIN_NAME.fullmatch(str(kind))
            and strictest.verdict(api_of(judge, kind), kind.kind).hidden
        ):
            # `keep` beats the other rules, so where they may apply it names only the kind.
            ruled = judge.policy.denies or any(r.touches(*kind[:2]) for r in judge.policy.exclude)
            keep.add(str(kind) if ruled else api_version(kind.group, kind.version))
    return replace(judge.policy, keep=(*judge.policy.keep, *map(Rule.parse, sorted(keep))))


def _not_judged(judge: Judge, usage: Usage) -> Iterator[str]:
    for group, versions in judge.catalog.items():
        for version in versions:
            if version.resources is None and not judge.policy.excluding(group, version.name):
                yield f"{api_version(group, version.name)}: its discovery did not answer."
    if usage.named:
        yield (
            f"Applications whose destination is a name were not judged: {usage.named}. "
            "The name may be this cluster's, so keepInUse and -o config keep what they use."
        )
    for title, error in sorted(usage.needs().unread.items()):
        yield f"{title}: its status does not tell what it uses ({error})."
