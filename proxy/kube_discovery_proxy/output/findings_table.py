"""The result of `plan` or `scan` for people: the verdict, the steps, then what is not known."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, zip_longest

from kube_discovery_proxy.apis.names import api_version
from kube_discovery_proxy.coverage import Outcome
from kube_discovery_proxy.findings.discovery_changes import DiscoveryChange
from kube_discovery_proxy.findings.finding import Finding, Place, Problem, Step
from kube_discovery_proxy.output import fleet_table, verdict
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.remedies import joined
from kube_discovery_proxy.output.screen import STYLES, Screen
from kube_discovery_proxy.text import count, some

# A cluster with hundreds of CRDs would push what the user must do off the screen.
MAX_CHANGES = 30
# Of findings and their places, in a clear result that is to fit on a screen.
MAX_LATER_LINES = 4

_STEPS = {
    Step.INSTALL_BOTH: "Install a release that serves both versions",
    Step.MOVE_WRITERS: "Move what writes the old version",
    Step.MOVE_RULES: "Move the admission rules that name it",
    Step.MIGRATE: "Migrate what the cluster has stored",
    Step.INSTALL: "Install the release",
}
_RELEASE_NOTES = (
    "Read the vendor's release notes, since its controller may refuse what its CRDs allow."
)


def show(
    screen: Screen, answer: Answer, *, with_changes: bool = False, in_full: bool = True
) -> None:
    """Show a result. Unless `in_full`, a clear one is cut to fit on a screen."""
    result = answer.result
    _verdict(screen, answer)
    # In a fleet, each cluster has its own next step. What is not due on one has no command for it.
    due = [f for f in result.blockers if answer.is_fleet or not result.is_waiting(f)]
    earlier = (finding for finding in due if finding.step is not Step.INSTALL)
    for step, group in groupby(earlier, lambda finding: finding.step):
        findings = list(group)
        screen.heading(step_heading(step, findings), "red")
        _findings(screen, answer, findings)
    if waiting := len(result.blockers) - len(due):
        screen.heading("Then plan again")
        so_far = count(waiting, "finding")
        screen.line(f"The next steps are not due before that. So far they have {so_far}.")
    elif _has_a_last_step(answer):
        _install(screen, answer)
    if later := [finding for finding in result.findings if not finding.blocks]:
        screen.heading("Later, since these do not block", "yellow")
        is_long = len(later) + sum(len(finding.places) for finding in later) > MAX_LATER_LINES
        if is_long and not in_full and result.outcome is Outcome.CLEAR:
            _in_short(screen, later)
        else:
            _findings(screen, answer, later)
    if answer.unowned:
        screen.heading("Owned by no project, and so no part of this share", "yellow")
        _findings(screen, answer, list(answer.unowned))
    if with_changes:
        _changes(screen, answer.changes)
    screen.gaps(result.coverage)


def _has_a_last_step(answer: Answer) -> bool:
    if any(finding.step is Step.INSTALL for finding in answer.result.blockers):
        return True
    has_crds = answer.upgrades is None or any(upgrade.crds for upgrade in answer.upgrades)
    return bool(answer.invocation.cluster) and answer.is_vendors and has_crds


def _in_short(screen: Screen, findings: list[Finding]) -> None:
    for finding in findings[:MAX_LATER_LINES]:
        screen.item(f"{finding.api} is {finding.status} in {count(len(finding.places), 'place')}.")
    more = len(findings) - MAX_LATER_LINES
    screen.line(
        f"{f'And {more} more. ' if more > 0 else ''}`--fail-on deprecated` shows them in full."
    )


def step_heading(step: Step, findings: Sequence[Finding]) -> str:
    if step is Step.MOVE_WRITERS and all(found.status is Problem.PRUNED for found in findings):
        return f"Step {step}: Deal with what the upgrade would delete"
    return f"Step {step}: {_STEPS[step]}"


def _install(screen: Screen, answer: Answer) -> None:
    own = [finding for finding in answer.result.blockers if finding.step is Step.INSTALL]
    screen.heading(step_heading(Step.INSTALL, own), "red" if own else "")
    _findings(screen, answer, own)
    first = "First plan again, to see that nothing blocks. " if answer.result.blockers else ""
    screen.line(first + _RELEASE_NOTES)
    for note in answer.result.notes:
        if note.remedies:
            screen.line(note.text)
        for command in answer.commands(note.remedies):
            screen.command(command)


def _verdict(screen: Screen, answer: Answer) -> None:
    screen.heading(verdict.first_line(answer), STYLES[answer.result.outcome])
    screen.line(verdict.what_was_read(answer))
    if answer.is_fleet:
        fleet_table.show(screen, answer)
    elif answer.invocation.cluster:
        screen.line(f"The cluster is {answer.invocation.cluster}, at {answer.view.server}.")


def _findings(screen: Screen, answer: Answer, findings: list[Finding]) -> None:
    """Show some findings, and then their advice and their commands, each once."""
    for finding, following in zip_longest(findings, findings[1:]):
        screen.subheading(finding.action)
        if finding.places or not following or following.message != finding.message:
            screen.line(finding.message, indent=4)
        screen.items(lines_of(answer, answer.places(finding)), indent=4)
    migrations = [finding for finding in findings if finding.step is Step.MIGRATE]
    others = [finding for finding in findings if finding.step is not Step.MIGRATE]
    for advice in dict.fromkeys(finding.advice for finding in findings):
        if advice:
            screen.line(advice)
        _commands(screen, answer, [finding for finding in others if finding.advice == advice])
    if any(finding.remedies for finding in migrations):
        screen.line("Run:")
        _commands(screen, answer, migrations)


def _commands(screen: Screen, answer: Answer, findings: list[Finding]) -> None:
    for command in answer.commands(joined(r for finding in findings for r in finding.remedies)):
        screen.command(command)


def lines_of(answer: Answer, places: Sequence[Place]) -> list[str]:
    """Give one line to each application or release, and to each other place."""
    held: defaultdict[str, list[str]] = defaultdict(list)
    for place in places:
        where = f"{place.file}:{place.line}" if place.line else place.file
        writer = place.last_writer and f"by {place.last_writer}"
        detail = f"({place.detail})" if place.detail and (place.object or writer) else place.detail
        text = " ".join(filter(None, (where, place.object, writer, detail)))
        holder = place.application or (place.release and f"Helm release {place.release}")
        if answer.is_fleet:
            project = place.project and f"project {place.project}"
            holder = ", ".join(filter(None, (place.cluster, project, holder)))
        if holder:
            held[holder] += filter(None, [text])
        elif text:
            held.setdefault(text, [])
    return [f"{holder}: {some(own, 3)}" if own else holder for holder, own in held.items()]


def _changes(screen: Screen, changes: list[DiscoveryChange]) -> None:
    kinds: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for change in changes:
        version = api_version(change.group, change.version)
        kinds[version, change.verdict, change.reason].append(change.kind or change.resource)
    screen.heading("What changes in discovery" if changes else "Discovery does not change.")
    for (version, state, reason), names in list(kinds.items())[:MAX_CHANGES]:
        screen.line(f"{version}: {state}, {reason}")
        screen.line("all of it" if names == ["*"] else some(sorted(names)), style="dim", indent=6)
    if len(kinds) > MAX_CHANGES:
        screen.line(f"And {len(kinds) - MAX_CHANGES} more; -o json lists all.")
    risks = [
        f"{api_version(c.group, c.version)} {c.kind}: {c.warning}" for c in changes if c.warning
    ]
    screen.bullets("Twins that a rule hides", risks)
