"""Why discovery shows more than the mode asks, and what to do about it."""

from collections.abc import Iterator, Mapping
from enum import StrEnum

import msgspec

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import GroupVersion, Kind, api_version
from kube_discovery_proxy.gitops.applications import NO_INVENTORY
from kube_discovery_proxy.policy import Mode
from kube_discovery_proxy.policy.verdicts import PolicyView, State
from kube_discovery_proxy.text import clip, count

_RESTART = "restart the controller's pod"
_NOTHING_TO_DO = "This needs no action: a sweep still takes only preferred versions."
_REPAIR = "Repair the application or delete it. This ends once it is compared without error."
_OLD_FLUX = (
    f"This ends once Flux writes its inventory, which older releases do not. {_NOTHING_TO_DO}"
)


class NoticeCause(StrEnum):
    BAD_POLICY = "bad_policy"
    DENY_OFF = "deny_off"
    SCAN_PENDING = "scan_pending"
    WATCH_FAILED = "watch_failed"
    APPLICATION_NOT_READ = "application_not_read"
    HELM = "helm"
    VERSION_IN_USE = "version_in_use"
    TWIN_SHOWN = "twin_shown"
    TWIN_UNUSED = "twin_unused"
    ROUTE_UNUSED = "route_unused"
    SECRETS_NOT_READ = "secrets_not_read"
    SECRET_NOT_COVERED = "secret_not_covered"


# With any of these, calls may go past the proxy.
BYPASSED = (
    NoticeCause.BAD_POLICY,
    NoticeCause.ROUTE_UNUSED,
    NoticeCause.SECRETS_NOT_READ,
    NoticeCause.SECRET_NOT_COVERED,
)


class Notice(msgspec.Struct, frozen=True):
    cause: NoticeCause
    message: str
    next_step: str
    # One application at fault, and the API, where the cause has them.
    application: str = ""
    api: str = ""


BAD_POLICY = Notice(
    NoticeCause.BAD_POLICY,
    "Nothing is hidden or denied, because the policy has mistakes. The prune guard is on.",
    f"Correct what the policy_mistake events in the log name, and {_RESTART}.",
)
DENY_OFF = Notice(
    NoticeCause.DENY_OFF,
    "Nothing is denied, because in a pod `deny` needs a targetVersion. Without one, the first "
    "restart after an upgrade would refuse what the release after it removes.",
    f"Set targetVersion in the policy, and {_RESTART}.",
)
HELM = Notice(
    NoticeCause.HELM,
    "Helm is shown every version, because a chart may test for any of them.",
    _NOTHING_TO_DO,
)
ROUTE_UNUSED = Notice(
    NoticeCause.ROUTE_UNUSED,
    "No remote cluster is covered, because the controller does not read its Secrets here.",
    "Install the sidecar from this release's deploy/, which sets the controller's KUBECONFIG.",
)
SECRETS_NOT_READ = Notice(
    NoticeCause.SECRETS_NOT_READ,
    "The cluster Secrets cannot be read, so a new or changed one does not work.",
    "See the cluster_secrets_not_read event in the log.",
)


def explain(view: PolicyView, shown_before: Mapping[Kind, str] = {}) -> list[Notice]:
    """Give every notice. `shown_before` has the `swept_twins` of earlier answers."""
    if not view.policy.filters:
        return []
    twins = dict(_twins(view, shown_before))
    return [
        *_everything(view),
        *twins.values(),
        *_versions(view, {kind.group_version for kind in twins}),
    ]


def swept_twins(view: PolicyView) -> dict[Kind, str]:
    """Find the twins that are shown in full, each with an application that needs it, if any."""
    return {
        kind: view.needs.kept.get(kind) or view.unread_user_of(api)
        for kind, api in lifecycle.BY_KIND.items()
        if view.is_twin(api)
        and view.picked(api.group, api.resource) == api.version
        and view.verdict(api).state is State.SHOWN
    }


def _everything(view: PolicyView) -> Iterator[Notice]:
    needs = view.needs
    if view.policy.mode is Mode.COMPATIBLE:
        return
    stays = "Every version stays, because"
    if needs.pending:
        yield Notice(
            NoticeCause.SCAN_PENDING, f"{stays} the applications are not read.", needs.pending
        )
        return
    if needs.stale:
        yield Notice(
            NoticeCause.WATCH_FAILED, f"{stays} applications are not followed.", needs.stale
        )
    if needs.unread:
        first = min(needs.unread)
        yield Notice(
            NoticeCause.APPLICATION_NOT_READ,
            f"{stays} the status of {first} ({needs.unread[first]}){_more(len(needs.unread))} "
            "does not tell what it uses.",
            _OLD_FLUX if needs.unread[first] == NO_INVENTORY else _REPAIR,
            first,
        )


def _twins(view: PolicyView, shown_before: Mapping[Kind, str]) -> Iterator[tuple[Kind, Notice]]:
    shown = swept_twins(view)
    for kind, application in sorted({**shown_before, **shown}.items()):
        api = lifecycle.BY_KIND[kind]
        if not view.group(api.group):
            continue  # an upgrade has removed it
        if kind in shown and (kind in view.needs.used or view.unread_user_of(api)):
            verb = "uses" if kind in view.needs.used else "may use"
            yield (
                kind,
                Notice(
                    NoticeCause.TWIN_SHOWN,
                    f"{kind} is listed and watched, because {application} {verb} it.",
                    f"Sync it as {lifecycle.TABLE[api].replacement}, and then {_RESTART}.",
                    application,
                    str(kind),
                ),
            )
        elif kind not in shown or kind in view.needs.kept:
            yield (
                kind,
                Notice(
                    NoticeCause.TWIN_UNUSED,
                    f"No application uses {kind} now, "
                    "but a controller that was shown it watches on.",
                    f"To end that, {_RESTART}.",
                    application,
                    str(kind),
                ),
            )


def _versions(view: PolicyView, explained: set[GroupVersion]) -> Iterator[Notice]:
    without = view.without_applications()
    used = {kind.group_version for kind in view.needs.used}
    for (group, version), application in sorted((view.in_use or {}).items()):
        plain = (group, version) not in explained and without.group(group).get(version)
        if plain and any(v.hidden and not v.by_rule for v in plain.resources.values()):
            api = clip(api_version(group, version))
            in_use = (group, version) in used
            first = "Sync it in the preferred version, and then" if in_use else "To hide it again,"
            yield Notice(
                NoticeCause.VERSION_IN_USE,
                f"{api} stays, because {application} {'uses' if in_use else 'has used'} it.",
                f"{first} {_RESTART}.",
                application,
                api,
            )


def _more(applications: int) -> str:
    return f" and {count(applications - 1, 'other')}" if applications > 1 else ""
