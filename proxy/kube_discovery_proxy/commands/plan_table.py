"""A plan for people: what to fix first, then what changes, then what is not known."""

from collections import defaultdict
from itertools import groupby

from kube_discovery_proxy.commands.screen import MAX_LISTED, NOT_JUDGED, Screen, count, some
from kube_discovery_proxy.core.api import api_version
from kube_discovery_proxy.core.plan import Plan, Sweep, Use, uses
from kube_discovery_proxy.core.plan.callers import RequestCount
from kube_discovery_proxy.core.plan.charts import ChartTest
from kube_discovery_proxy.core.plan.crds import StaleOwners, StoredVersion
from kube_discovery_proxy.core.policy.verdicts import Remover

# A cluster with hundreds of CRDs would push what the user must do off the screen.
MAX_CHANGES = 30


def show(plan: Plan, screen: Screen | None = None) -> None:
    screen = screen or Screen()
    _verdict(screen, plan)
    read = [count(plan.applications_read, "application")]
    read += [count(plan.releases_read, "Helm release")] if plan.releases_read else []
    see = ' See also "Not read" below.' if plan.not_read else ""
    screen.line(f"{' and '.join(read)} read, in mode {plan.policy['mode']}.{see}")

    if plan.cluster:
        screen.line(f"The cluster is {plan.cluster}.")
    for sweep in plan.sweeps:
        _sweep(screen, sweep)
    screen.stuck(plan.stuck_applications)
    _hidden_from_charts(screen, [test for test in plan.chart_tests or () if test.breaks])
    for blocks in (True, False):
        for use in (use for use in plan.uses if use.blocks is blocks):
            _use(screen, use)
            if use.remedy == uses.STORED_MANIFEST:
                screen.command(plan.release_migration)
        for stored in (stored for stored in plan.stored_versions if stored.blocks is blocks):
            _stored(screen, stored)
        migrating = {stored.crd for stored in plan.stored_versions}
        for stale in (stale for stale in plan.stale_owners if stale.blocks is blocks):
            if stale.crd not in migrating:
                _stale(screen, stale)
        _callers(
            screen, [c for c in plan.request_counts if c.blocks is blocks and not c.kubernetes_own]
        )
    _leftovers(screen, plan)
    _changed_charts(screen, plan.chart_tests or [])
    own = [f"{c.api}: {c.requests} by {c.user}" for c in plan.request_counts if c.kubernetes_own]
    screen.bullets("Called by Kubernetes' own controllers, which need no fix", own)
    if plan.requested:
        screen.heading("Called by someone since this apiserver started")
        screen.line("These callers need not go through the proxy; `report --audit-log` names them.")
        screen.table(
            ("api", "removed in", "by the target"),
            [(r.api, r.removed_in, "yes" if r.removed_by_target else "") for r in plan.requested],
        )
    screen.hiding_less(plan.hiding_less)
    _changes(screen, plan)
    screen.bullets("Rules to look at", plan.rule_warnings)
    screen.bullets("Rules that match nothing", plan.unmatched_rules)
    screen.gaps(plan.coverage)
    screen.bullets("What a plan cannot see", plan.blind_spots)


def _verdict(screen: Screen, plan: Plan) -> None:
    goal = f"the upgrade from {plan.server} to {plan.target}"
    if plan.target_reached:
        goal = f"{plan.server}, which has reached the target {plan.target}"
    # A vendor's removal, or what the policy hides, stands against something else.
    by_target = (
        any(use.removed_by == Remover.KUBERNETES for use in plan.uses)
        or any(each.removed_in for each in plan.sweeps)
        or any(each.blocks and each.removed_in for each in plan.request_counts)
    )
    against = goal if by_target else "this policy or a vendor's upgrade"
    screen.verdict(
        plan.outcome,
        blocked=f"{count(plan.blockers, 'thing')} to fix for {against}",
        uncertain=f"Not all was read. Nothing that was read blocks {goal}.",
        clear=f"No API blocks the upgrade to {plan.target}; {NOT_JUDGED}.",
    )
    if plan.called:
        called = count(len(plan.called), "API")
        screen.line(f"Someone has called {called} that the target removes; see below.")


def _sweep(screen: Screen, sweep: Sweep) -> None:
    screen.action(f"Stop the sweep of {sweep.api}", blocks=True)
    when = f"{sweep.removed_in} removes it" if sweep.removed_in else "Its vendor removes it"
    when += ", and controllers would still list and watch it."
    screen.line(f"{when} Add:" if sweep.exclude else when)
    if sweep.exclude:
        screen.line(f"exclude: [{', '.join(sweep.exclude)}]", indent=4)
    if sweep.warning:
        screen.line(sweep.warning)


