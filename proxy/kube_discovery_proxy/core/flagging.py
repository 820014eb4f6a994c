"""Whether a request to an API is flagged, and whether it is denied."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from kube_discovery_proxy.core import lifecycle
from kube_discovery_proxy.core.api import Api, Kind, api_version
from kube_discovery_proxy.core.lifecycle import Lifecycle
from kube_discovery_proxy.core.policy import Deny, Removal, rules
from kube_discovery_proxy.core.release import Release, reached
from kube_discovery_proxy.core.text import clip
from kube_discovery_proxy.core.verdicts import Judge, Verdict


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

    @property
    def action(self) -> str:
        return "denied" if self.denied else "forwarded"


def flag(judge: Judge, api: Api, warned: Lifecycle | None = None, kind: str = "") -> Flag | None:
    """Flag an API with the first status that fits. `warned` is what the server said of it."""
    if not warned and judge.is_current(api):  # as for nearly every request
        return None
    # The table comes first: it knows of dates that moved after the server was built.
    row = lifecycle.TABLE.get(api) or warned or Lifecycle()
    kind = kind or judge.kind(api) or row.kind
    verdict = judge.verdict(api, kind)
    removed = judge.is_removed(api, kind)

    if removed or reached(row.removed_in, judge.horizon):
        status = Status.REMOVED
        what = f"is removed in v{row.removed_in}" if row.removed_in else "is listed under removals"
    elif warned or reached(row.deprecated_in, judge.server):
        status, what = Status.DEPRECATED, "is deprecated"
    elif verdict.hidden:
        status, what = Status.HIDDEN, f"is hidden ({verdict.reason})"
    elif judge.is_twin(api):
        status, what = Status.HIDDEN, f"is an old name of {lifecycle.TWINS[api]} objects"
    else:
        return None

    replacement = _replacement(judge, api, kind, row, status)
    message = f"{clip(api_version(api.group, api.version))} {kind or clip(api.resource)} {what}"
    message += f"; use {replacement}" if replacement else ""
    denied = _denied(judge, verdict, removed=removed)
    return Flag(status, message, row.deprecated_in, row.removed_in, replacement, denied)


def _denied(judge: Judge, verdict: Verdict, *, removed: bool) -> bool:
    """Only what discovery hides is denied, so never a kept API, nor one known from a warning."""
    policy = judge.policy
    return policy.denies and verdict.hidden and (removed or policy.deny is Deny.HIDDEN)


def _replacement(judge: Judge, api: Api, kind: str, row: Lifecycle, status: Status) -> str:
    if (removal := judge.removal(api, kind)) and removal.replacement:
        return _vendor_replacement(removal, kind)

    named = lifecycle.follow(row.replacement, judge.horizon)
    group, new_kind = (named.group, named.kind) if named else (api.group, kind)
    served = [k for k in _shown(judge, group, new_kind) if k[:2] != api[:2]]
    if named and (named in served or group not in judge.catalog):
        return str(named)
    # What the table names may not exist on this cluster yet, while another version does.
    if served and (named or judge.picked(api.group, api.resource) != api.version):
        return str(served[0])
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
