"""A report for people: what to fix first, and the verdict last."""

from collections import defaultdict
from datetime import datetime

from kube_discovery_proxy.commands.screen import MAX_LISTED, Screen, count, some
from kube_discovery_proxy.core.flagging import Status
from kube_discovery_proxy.core.report import ApiRow, CallerRow, Report


def show(report: Report, *, stderr: bool) -> None:
    screen = Screen(stderr=stderr)
    for row in report.apis:
        _api(screen, row)

    target = report.target or "the target"
    if report.blockers:
        screen.heading(f"Blocked: {target} removes {some(report.blockers)}.", "red")
    elif report.target:
        screen.heading(f"No call so far blocks {target}.", "green")
    else:
        screen.heading("No verdict: the proxy has not reached the cluster. See its log.", "yellow")
    since = _time(report.watching_since)
    screen.line(f"Watching for {_duration(report.watching_seconds)}, since {since}.")
    for cloud, window in (("GKE", "30 days"), ("AKS", "12 hours")):
        screen.line(
            f"{cloud}'s {window} are clean on {_time(report.clean_at[cloud])} at the earliest."
        )
    screen.line(report.scope)


def _api(screen: Screen, row: ApiRow) -> None:
    action = f"Replace {row.api} with {row.replacement}"
    action = action if row.replacement else f"Stop using {row.api}"
    removed = row.status is Status.REMOVED
    screen.action(action, blocks=removed)
    if removed:
        what = f"Removed in {row.removed_in}" if row.removed_in else "Listed under removals"
    else:
        what = row.status.value.capitalize()
        what += f", removed in {row.removed_in}" if row.removed_in else ""
    screen.line(f"{what}. {row.forwarded} forwarded, {row.denied} denied.")
    screen.line(f"First seen {_time(row.first_seen)}, last {_time(row.last_seen)}.")

    # No table: a controller's user agent and service account alone fill 80 columns.
    listed, verbs = row.callers[:MAX_LISTED], defaultdict(list)
    for caller in listed:
        verbs[caller.user_agent.partition(" ")[0], caller.user].append(_calls(caller))
    for (client, user), calls in verbs.items():
        screen.line(f"- {client or 'A client with no name'}{f' as {user}' if user else ''}")
        screen.line(", ".join(calls), indent=6)
    if others := row.forwarded + row.denied - sum(c.forwarded + c.denied for c in listed):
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
