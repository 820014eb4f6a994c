"""What a policy would hide on a cluster, and what stands between that cluster and its target."""

import re
from collections.abc import Container, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import msgspec

from kube_discovery_proxy.core.api import Kind, api_version
from kube_discovery_proxy.core.coverage import Coverage, Outcome, Source
from kube_discovery_proxy.core.plan import callers, charts, crds, effects, gaps
from kube_discovery_proxy.core.plan.callers import RequestCount
from kube_discovery_proxy.core.plan.callers import Requested as Requested
from kube_discovery_proxy.core.plan.charts import ChartTest
from kube_discovery_proxy.core.plan.crds import StaleOwners, StoredVersion
from kube_discovery_proxy.core.plan.effects import Change as Change
from kube_discovery_proxy.core.plan.effects import Sweep as Sweep
from kube_discovery_proxy.core.plan.usage import Origin, Usage
from kube_discovery_proxy.core.plan.uses import Use as Use
from kube_discovery_proxy.core.plan.uses import is_removed, judge_use, remedy
from kube_discovery_proxy.core.policy import Mode, Policy, advice, hiding_less, stuck
from kube_discovery_proxy.core.policy import file as policyfile
from kube_discovery_proxy.core.policy.hiding_less import Notice
from kube_discovery_proxy.core.policy.rules import Rule
from kube_discovery_proxy.core.policy.stuck import Stuck
from kube_discovery_proxy.core.policy.verdicts import Judge
from kube_discovery_proxy.core.release import reached

BLIND_SPOTS = (
    "Hooks that are neither live nor in the last sync: an application's status does not list them.",
    "Charts that test .Capabilities.APIVersions for a hidden or unwatched entry: with "
    "protectCharts off they stop rendering those objects, which a sync can then prune. --charts "
    "finds such tests.",
)
_PLAIN_NAME = re.compile(r"([a-z0-9.-]{1,253}/)?[a-z0-9-]{1,63}/[A-Za-z0-9-]{1,63}")


class OldRevisions(msgspec.Struct):
    """Revisions of a Helm release that hold what the target removes, and so fail a rollback."""

    release: str
    revisions: list[int]
    apis: list[str]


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
    releases_read: int = 0
    stored_versions: list[StoredVersion] = []
    request_counts: list[RequestCount] = []
    # None unless charts were read.
    chart_tests: list[ChartTest] | None = None
    stuck_applications: list[Stuck] = []
    coverage: Coverage = msgspec.field(default_factory=Coverage)
    # Whether the server is at the target already, or past it.
    target_reached: bool = False
    # Applications for other clusters. They are no gap.
    skipped: int = 0
    stale_owners: list[StaleOwners] = []
    old_revisions: list[OldRevisions] = []
    # The apiserver's URL, and the context that led to it.
    cluster: str = ""
    # The command that mends Helm's records.
    release_migration: str = ""

    @property
    def blockers(self) -> int:
        """How many things there are to fix."""
        return (
            len(self.sweeps)
            + sum(use.blocks for use in self.uses)
            + len(
                {s.crd for s in self.stored_versions if s.blocks}
                | {s.crd for s in self.stale_owners if s.blocks}
            )
            + len({count.api for count in self.request_counts if count.blocks})
            + len({each.api for each in self.stuck_applications} - {use.api for use in self.uses})
            + sum(test.breaks for test in self.chart_tests or ())
        )

    @property
    def called(self) -> list[Requested]:
        """What the target removes, and someone has called whom nothing names."""
        named = {count.api for count in self.request_counts}
        return [r for r in self.requested if r.removed_by_target and r.api not in named]

    @property
    def deprecated(self) -> bool:
        others = any(not count.kubernetes_own for count in self.request_counts)
        uses = any(use.deprecated for use in self.uses)
        return bool(uses or others or self.called or self.stored_versions or self.stale_owners)


