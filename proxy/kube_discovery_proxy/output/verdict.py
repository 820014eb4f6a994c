"""The first line of a result, and the line that says what was read."""

from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.coverage import Outcome, Source
from kube_discovery_proxy.findings.finding import Problem
from kube_discovery_proxy.findings.remedies import ScanForVendor
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.screen import NOT_JUDGED
from kube_discovery_proxy.text import count, some

_READ = {
    Source.APPLICATIONS: "application",
    Source.HELM_RELEASES: "Helm release",
    Source.FILES: "file",
    Source.CHARTS: "chart",
}


def first_line(answer: Answer) -> str:
    if answer.upgrades is not None:
        line = _of_a_pull_request(answer)
    elif answer.is_fleet:
        line = _of_a_fleet(answer)
    else:
        line = _of_an_upgrade(answer)
    if answer.projects:
        line += f" That is the share of {some(answer.projects, 3)}."
    if answer.elsewhere:
        others = count(answer.elsewhere, "more Application")
        line += f" That is one cluster alone; --all-clusters judges those of {others}."
    return line


def what_was_read(answer: Answer) -> str:
    result = answer.result
    nouns = _READ | ({Source.FILES: "changed file"} if answer.upgrades is not None else {})
    read = [count(result.read[key], noun) for key, noun in nouns.items() if key in result.read]
    return f"Read: {', '.join(read) or 'no manifest'}. {result.coverage.ignored}".strip()


def _of_an_upgrade(answer: Answer) -> str:
    aside = _not_rendered(answer) + _unasked(answer)
    match answer.result.outcome:
        case Outcome.BLOCKED:
            return f"Blocked: {_blocked(answer)}{aside}."
        case Outcome.UNCERTAIN:
            return f"Not all was read. Nothing that was read blocks {answer.goal}{aside}."
    return f"No API blocks {answer.goal}{aside}; {_unjudged(answer)}."


def _of_a_fleet(answer: Answer) -> str:
    outcomes = [cluster.result.outcome for cluster in answer.clusters]
    whole = count(len(outcomes), "cluster")
    ready = outcomes.count(Outcome.CLEAR)
    aside = _not_rendered(answer)
    match answer.result.outcome:
        case Outcome.BLOCKED:
            waiting = f"{answer.goal} must wait on {outcomes.count(Outcome.BLOCKED)} of {whole}"
            return f"Blocked: {waiting}, and can go ahead on {ready}{aside}."
        case Outcome.UNCERTAIN:
            return f"Not all was read, so {answer.goal} is clear on {ready} of {whole}{aside}."
    return f"No API blocks {answer.goal} on {whole}{aside}; {_unjudged(answer)}."


def _of_a_pull_request(answer: Answer) -> str:
    upgrades = answer.upgrades or ()
    bumps = some([upgrade.title for upgrade in upgrades], 3) or "this change"
    aside = _not_rendered(answer)
    match answer.result.outcome:
        case Outcome.BLOCKED:
            places = sum(len(finding.places) or 1 for finding in answer.result.blockers)
            return f"Do not merge: {bumps} would do harm in {count(places, 'place')}{aside}."
        case Outcome.UNCERTAIN:
            return f"Cannot tell whether to merge: {bumps} could not be judged in full{aside}."
    if not upgrades:
        return "Nothing blocks the merge: it changes no release."
    crds = {name for upgrade in upgrades for name in upgrade.crds}
    if not crds:
        return f"Nothing blocks the merge: {bumps} would change no CRD."
    where = "the repository"
    if answer.clusters:
        where += f" or on {count(len(answer.clusters), 'cluster')}"
    changes = f"{bumps} would change {count(len(crds), 'CRD')}"
    return f"Nothing blocks the merge: {changes}, and harm no object in {where}{aside}."


def _unjudged(answer: Answer) -> str:
    return "the vendor's controller was not judged" if answer.is_vendors else NOT_JUDGED


def _not_rendered(answer: Answer) -> str:
    number = answer.result.not_rendered
    what = "chart or base" if number == 1 else "charts or bases"
    return f" ({number} {what} not rendered)" if number else ""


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


def _unasked(answer: Answer) -> str:
    """Count the vendors' removals that nobody has asked about, for the first line."""
    remedies = (remedy for finding in answer.result.findings for remedy in finding.remedies)
    unasked = sum(isinstance(remedy, ScanForVendor) for remedy in remedies)
    if not unasked or answer.is_vendors:
        return ""
    return f", and vendors have removed {count(unasked, 'API')} in these files"