def _use(screen: Screen, use: Use) -> None:
    screen.rewrite(use.api, use.replacement, use.problem, blocks=use.blocks)
    screen.line(f"{use.message}.")
    if use.remedy:
        screen.line(use.remedy)
    if use.breaks:
        screen.line("Under this policy these stop syncing; `-o config` prints one that keeps them.")
    listed = list(use.applications.items())[:MAX_LISTED]
    screen.table((use.found_in, "objects"), [(name, some(objects, 3)) for name, objects in listed])
    if more := len(use.applications) - len(listed):
        screen.line(f"And {count(more, f'more {use.found_in}')}; -o json lists all.")


def _stored(screen: Screen, stored: StoredVersion) -> None:
    screen.action(f"Migrate the objects of {stored.crd} off {stored.version}", blocks=stored.blocks)
    screen.line(f"{stored.message}. So the CRD cannot drop that version.")
    for step in stored.steps:
        (screen.line if stored.needs_vendor else screen.command)(step)


def _stale(screen: Screen, stale: StaleOwners) -> None:
    screen.action(f"Repair the managedFields of {stale.crd}", blocks=stale.blocks)
    fails = "fails, since that is gone" if stale.broken else "will fail once that is gone"
    screen.line(f"Those of {count(stale.objects, 'object')} name {some(stale.versions)}.")
    screen.line(f"Server-side apply {fails}. Move these writers to the new version, and then run:")
    screen.items([f"{name}, by {some(managers)}" for name, managers in stale.writers.items()])
    for step in stale.steps:
        screen.command(step)


def _leftovers(screen: Screen, plan: Plan) -> None:
    if plan.old_revisions:
        screen.action("Mend the revisions that Helm could not roll back to", blocks=False)
        screen.items(
            [
                f"{old.release}, revision {some([str(number) for number in old.revisions])}: "
                f"{some(old.apis, 3)}"
                for old in plan.old_revisions
            ]
        )
        screen.command(plan.release_migration)


def _hidden_from_charts(screen: Screen, tests: list[ChartTest]) -> None:
    if tests:
        screen.action("Keep what these charts test for", blocks=True)
        screen.line("This policy hides it. Turn protectCharts on, or use `--charts -o config`.")
        screen.items([f"{_place(test)}: {some(test.apis, 3)}" for test in tests])


def _changed_charts(screen: Screen, tests: list[ChartTest]) -> None:
    screen.bullets(
        "Charts that test for what the target removes, and may then render differently",
        [f"{_place(t)}: {some(t.removed_by_target, 3)}" for t in tests if t.removed_by_target],
    )
    screen.bullets(
        "Charts that compute what they test for", [_place(t) for t in tests if not t.apis]
    )


def _place(test: ChartTest) -> str:
    return f"{test.application}, {test.file}:{test.line}"


def _callers(screen: Screen, counts: list[RequestCount]) -> None:
    for api, group in groupby(counts, lambda each: each.api):
        callers = list(group)
        screen.action(f"Stop the calls to {api}", blocks=callers[0].blocks)
        remover = callers[0].removed_in or "Its vendor"
        screen.line(f"{remover} removes it. In the last 24 hours, OpenShift counted:")
        screen.items(
            [
                f"{c.requests} by {f'{c.user_agent} as {c.user}' if c.user else 'unnamed callers'}"
                for c in callers
            ]
        )


def _changes(screen: Screen, plan: Plan) -> None:
    if not plan.changes:
        screen.heading("Discovery does not change.")
        return
    kinds: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for change in plan.changes:
        version = api_version(change.group, change.version)
        kinds[version, change.verdict, change.reason].append(change.kind or change.resource)
    screen.heading("What changes in discovery")
    for (version, verdict, reason), names in list(kinds.items())[:MAX_CHANGES]:
        screen.line(f"{version}: {verdict}, {reason}")
        screen.line("all of it" if names == ["*"] else some(sorted(names)), style="dim", indent=6)
    if len(kinds) > MAX_CHANGES:
        screen.line(f"And {len(kinds) - MAX_CHANGES} more; -o json lists all.")
    risks = [
        f"{api_version(c.group, c.version)} {c.kind}: {c.warning}"
        for c in plan.changes
        if c.warning
    ]
    screen.bullets("Twins that a rule hides", risks)