def make(judge: Judge, usage: Usage, metrics: str) -> Plan:
    """`metrics` is the text of the apiserver's own, or empty if they could not be read."""
    uses = sorted(_uses(judge, usage), key=lambda use: not use.blocks)
    # The sweep of a twin in use ends with that use, so it is not a second thing to fix.
    twins = {str(kind) for kind in usage.objects if judge.is_twin(judge.api_of(kind))}
    needs = usage.needs()
    charts_are_seen = usage.charts or judge.policy.protect_charts
    plan = Plan(
        server=str(judge.server),
        target=str(judge.target),
        blocked=False,
        policy=policyfile.as_document(judge.policy),
        applications_read=usage.applications,
        uses=uses,
        sweeps=[s for s in effects.sweeps(judge, needs) if s.api not in twins],
        requested=callers.requested(metrics, judge.horizon),
        changes=list(effects.changes(judge)) if judge.policy.filters else [],
        unmatched_rules=[rule.text for rule in judge.policy.unmatched(judge.catalog)],
        not_read=[],
        blind_spots=list(BLIND_SPOTS[:1] if charts_are_seen else BLIND_SPOTS),
        hiding_less=hiding_less.explain(judge),
        rule_warnings=[w.sentence for w in advice.warnings(judge.policy, judge.catalog)],
        releases_read=usage.coverage.read.get(Source.HELM_RELEASES, 0),
        target_reached=reached(judge.target, judge.server),
        skipped=usage.remote,
        stale_owners=usage.stale_owners,
        old_revisions=list(_old_revisions(judge, usage)),
        stored_versions=list(crds.stored_versions(judge, usage.crds, usage.invocation)),
        cluster=usage.invocation.cluster,
        release_migration=usage.invocation.migrate_releases(judge.target),
        request_counts=usage.request_counts,
        stuck_applications=stuck.find(judge, needs, usage.dependents, usage.cluster),
    )
    if usage.charts:
        plan.chart_tests = list(charts.judged(judge, enforcing(judge), usage.charts))
    plan.coverage = usage.coverage.with_gaps(*gaps.of(judge, usage))
    plan.coverage.notes += gaps.notes(judge, usage)
    plan.coverage.count(Source.APPLICATIONS, usage.applications)
    plan.not_read = plan.coverage.not_read
    plan.blocked = plan.blockers > 0
    plan.outcome = plan.coverage.outcome(blocked=plan.blocked)
    return plan


def _uses(judge: Judge, usage: Usage) -> Iterator[Use]:
    deprecated = crds.deprecated_kinds(usage.crds)
    for origin, judged_by, found in (
        (Origin.APPLICATION, judge, usage.objects),
        (Origin.RELEASE, judge.for_helm, usage.releases),
    ):
        for kind, places in sorted(found.items()):
            if use := judge_use(judged_by, kind, places, deprecated):
                use.found_in = origin
                use.remedy = remedy(judge, kind, use, in_release=origin is Origin.RELEASE)
                yield use


def _old_revisions(judge: Judge, usage: Usage) -> Iterator[OldRevisions]:
    removed = cache(partial(is_removed, judge))
    for release, revisions in sorted(usage.revisions.items()):
        earlier = (revision for revision in revisions if not revision.is_current)
        if old := [revision for revision in earlier if any(map(removed, revision.kinds))]:
            apis = sorted(
                {str(kind) for revision in old for kind in filter(removed, revision.kinds)}
            )
            yield OldRevisions("/".join(release), [revision.number for revision in old], apis)


def enforcing(judge: Judge) -> Judge:
    """The judge that hides all that this policy could, whatever is in use."""
    mode = Mode.STRICT if judge.policy.mode is Mode.STRICT else Mode.PREFERRED
    return replace(judge.without_applications(), policy=replace(judge.policy, mode=mode))


def concerns(judge: Judge, kind: Kind, deprecated: Container[Kind] = ()) -> bool:
    return judge_use(judge, kind, {}, deprecated) is not None


def keeping(judge: Judge, usage: Usage) -> Policy:
    """The policy, with what applications depend on and it would hide added to `keep`."""
    strictest, policy = enforcing(judge), judge.policy
    unprotected = None if policy.protect_charts else usage.charts
    keep = charts.rules_for(strictest, unprotected) if unprotected else set()
    for judged_by, kinds in (
        (strictest, {*usage.kinds, *usage.needs().kept}),
        (strictest.for_helm, usage.releases.keys()),
    ):
        for kind in kinds:
            # An application's status is free text, and a glob in it must not become a rule.
            is_plain = _PLAIN_NAME.fullmatch(str(kind))
            if is_plain and judged_by.verdict(judge.api_of(kind), kind.kind).hidden:
                # `keep` beats the other rules, so where they may apply it names only the kind.
                ruled = policy.denies or any(rule.touches(*kind[:2]) for rule in policy.exclude)
                keep.add(str(kind) if ruled else api_version(kind.group, kind.version))
    keep -= {rule.text for rule in policy.keep}
    return replace(policy, keep=(*policy.keep, *map(Rule.parse, sorted(keep))))
