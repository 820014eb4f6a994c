"""Whether a request to an API is flagged, and whether it is denied."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from kube_discovery_proxy.core import lifecycle
from kube_discovery_proxy.core.api import Api, Kind, api_version, is_ranked
from kube_discovery_proxy.core.lifecycle import Lifecycle, vendors
from kube_discovery_proxy.core.policy import Deny, Removal, rules
from kube_discovery_proxy.core.policy.verdicts import Judge, Remover
from kube_discovery_proxy.core.release import Release, reached
from kube_discovery_proxy.core.text import clip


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

    @property
    def action(self) -> str:
        return "denied" if self.denied else "forwarded"


def flag(
    judge: Judge,
    api: Api,
    warned: Lifecycle | None = None,
    kind: str = "",
    *,
    may_be_gone: bool = False,
) -> Flag | None:
    """Flag an API with the first status that fits.

    `warned` is what the server said of it. `may_be_gone` is false where the server is known to
    have it, which counts for more than an earlier reading of discovery.
    """
    if not warned and judge.is_current(api) and api.group not in vendors.GROUPS:  # nearly always
        return None
    row = lifecycle.TABLE.get(api) or _announced(judge, api, warned)
    kind = kind or judge.kind(api) or row.kind
    verdict = judge.verdict(api, kind)
    remover = judge.remover(api, kind, row.removed_in)
    vendor = vendors.find(api.group, api.version, kind)
    dropped = may_be_gone and judge.is_dropped(api, kind)
    if remover is Remover.KUBERNETES:
        status, what = Status.REMOVED, f"is removed in v{row.removed_in}"
    elif dropped:
        status, what, remover = Status.REMOVED, "is not served by its CRD", Remover.VENDOR
    elif remover:
        status, what = Status.REMOVED, "is removed by its vendor (listed under removals)"
    elif vendor:
        status, what = Status.DEPRECATED, f"is deprecated, and {vendor.release} removes it"
    elif warned or reached(row.deprecated_in, judge.server):
        status, what = Status.DEPRECATED, "is deprecated"
    elif verdict.hidden:
        status, what = Status.HIDDEN, f"is hidden ({verdict.reason})"
    elif judge.is_twin(api):
        status, what = Status.HIDDEN, f"is an old name of {lifecycle.TWINS[api]} objects"
    else:
        return None

    replacement = _replacement(judge, api, kind, row, status)
    replacement = replacement or (vendor.replacement_for(kind) if vendor else "")
    finding = f"{clip(api_version(api.group, api.version))} {kind or clip(api.resource)} {what}"
    message = finding + (f"; use {replacement}" if replacement else "")
    return Flag(
        status,
        message,
        row.deprecated_in,
        row.removed_in,
        replacement,
        denies(judge, api, kind),
        finding,
        remover,
        vendor.release if vendor else "",
        dropped or (remover is Remover.KUBERNETES and judge.lacks(api)),
    )


def denies(judge: Judge, api: Api, kind: str = "") -> bool:
    """Only what discovery hides is denied, so never a kept API, nor one known from a warning."""
    policy, kind = judge.policy, kind or judge.kind(api)
    if not (policy.denies and judge.verdict(api, kind).hidden):
        return False
    return policy.deny is Deny.HIDDEN or judge.is_removed(api, kind)


def _announced(judge: Judge, api: Api, warned: Lifecycle | None) -> Lifecycle:
    """What the server said, less any releases that are a vendor's: CRDs copy the wording."""
    if warned is None or api.group in lifecycle.GROUPS:
        return warned or Lifecycle()
    # A group newer than the table is under k8s.io, and is not served past its removal. Gateway API
    # is there too, with releases of its own from 1.0.
    if api.group.endswith(".k8s.io") and not reached(warned.removed_in, judge.server):
        return warned
    return replace(warned, deprecated_in=None, removed_in=None)


def _replacement(judge: Judge, api: Api, kind: str, row: Lifecycle, status: Status) -> str:
    if (removal := judge.removal(api, kind)) and removal.replacement:
        return _vendor_replacement(removal, kind)

    named = lifecycle.best(row.replacement, judge.horizon)
    group, new_kind = (named.group, named.kind) if named else (api.group, kind)
    served = [k for k in _shown(judge, group, new_kind) if k[:2] != api[:2]]
    if named and (named in served or group not in judge.catalog):
        return str(named)
    # What the table names may not exist on this cluster yet, while another version does.
    ranked = [k for k in served if is_ranked(k.version) and not vendors.find(*k)]
    if ranked and (named or judge.picked(api.group, api.resource) != api.version):
        return str(ranked[0])
    return str(named) if named and status is Status.REMOVED else ""


def _shown(judge: Judge, group: str, kind: str) -> Iterator[Kind]:
    """The versions of a kind that outlive the target, and that only the mode may be hiding."""
    for version in judge.catalog.get(group, ()):
        for name, resource in (version.resources or {}).items():
            api = Api(group, version.name, name)
            if kind and resource.kind == kind and not judge.is_removed(api, kind):
                verdict = judge.verdict(api)
                if not (verdict.hidden and verdict.by_rule):
                    yield Kind(group, version.name, kind)


def _vendor_replacement(removal: Removal, kind: str) -> str:
    group, version, name = rules.split(removal.replacement)
    name = kind if name == "*" else name
    return str(Kind(group, version, name)) if name else api_version(group, version)
