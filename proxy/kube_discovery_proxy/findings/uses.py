"""The finding for a use of an API. It is the same whichever source has found the use."""

from collections.abc import Container, Iterator

from kube_discovery_proxy.apis import lifecycle, vendors
from kube_discovery_proxy.apis.lifecycle import Lifecycle
from kube_discovery_proxy.apis.names import Api, Kind
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.findings.finding import Finding, Problem, Step
from kube_discovery_proxy.policy.verdicts import SHOWN, PolicyView, State, Verdict
from kube_discovery_proxy.traffic import flagging
from kube_discovery_proxy.traffic.flagging import Status

_STOPS_SYNCING = "Under this policy these stop syncing; `-o config` prints one that keeps them."
_INSTALL_BOTH = (
    "Keep the objects, and first install a release of the vendor's that serves a newer version "
    "beside the old one. Plan for that release before you install it, since it may have steps of "
    "its own. If there is none, follow the vendor's upgrade notes."
)


def finding(view: PolicyView, kind: Kind, deprecated: Container[Kind] = ()) -> Finding | None:
    """Judge a kind that something uses. `deprecated` has the kinds that CRDs so mark."""
    api = view.api_of(kind)
    warned = Lifecycle(kind.kind) if kind in deprecated else None
    if not (flag := flagging.flag(view, api, warned, kind.kind, may_be_gone=True)):
        return None
    verdict = effect(view, api, kind.kind)
    if flag.status is Status.REMOVED:
        status, message = Problem.REMOVED, flag.finding
    elif verdict.hidden:
        status, message = Problem.HIDDEN, f"{kind.spelled} is hidden ({verdict.reason})"
    elif view.is_twin(api):
        unwatched = ", so it is not watched or pruned" if verdict.state is State.UNWATCHED else ""
        status, message = Problem.TWIN, f"{kind.spelled} is a twin{unwatched}"
    elif flag.status is Status.DEPRECATED:
        later = f", and {flag.removed_in} removes it" if flag.removed_in else ""
        status, message = Problem.DEPRECATED, flag.finding + later
    else:
        return None

    if flag.replacement:
        action = f"Rewrite {kind} as {flag.replacement}"
    elif status is Problem.HIDDEN:
        action = f"Let the policy keep {kind}"
    else:  # to take a vendor's objects out of Git would delete them
        action = f"Drop {kind}" if kind in lifecycle.BY_KIND else f"Find what replaces {kind}"
    remover = Remover.KUBERNETES if flag.removed_in else Remover.VENDOR * bool(flag.vendor_release)
    return Finding(
        api=str(kind),
        status=status,
        removed_by=flag.removed_by or remover,
        removed_in=str(flag.removed_in or flag.vendor_release),
        replacement=flag.replacement,
        blocks=status in (Problem.REMOVED, Problem.HIDDEN),
        step=Step.MOVE_WRITERS,
        action=action,
        message=f"{message}.",
        advice=_STOPS_SYNCING if verdict.hidden and view.catalog else "",
    )


def is_removed(view: PolicyView, kind: Kind) -> bool:
    ending = view.removals.ending(view.api_of(kind), kind.kind, may_be_gone=True)
    return bool(ending and ending.is_due)


def is_orphan(view: PolicyView, kind: Kind) -> bool:
    """Whether a custom resource is served in no version, as when its CRD has been deleted."""
    versions = (kind._replace(version=each.name) for each in view.catalog.get(kind.group, ()))
    return lifecycle.is_custom(kind.group) and not any(map(view.serves, versions))


def install_first(view: PolicyView, found: Finding) -> Iterator[Finding]:
    """Ask for a release in between, if the cluster serves nothing to move a vendor's kind to."""
    old, new = map(lifecycle.parse_kind, (found.api, found.replacement or found.api))
    if found.removed_by == Remover.VENDOR and found.status is Problem.REMOVED:
        if new != old and view.serves(new):
            return
        since = vendors.first_serving(old, new)
        yield Finding(
            api=found.api,
            status=found.status,
            removed_by=found.removed_by,
            removed_in=found.removed_in,
            replacement=found.replacement,
            blocks=True,
            step=Step.INSTALL_BOTH,
            action=f"Get {new if new != old else 'a newer version'} served, beside {old.version}"
            + f" of {old.kind}" * (new == old),
            message=f"{since} serves both." if since else "This cluster does not serve that yet.",
            advice=_INSTALL_BOTH,
        )


def effect(view: PolicyView, api: Api, kind: str = "") -> Verdict:
    """Tell what a client is really shown. In `observe` a verdict has no effect."""
    return view.verdict(api, kind) if view.policy.filters else SHOWN
