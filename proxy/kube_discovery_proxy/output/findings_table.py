"""The result of `plan` or `scan` for people: the verdict, the steps, then what is not known."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, zip_longest

from kube_discovery_proxy.apis.names import api_version
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.coverage import Source
from kube_discovery_proxy.findings.discovery_changes import DiscoveryChange
from kube_discovery_proxy.findings.finding import Finding, Place, Problem, Step
from kube_discovery_proxy.findings.remedies import ScanForVendor
from kube_discovery_proxy.output import documents
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.markdown import screen_for
from kube_discovery_proxy.output.remedies import joined
from kube_discovery_proxy.output.screen import NOT_JUDGED, Screen
from kube_discovery_proxy.text import count, some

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


def show(screen: Screen, answer: Answer, *, with_changes: bool = False) -> None:
    result = answer.result
    _verdict(screen, answer)
    due = [finding for finding in result.blockers if not result.is_waiting(finding)]
    earlier = (finding for finding in due if finding.step is not Step.INSTALL)
    for step, findings in groupby(earlier, lambda finding: finding.step):
        screen.heading(f"Step {step}: {_STEPS[step]}", "red")
        _findings(screen, answer, list(findings))
    if waiting := len(result.blockers) - len(due):
        screen.heading("Then plan again")
        so_far = count(waiting, "finding")
        screen.line(f"The next steps are not due before that. So far they have {so_far}.")
    elif answer.invocation.cluster and (answer.is_vendors or Step.INSTALL in {f.step for f in due}):
        _install(screen, answer)
    if later := [finding for finding in result.findings if not finding.blocks]:
        screen.heading("Later, since these do not block", "yellow")
        _findings(screen, answer, later)
    if with_changes:
        _changes(screen, answer.changes)
    screen.gaps(result.coverage)


def _install(screen: Screen, answer: Answer) -> None:
    own = [finding for finding in answer.result.blockers if finding.step is Step.INSTALL]
    screen.heading(f"Step {Step.INSTALL}: Install the release", "red" if own else "")
    _findings(screen, answer, own)
    first = "First plan again, to see that nothing blocks. " if answer.result.blockers else ""
    screen.line(first + _RELEASE_NOTES)
    for note in answer.result.notes:
        if note.remedies:
            screen.line(note.text)
        for remedy in note.remedies:
            screen.command(answer.invocation.spell(remedy))


def _verdict(screen: Screen, answer: Answer) -> None:
    result = answer.result
    aside = _aside(answer)
    unjudged = "the vendor's controller was not judged" if answer.is_vendors else NOT_JUDGED
    screen.verdict(
        result.outcome,
        blocked=_blocked(answer) + aside,
        uncertain=f"Not all was read. Nothing that was read blocks {answer.goal}{aside}.",
        clear=f"No API blocks {answer.goal}{aside}; {unjudged}.",
    )
    read = [count(result.read[key], noun) for key, noun in _READ.items() if key in result.read]
    screen.line(f"Read: {', '.join(read) or 'no manifest'}. {result.coverage.ignored}")
    if answer.invocation.cluster:
        screen.line(f"The cluster is {answer.invocation.cluster}, at {answer.view.server}.")


def _blocked(answer: Answer) -> str:
    blockers = answer.result.blockers
    if answer.is_vendors:
        steps = {finding.step for finding in blockers}
        return f"{count(len(steps), 'step')} to take before {answer.goal}"
    # A vendor's removal, or what the policy hides, stands against something else.
    by_target = any(
        finding.status is not Problem.HIDDEN and finding.removed_by != Remover.VENDOR
        for finding in blockers
    )
    against = answer.goal if by_target else "this policy or a vendor's upgrade"
    return f"{count(len(blockers), 'thing')} to fix for {against}"


def _aside(answer: Answer) -> str:
    """Count the vendors' removals that nobody has asked about, for the first line."""
    remedies = (remedy for finding in answer.result.findings for remedy in finding.remedies)
    unasked = sum(isinstance(remedy, ScanForVendor) for remedy in remedies)
    if not unasked or answer.is_vendors:
        return ""
    return f", and vendors have removed {count(unasked, 'API')} in these files"


def _findings(screen: Screen, answer: Answer, findings: list[Finding]) -> None:
    """Show some findings, and then their advice and their commands, each once."""
    for finding, following in zip_longest(findings, findings[1:]):
        screen.subheading(finding.action)
        if finding.places or not following or following.message != finding.message:
            screen.line(finding.message, indent=4)
        screen.items(_places(answer.places(finding)), indent=4)
    migrations = [finding for finding in findings if finding.step is Step.MIGRATE]
    others = [finding for finding in findings if finding.step is not Step.MIGRATE]
    for advice in dict.fromkeys(finding.advice for finding in findings if finding.advice):
        screen.line(advice)
        _commands(screen, answer, [finding for finding in others if finding.advice == advice])
    if any(finding.remedies for finding in migrations):
        screen.line("Run:")
        _commands(screen, answer, migrations)


def _commands(screen: Screen, answer: Answer, findings: list[Finding]) -> None:
    for remedy in joined(remedy for finding in findings for remedy in finding.remedies):
        screen.command(answer.invocation.spell(remedy))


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


def print_in(output_format: str, answer: Answer, *, with_changes: bool = False) -> None:
    if screen := screen_for(output_format):
        show(screen, answer, with_changes=with_changes)
    else:
        documents.dump(answer.document(), output_format)
