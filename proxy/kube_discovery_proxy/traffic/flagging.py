"""Whether a request to an API is flagged, and whether it is denied."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from kube_discovery_proxy.apis import lifecycle, rules, vendors
from kube_discovery_proxy.apis.lifecycle import Lifecycle
from kube_discovery_proxy.apis.names import Api, Kind, api_version, is_ranked
from kube_discovery_proxy.apis.release import Release, reached
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.policy import Deny
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.text import clip


class Status(StrEnum):
    REMOVED = "removed"
    DEPRECATED = "deprecated"
    HIDDEN = "hidden"


@dataclass(frozen=True, slots=True)
class Flag:
    status: Status
    # One sentence for the caller: what is wrong with the API, and what to use instead.
    message: str
    deprecated_in: Release | None = None
    removed_in: Release | None = None
    replacement: str = ""
    denied: bool = False
    # The message without its advice.
    finding: str = ""
    removed_by: Remover | None = None
    # The vendor's release that removes it, such as "Flux 2.7", if that is known.
    vendor_release: str = ""
    # It has been removed, and this server answers 404 already.
    gone: bool = False
    # What `replacement` spells. Its kind is empty if that is not known.
    successor: Kind | None = None

    @property
    def action(self) -> str:
        return "denied" if self.denied else "forwarded"


def flag(
    view: PolicyView,
    api: Api,
    warned: Lifecycle | None = None,
    kind: str = "",
    *,
    may_be_gone: bool = False,
) -> Flag | None:
    """Flag an API with the first status that fits.

    `warned` is what the server said of it. `may_be_gone` is as in `Removals.ending`.
    """
    if not warned and view.is_current(api):  # nearly always
        return None
    row = lifecycle.TABLE.get(api) or _announced(view, api, warned)
    kind = kind or view.kind(api) or row.kind
    verdict = view.verdict(api, kind)
    ending = view.removals.ending(api, kind, row.removed_in, may_be_gone=may_be_gone)
    if ending and (ending.is_due or ending.by is Remover.VENDOR):
        status = Status.REMOVED if ending.is_due else Status.DEPRECATED
        what = ending.words
    elif warned or reached(row.deprecated_in, view.server):
        status = Status.DEPRECATED
        what = "is deprecated"
    elif verdict.hidden:
        status = Status.HIDDEN
        what = f"is hidden ({verdict.reason})"
    elif view.is_twin(api):
        status = Status.HIDDEN
        what = f"is an old name of {lifecycle.TWINS[api]} objects"
    else:
        return None

    successor = _successor(view, api, kind, row, status) or _vendors_successor(api, kind)
    replacement = ""
    if successor:
        replacement = str(successor) if successor.kind else successor.api_version
    finding = f"{clip(api_version(api.group, api.version))} {kind or clip(api.resource)} {what}"
    message = finding + (f"; use {replacement}" if replacement else "")
    return Flag(
        status,
        message,
        row.deprecated_in,
        row.removed_in,
        replacement,
        denies(view, api, kind),
        finding,
        ending.by if ending and ending.is_due else None,
        ending.release if ending and ending.by is Remover.VENDOR else "",
        bool(ending and ending.is_gone),
        successor,
    )


def denies(view: PolicyView, api: Api, kind: str = "") -> bool:
    """Whether a call is denied. Only what discovery hides is, so never a kept API."""
    policy = view.policy
    kind = kind or view.kind(api)
    if not (policy.denies and view.verdict(api, kind).hidden):
        return False
    return policy.deny is Deny.HIDDEN or view.is_removed(api, kind)


def _announced(view: PolicyView, api: Api, warned: Lifecycle | None) -> Lifecycle:
    """Give what the server said, less a vendor's releases, since CRDs copy the wording."""
    if warned is None or api.group in lifecycle.GROUPS:
        return warned or Lifecycle()
    # A group newer than the table is under k8s.io, and is not served past its removal. Gateway API
    # is there too, with releases of its own from 1.0.
    if api.group.endswith(".k8s.io") and not reached(warned.removed_in, view.server):
        return warned
    return replace(warned, deprecated_in=None, removed_in=None)


def _successor(
    view: PolicyView, api: Api, kind: str, row: Lifecycle, status: Status
) -> Kind | None:
    removal = view.removals.entry(api, kind)
    if removal and removal.replacement:
        group, version, name = rules.split(removal.replacement)
        return Kind(group, version, kind if name == "*" else name)

    dropped = view.policy.upgrade.drops(api.group, api.version, kind or api.resource)
    if dropped and dropped.replacements:
        return next(filter(view.serves, dropped.replacements), dropped.replacements[0])

    named = lifecycle.best(row.replacement, view.effective_target)
    group, new_kind = (named.group, named.kind) if named else (api.group, kind)
    served = [k for k in _shown(view, group, new_kind) if k.group_version != api.group_version]
    if named and (named in served or group not in view.catalog):
        return named
    # What the table names may not exist on this cluster yet, while another version does.
    ranked = [k for k in served if is_ranked(k.version) and not vendors.find(*k)]
    if ranked and (named or view.picked(api.group, api.resource) != api.version):
        return ranked[0]
    return named if status is Status.REMOVED else None


def _shown(view: PolicyView, group: str, kind: str) -> Iterator[Kind]:
    """Find the versions of a kind that outlive the target, and that no rule hides."""
    for version in view.catalog.get(group, ()):
        for name, resource in (version.resources or {}).items():
            api = Api(group, version.name, name)
            if kind and resource.kind == kind and not view.is_removed(api, kind):
                verdict = view.verdict(api)
                if not (verdict.hidden and verdict.by_rule):
                    yield Kind(group, version.name, kind)


def _vendors_successor(api: Api, kind: str) -> Kind | None:
    """Follow the vendors' table to its last replacement."""
    hops = [new for _, new in vendors.hops(api.kind(kind or api.resource))]
    if not hops:
        return None
    return hops[-1]._replace(kind="") if hops[-1].kind == api.resource else hops[-1]
