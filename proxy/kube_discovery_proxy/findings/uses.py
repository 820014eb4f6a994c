"""The finding for a use of an API. It is the same whichever source has found the use."""

from collections.abc import Callable, Container, Iterator, Sequence

from kube_discovery_proxy.apis import lifecycle, vendors
from kube_discovery_proxy.apis.crds import Crd, deprecated_kinds
from kube_discovery_proxy.apis.lifecycle import Lifecycle
from kube_discovery_proxy.apis.names import Api, Kind
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.findings.finding import Finding, Problem, Step
from kube_discovery_proxy.policy.verdicts import SHOWN, PolicyView, State, Verdict
from kube_discovery_proxy.traffic import flagging
from kube_discovery_proxy.traffic.flagging import Flag, Status

_STOPS_SYNCING = "Under this policy these stop syncing; `-o config` prints one that keeps them."
_INSTALL_BOTH = (
    "Keep the objects, and first install a release of the vendor's that serves a newer version "
    "beside the old one. Plan for that release before you install it, since it may have steps of "
    "its own. If there is none, follow the vendor's upgrade notes."
)
NEW_GROUP = (
    "No object moves to another group by itself. Keep the old CRD through the upgrade, make each "
    "object anew in the new group, and see that the vendor's controller has taken it over. Delete "
    "the old objects and their CRD last."
)
_INSTALL_BOTH_GROUPS = f"Apply the CRDs of the new group beside those of the old one. {NEW_GROUP}"


def finding(view: PolicyView, kind: Kind, deprecated: Container[Kind] = ()) -> Finding | None:
    """Judge a kind that something uses. `deprecated` has the kinds that CRDs so mark."""
    api = view.api_of(kind)
    warned = Lifecycle(kind.kind) if kind in deprecated else None
    flag = flagging.flag(view, api, warned, kind.kind, may_be_gone=True)
    if not flag:
        return None
    verdict = effect(view, api, kind.kind)
    if flag.status is Status.REMOVED:
        status = Problem.REMOVED
        message = flag.finding
    elif verdict.hidden:
        status = Problem.HIDDEN
        message = f"{kind.spelled} is hidden ({verdict.reason})"
    elif view.is_twin(api):
        status = Problem.TWIN
        unwatched = ", so it is not watched or pruned" if verdict.state is State.UNWATCHED else ""
        message = f"{kind.spelled} is a twin{unwatched}"
    elif flag.status is Status.DEPRECATED:
        status = Problem.DEPRECATED
        later = f", and {flag.removed_in} removes it" if flag.removed_in else ""
        message = flag.finding + later
    else:
        return None
    return Finding(
        api=kind,
        status=status,
        removed_by=_remover(flag),
        removed_in=str(flag.removed_in or flag.vendor_release),
        replacement=flag.successor,
        blocks=status in (Problem.REMOVED, Problem.HIDDEN),
        step=Step.MOVE_WRITERS,
        action=_action(kind, status, flag.successor),
        message=f"{message}.",
        advice=_STOPS_SYNCING if verdict.hidden and view.catalog else "",
    )


def _remover(flag: Flag) -> str:
    if flag.removed_by:
        return flag.removed_by
    if flag.removed_in:
        return Remover.KUBERNETES
    return Remover.VENDOR if flag.vendor_release else ""


def _action(kind: Kind, status: Problem, replacement: Kind | None) -> str:
    if replacement:
        return f"Rewrite {kind} as {replacement}"
    if status is Problem.HIDDEN:
        return f"Let the policy keep {kind}"
    # To take a vendor's objects out of Git would delete them.
    return f"Drop {kind}" if kind in lifecycle.BY_KIND else f"Find what replaces {kind}"


def may_be_found(view: PolicyView, crds: Sequence[Crd]) -> Callable[[Kind], bool]:
    """Make the test for the kinds whose objects a reader must name, since a check may want them."""
    strictest = view.at_its_strictest()
    deprecated = deprecated_kinds(crds)
    return lambda kind: bool(finding(strictest, kind, deprecated)) or is_orphan(view, kind)


def is_flagged(view: PolicyView, kind: Kind) -> bool:
    """Tell whether a kind is removed, deprecated or a twin, whatever the policy hides."""
    return finding(view.unfiltered, kind) is not None


def is_removed(view: PolicyView, kind: Kind) -> bool:
    ending = view.removals.ending(view.api_of(kind), kind.kind, may_be_gone=True)
    return bool(ending and ending.is_due)


def is_orphan(view: PolicyView, kind: Kind) -> bool:
    """Whether a custom resource is served in no version, as when its CRD has been deleted."""
    versions = (kind._replace(version=version.name) for version in view.catalog.get(kind.group, ()))
    return lifecycle.is_custom(kind.group) and not any(map(view.serves, versions))


def install_first(view: PolicyView, found: Finding) -> Iterator[Finding]:
    """Ask for a release in between, if the cluster serves nothing to move a vendor's kind to."""
    if found.removed_by != Remover.VENDOR or found.status is not Problem.REMOVED:
        return
    old = found.api
    new = found.replacement or old
    if new == old:
        action = f"Get a newer version served, beside {old.version} of {old.kind}"
    elif view.serves(new):
        return
    else:
        action = f"Get {new} served, beside {old.version if new.group == old.group else old}"
    since = vendors.first_serving(old, new)
    yield Finding(
        api=old,
        status=found.status,
        removed_by=found.removed_by,
        removed_in=found.removed_in,
        replacement=found.replacement,
        blocks=True,
        step=Step.INSTALL_BOTH,
        action=action,
        message=f"{since} serves both." if since else "This cluster does not serve that yet.",
        advice=_INSTALL_BOTH if new.group == old.group else _INSTALL_BOTH_GROUPS,
    )


def effect(view: PolicyView, api: Api, kind: str = "") -> Verdict:
    """Tell what a client is really shown. In `observe` a verdict has no effect."""
    return view.verdict(api, kind) if view.policy.filters else SHOWN
