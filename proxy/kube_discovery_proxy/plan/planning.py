"""A plan: what stands between a cluster and its target."""

import asyncio
from dataclasses import dataclass, replace

from kube_discovery_proxy.coverage import Source
from kube_discovery_proxy.findings.finding import Finding, Note, Problem
from kube_discovery_proxy.findings.question import Question
from kube_discovery_proxy.findings.remedies import ApplyChartCrds
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.plan import (
    admission,
    apiserver_metrics,
    applications,
    charts,
    discovery,
    helm_releases,
    policy,
    request_counts,
    sweeps,
    unread,
)
from kube_discovery_proxy.plan.crds import (
    dry_runs,
    helm_crds,
    managed_fields,
    new_crds,
    owner_references,
    renamed_fields,
    schemas,
    stored_versions,
)
from kube_discovery_proxy.policy import Policy
from kube_discovery_proxy.text import count


@dataclass(frozen=True)
class Asker:
    """What the advice must know of how `plan` was called."""

    # Whether a policy was given, so that the user wants to hear what the proxy would do.
    has_policy: bool = True
    # Whether the new CRDs came through a pipe, so that no command can name them again.
    has_piped_crds: bool = False
    # As with `--fail-on deprecated`.
    counts_deprecated: bool = False


def as_the_proxy_sees(inventory: Inventory) -> Inventory:
    """Let the inventory's view keep what the applications use, as a sidecar's would."""
    pending = "" if inventory.applications.is_complete else 'See "Not read".'
    needs = replace(inventory.applications.needs, pending=pending)
    return replace(inventory, view=inventory.view.depending_on(needs))


async def make(inventory: Inventory, asker: Asker) -> Result:
    """Run every check. Each source's name is in the JSON, and so is promised.

    Within a step, findings keep this order. An object must fit its schema, and Helm's record must
    be repaired, before a manifest is rewritten.
    """
    rendered = await charts.check(inventory)
    in_applications = applications.check(
        inventory, rendered.adapting, has_piped_crds=asker.has_piped_crds
    )
    # Judging objects keeps this process busy, and the dry runs the apiserver.
    judged, tried = await asyncio.gather(schemas.check(inventory), dry_runs.check(inventory))
    result = Result.merge(
        Result.of_reading(inventory.coverage),
        rendered.result,
        Result.of("schemas", judged),
        Result.of("helm_releases", helm_releases.check_current(inventory)),
        Result.of("applications", in_applications),
        Result.of("helm_history", helm_releases.check_earlier(inventory)),
        Result.of("sweeps", sweeps.check(inventory)),
        Result.of("request_counts", await request_counts.check(inventory)),
        Result.of("admission", await admission.check(inventory)),
        Result.of("managed_fields", await renamed_fields.check(inventory)),
        await migrations(inventory),
        Result.of("new_crds", tried),
        Result.of("new_crds", await helm_crds.check(inventory)),
        Result.of("new_crds", new_crds.check(inventory)),
        Result.of("apiserver_metrics", await apiserver_metrics.check(inventory)),
        Result.of("discovery", discovery.check(inventory)),
        Result.of("policy", policy.check(inventory, has_policy=asker.has_policy)),
    )
    question = Question(inventory.view, asker.counts_deprecated)
    result = await unread.weighed(inventory, result, question)
    asked = inventory.view.policy
    if asked.upgrade and not asked.target_version:
        result = _only_for_the_vendor(result, asked)
    return _without_early_remedies(result)


async def migrations(inventory: Inventory) -> Result:
    """Run the checks whose findings `migrate crds` cures."""
    return Result.merge(
        Result.of("stored_versions", stored_versions.check(inventory)),
        Result.of("managed_fields", await managed_fields.check(inventory)),
        Result.of("owner_references", await owner_references.check(inventory)),
    )


def _only_for_the_vendor(result: Result, asked: Policy) -> Result:
    """Keep the findings that bear on the vendor's release, which is all that was asked about."""

    def is_asked(finding: Finding) -> bool:
        group = finding.api.group
        is_listed = any(removal.api.names_group(group) for removal in asked.removals)
        by_chart = finding.source in ("charts", "new_crds") and finding.status is Problem.PRUNED
        return group in asked.upgrade.groups or is_listed or by_chart

    parts = result.split(is_asked)
    others = len(parts[False].findings)
    if not others:
        return result
    note = Note(f"Left out: {count(others, 'finding')} in other groups. A plain `plan` shows them.")
    return Result.merge(parts[True], Result(notes=(note,)))


def _without_early_remedies(result: Result) -> Result:
    """Take out each command that would do harm if it were run now."""
    is_blocked = not all(map(_installs, result.blockers))
    is_unsure = any(gap.source in ("schemas", Source.CRDS) for gap in result.gaps)
    findings = (
        replace(finding, remedies=())
        if result.is_waiting(finding) or (is_blocked and _installs(finding))
        else finding
        for finding in result.findings
    )
    notes = (note for note in result.notes if not ((is_blocked or is_unsure) and note.installs))
    return replace(result, findings=tuple(findings), notes=tuple(dict.fromkeys(notes)))


def _installs(finding: Finding) -> bool:
    return any(isinstance(remedy, ApplyChartCrds) for remedy in finding.remedies)
