"""A plan for people: what to fix first, then what changes, then what is not known."""

from collections import defaultdict

from kube_discovery_proxy.commands.screen import MAX_LISTED, Screen, count, some
from kube_discovery_proxy.core.api import api_version
from kube_discovery_proxy.core.plan import Outcome, Plan, Sweep, Use
from kube_discovery_proxy.core.release import Release

# A cluster with hundreds of CRDs would push what the user must do off the screen.
MAX_CHANGES = 30


def show(plan: Plan) -> None:
    screen = Screen()
    _verdict(screen, plan)
    read = f"{count(plan.applications_read, 'application')} read, in mode {plan.policy['mode']}."
    screen.line(read + (' See also "Not read" below.' if plan.not_read else ""))

    for sweep in plan.sweeps:
        _sweep(screen, sweep)
    for use in plan.uses:
        _use(screen, use)
    if plan.requested:
        screen.heading("Called by someone since this apiserver started")
        screen.line("These callers need not go through the proxy; the audit log names them.")
        screen.table(
            ("api", "removed in", "by the target"),
            [(r.api, r.removed_in, "yes" if r.removed_by_target else "") for r in plan.requested],
        )
    screen.hiding_less(plan.hiding_less)
    _changes(screen, plan)
    screen.bullets("Rules to look at", plan.rule_warnings)
    screen.bullets("Rules that match nothing", plan.unmatched_rules)
    screen.bullets("Not read", plan.not_read)
    screen.bullets("What a plan cannot see", plan.blind_spots)


def _verdict(screen: Screen, plan: Plan) -> None:
    ahead = Release.parse(plan.target) > Release.parse(plan.server)
    goal = f"the upgrade from {plan.server} to {plan.target}"
    goal = goal if ahead else f"{plan.server}, which has reached the target {plan.target}"
    if plan.blocked:
        things = count(len(plan.sweeps) + sum(use.blocks for use in plan.uses), "thing")
        screen.heading(f"Blocked: {things} to fix for {goal}.", "red")
    elif called := sum(entry.removed_by_target for entry in plan.requested):
        screen.heading(
            f"Not clear yet: no application or sweep stands against {goal}, but someone has "
            f"called {count(called, 'API')} that the target removes.",
            "yellow",
        )
    elif plan.outcome is Outcome.UNCERTAIN:
        screen.heading(f"Not all was read. Nothing that was read blocks {goal}.", "yellow")
    else:
        screen.heading(f"Nothing that was read blocks {goal}.", "green")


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
    action = f"Rewrite {use.api} as {use.replacement}" if use.replacement else f"Drop {use.api}"
    if use.problem == "hidden" and not use.replacement:
        action = f"Keep or drop {use.api}"
    screen.action(action, blocks=use.blocks)
    screen.line(f"{use.message}.")
    if use.breaks:
        screen.line("Under this policy these stop syncing; `-o config` prints one that keeps them.")
    listed = list(use.applications.items())[:MAX_LISTED]
    screen.table(("application", "objects"), [(name, some(objects, 3)) for name, objects in listed])
    if more := len(use.applications) - len(listed):
        screen.line(f"And {count(more, 'more application')}; -o json lists all.")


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
