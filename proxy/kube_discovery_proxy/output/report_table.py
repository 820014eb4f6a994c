"""A report for people: the verdict, and then what to fix."""

from collections import Counter, defaultdict
from datetime import datetime

from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.coverage import GapCause, Outcome, Source
from kube_discovery_proxy.output.screen import MAX_LISTED, NOT_JUDGED, Screen
from kube_discovery_proxy.policy.hiding_less import BYPASSED
from kube_discovery_proxy.text import count, some
from kube_discovery_proxy.traffic.flagging import Status
from kube_discovery_proxy.traffic.report import ApiRow, CallerRow, Report

_CLOUDS = {
    "GKE": "With no further such call, GKE can resume automatic upgrades on {}.",
    "AKS": "With no further such write, AKS can allow the upgrade on {}.",
}


def show(screen: Screen, report: Report) -> None:
    if not report.remote_clusters:
        _cluster(screen, report)
        return
    fleet = sorted(
        [report, *report.remote_clusters], key=lambda cluster: not cluster.is_itself_blocked
    )
    outcomes = Counter(cluster.own_outcome for cluster in fleet)
    unsure = f"{outcomes[Outcome.UNCERTAIN]} of {len(fleet)} clusters"
    screen.verdict(
        report.outcome,
        blocked=f"{outcomes[Outcome.BLOCKED]} of {len(fleet)} clusters",
        uncertain=f"Not all was read, on {unsure}. No call that was read blocks any.",
        clear=f"No API call so far blocks any of {len(fleet)} clusters; {NOT_JUDGED}.",
    )
    screen.table(
        ("cluster", "release", "target", "verdict"),
        [
            (cluster.remote_cluster or "(local)", cluster.server, cluster.target, _verdict(cluster))
            for cluster in fleet
        ],
    )
    screen.line("-o json has the deprecations and the notices of every cluster.")
    for member in fleet:
        to_do = member.stuck_applications or member.list_failing or member.unreachable
        if member.blockers or to_do or member.refused_deletes or member is report:
            screen.heading(f"== {member.remote_cluster or 'The local cluster'}")
            _cluster(screen, member)


def _verdict(report: Report) -> str:
    if report.refused_deletes and not report.blockers:
        return f"blocked by {count(len(report.refused_deletes), 'held delete')}"
    if report.own_outcome is Outcome.BLOCKED:
        callers = (caller for row in report.apis if row.blocks for caller in row.callers)
        clients = {caller.user_agent.partition("/")[0] or caller.user for caller in callers}
        return f"blocked by {some(sorted(clients), 2)}"
    if report.own_outcome is Outcome.CLEAR:
        return "no application" if report.is_elsewhere else "no call blocks it"
    if report.unreachable:
        return f"cannot be reached ({report.unreachable})"
    return "in another shard" if report.is_elsewhere else "not all was read"


def _cluster(screen: Screen, report: Report) -> None:
    _head(screen, report)
    for row in report.apis:
        if not row.needs_no_fix:
            _api(screen, row)
    own = [
        f"{row.api}: {count(row.kubernetes_own, 'call')}"
        for row in report.apis
        if row.kubernetes_own
    ]
    screen.bullets("Called by Kubernetes' own controllers, which need no fix", own)
    failing = [f"{n.message} The error: {n.error}. {n.next_step}" for n in report.list_failing]
    screen.bullets("Lists that fail for Argo CD", failing)
    refused = [f"{held.message} {held.next_step}" for held in report.refused_deletes]
    screen.bullets("Deletes that the prune guard is holding", refused)
    stuck = [f"{stuck.message} {stuck.next_step}" for stuck in report.stuck_applications]
    screen.bullets("Applications that the policy stops", stuck)
    screen.gaps(report.coverage)
    notices = [f"{n.message} {n.next_step}" for n in report.hiding_less if n.cause not in BYPASSED]
    screen.bullets("Why discovery shows more than the mode asks", notices)


