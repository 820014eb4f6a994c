"""The result of `plan` or `scan` for people: the verdict, the steps, then what is not known."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from kube_discovery_proxy.apis.names import api_version
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.check import invocation
from kube_discovery_proxy.coverage import Source
from kube_discovery_proxy.findings.discovery_changes import DiscoveryChange
from kube_discovery_proxy.findings.finding import Finding, Place, Problem, Result, Step
from kube_discovery_proxy.output.screen import NOT_JUDGED, Screen, some
from kube_discovery_proxy.text import count

# A cluster with hundreds of CRDs would push what the user must do off the screen.
MAX_CHANGES = 30

_STEPS = {
    Step.INSTALL_BOTH: "Install a release that serves both versions",
    Step.MOVE_WRITERS: "Move what writes the old version",
    Step.MOVE_RULES: "Move the admission rules that name it",
    Step.MIGRATE: "Migrate what the cluster has stored",
}
_RELEASE_NOTES = (
    "Read the vendor's release notes, since its controller may refuse what its CRDs allow."
)
_READ = {
    Source.APPLICATIONS: "application",
    Source.HELM_RELEASES: "Helm release",
    Source.FILES: "file",
    Source.CHARTS: "chart",
}


def show(screen: Screen, result: Result, *, with_changes: bool = False) -> None:
    _verdict(screen, result)
    due = result.blockers[: len(result.blockers) - len(result.waiting)]
    for step, findings in groupby(due, lambda each: each.step):
        screen.heading(f"Step {step}: {_STEPS[step]}", "red")
        _findings(screen, list(findings))
    if result.waiting:
        screen.heading("Then plan again")
        waiting = count(len(result.waiting), "finding")
        screen.line(f"The next steps are not due before that. So far they have {waiting}.")
    elif result.is_vendors and "server" in result.about:
        screen.heading(f"Step {Step.INSTALL}: Install the release")
        screen.line(
            f"{'First plan again, to see that nothing blocks. ' * bool(due)}{_RELEASE_NOTES}"
        )
        for note in result.closing:
            screen.line(note.text)
            screen.command(note.command)
    if later := [each for each in result.findings if not each.blocks]:
        screen.heading("Later, since these do not block", "yellow")
        _findings(screen, later)
    if with_changes:
        _changes(screen, result.about["changes"])
    screen.gaps(result.coverage)


def _verdict(screen: Screen, result: Result) -> None:
    blockers, goal, coverage = result.blockers, result.goal, result.coverage
    # A vendor's removal, or what the policy hides, stands against something else.
    by_target = any(
        each.status is not Problem.HIDDEN and each.removed_by != Remover.VENDOR for each in blockers
    )
    against = goal if by_target else "this policy or a vendor's upgrade"
    blocked = f"{count(len(blockers), 'thing')} to fix for {against}"
    if result.is_vendors:
        blocked = f"{count(len({each.step for each in blockers}), 'step')} to take before {goal}"
    unjudged = "the vendor's controller was not judged" if result.is_vendors else NOT_JUDGED
    screen.verdict(
        result.outcome,
        blocked=blocked + result.aside,
        uncertain=f"Not all was read. Nothing that was read blocks {goal}{result.aside}.",
        clear=f"No API blocks {goal}{result.aside}; {unjudged}.",
    )
    read = [count(coverage.read[key], noun) for key, noun in _READ.items() if key in coverage.read]
    screen.line(f"Read: {', '.join(read) or 'no manifest'}. {coverage.ignored}")
    if cluster := result.about.get("cluster"):
        screen.line(f"The cluster is {cluster}, at {result.about['server']}.")


def _findings(screen: Screen, findings: list[Finding]) -> None:
    """Show some findings, and then their advice and their commands, each once."""
    for each, following in zip(findings, [*findings[1:], None], strict=True):
        screen.subheading(each.action)
        if each.places or not following or following.message != each.message:
            screen.line(each.message, indent=4)
        screen.items(_places(each.places), indent=4)
    for advice in dict.fromkeys(each.advice for each in findings if each.advice):
        screen.line(advice)
        own = (each for each in findings if each.advice == advice and each.step != Step.MIGRATE)
        for command in dict.fromkeys(command for each in own for command in each.commands):
            screen.command(command)
    migrations = (each for each in findings if each.step == Step.MIGRATE)
    if commands := invocation.joined(command for each in migrations for command in each.commands):
        screen.line("Run:")
        for command in commands:
            screen.command(command)


def _places(places: Sequence[Place]) -> list[str]:
    """Give one line to each application or release, and to each other place."""
    held: defaultdict[str, list[str]] = defaultdict(list)
    for place in places:
        where = f"{place.file}:{place.line}" if place.line else place.file
        writer = place.last_writer and f"by {place.last_writer}"
        detail = f"({place.detail})" if place.detail and (place.object or writer) else place.detail
        text = " ".join(filter(None, (where, place.object, writer, detail)))
        if holder := place.application or (place.release and f"Helm release {place.release}"):
            held[holder] += filter(None, [text])
        else:
            held.setdefault(text, [])
    return [f"{holder}: {some(own, 3)}" if own else holder for holder, own in held.items()]


def _changes(screen: Screen, changes: list[DiscoveryChange]) -> None:
    kinds: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for change in changes:
        version = api_version(change.group, change.version)
        kinds[version, change.verdict, change.reason].append(change.kind or change.resource)
    screen.heading("What changes in discovery" if changes else "Discovery does not change.")
    for (version, verdict, reason), names in list(kinds.items())[:MAX_CHANGES]:
        screen.line(f"{version}: {verdict}, {reason}")
        screen.line("all of it" if names == ["*"] else some(sorted(names)), style="dim", indent=6)
    if len(kinds) > MAX_CHANGES:
        screen.line(f"And {len(kinds) - MAX_CHANGES} more; -o json lists all.")
    risks = [
        f"{api_version(c.group, c.version)} {c.kind}: {c.warning}" for c in changes if c.warning
    ]
    screen.bullets("Twins that a rule hides", risks)