def _head(screen: Screen, report: Report) -> None:
    blockers = [row for row in report.apis if row.blocks]
    by_vendor = [str(row.api) for row in blockers if row.removed_by == Remover.VENDOR]
    by_target = [str(row.api) for row in blockers if row.removed_by != Remover.VENDOR]
    causes = [f"{report.target or 'the target'} removes {some(by_target)}"] if by_target else []
    causes += [f"a vendor removes {some(by_vendor)}"] if by_vendor else []
    if report.refused_deletes:
        causes.append(f"the prune guard is holding {count(len(report.refused_deletes), 'delete')}")
    uncertain = f"Not all was read. No call that was read blocks {report.target or 'the release'}."
    for gap in report.coverage.gaps:
        if gap.source == Source.PROXY and gap.cause in (GapCause.FAILED, GapCause.EMPTY):
            uncertain = f"No verdict: {gap.message[0].lower()}{gap.message[1:]}"
    screen.verdict(
        report.own_outcome,
        blocked=", and ".join(causes),
        uncertain=uncertain,
        clear=f"No API call so far blocks {report.target or 'the release'}; {NOT_JUDGED}.",
    )
    since = _time(report.watching_since)
    if report.cluster:
        screen.line(f"The cluster is {report.cluster}.")
    screen.line(f"This spans {_duration(report.watching_seconds)}, from {since}.")
    for cloud in report.last_counted if by_target else ():
        screen.line(_CLOUDS[cloud].format(_time(report.clean_at[cloud])))
    screen.line(report.scope)


def _api(screen: Screen, row: ApiRow) -> None:
    action = f"Replace {row.api} with {row.replacement}"
    action = action if row.replacement else f"Stop using {row.api}"
    removed = row.status is Status.REMOVED
    screen.action(action, blocks=removed)
    if removed:
        by_vendor = row.removed_by == Remover.VENDOR or not row.removed_in
        what = "Removed by its vendor" if by_vendor else f"Removed in {row.removed_in}"
    else:
        what = row.status.value.capitalize()
        release = row.removed_in or row.vendor_release
        what += f", removed in {release}" if release else ""
    screen.line(f"{what}. {row.forwarded} forwarded, {row.denied} denied.")
    if row.not_served:
        screen.line(f"Broken already: the server answered {row.not_served} of them with 404.")
    screen.line(f"First seen {_time(row.first_seen)}, last {_time(row.last_seen)}.")

    # No table: a controller's user agent and service account alone fill 80 columns.
    listed = [c for c in row.callers if not c.kubernetes_own][:MAX_LISTED]
    verbs = defaultdict(list)
    for caller in listed:
        verbs[caller.user_agent.partition(" ")[0], caller.user].append(_calls(caller))
    for (client, user), calls in verbs.items():
        screen.line(f"- {client or 'A client with no name'}{f' as {user}' if user else ''}", hang=2)
        screen.line(", ".join(calls), indent=6)
    named = row.kubernetes_own + sum(c.forwarded + c.denied for c in listed)
    if others := row.forwarded + row.denied - named:
        screen.line(f"And {count(others, 'request')} by other callers.")
    if row.objects:
        names = [
            "/".join(filter(None, (o.namespace, o.name))) if o.name else _unnamed(o.namespace)
            for o in row.objects
        ]
        more = ", and others" if row.unlisted_object_requests else ""
        screen.line(f"Objects: {some(names)}{more}")
    if row.sweeps:
        screen.line(f"Lists and watches that name no object, as a sweep makes: {row.sweeps}")
    if row.remedy:
        screen.line(row.remedy)


def _calls(caller: CallerRow) -> str:
    denied = f" ({caller.denied} denied)" if caller.denied else ""
    return f"{caller.forwarded + caller.denied} {caller.verb}{denied}"


def _unnamed(namespace: str) -> str:
    return f"(unnamed, in {namespace})" if namespace else "(unnamed)"


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def _duration(seconds: int) -> str:
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return count(seconds // size, unit)
    return count(seconds, "second")
