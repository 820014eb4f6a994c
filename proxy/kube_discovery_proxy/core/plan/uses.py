"""The judgement of a use of an API. It is the same whichever command found the use."""

from collections.abc import Container

import msgspec

from kube_discovery_proxy.core import lifecycle
from kube_discovery_proxy.core.api import Api, Kind
from kube_discovery_proxy.core.lifecycle import Lifecycle
from kube_discovery_proxy.core.policy.verdicts import SHOWN, Judge, State, Verdict
from kube_discovery_proxy.core.release import reached
from kube_discovery_proxy.core.traffic import flagging
from kube_discovery_proxy.core.traffic.flagging import Status

STORED_MANIFEST = (
    "Once it is gone, the manifest that Helm has stored fails `helm upgrade`, even after the chart "
    "is fixed. First mend the record with the command below, and then fix the chart."
)
_NEWER_FIRST = (
    "This cluster serves no version to move it to. Keep its objects, and first install a release "
    "of the vendor's that serves a newer version beside this one. If there is none, follow the "
    "vendor's upgrade notes."
)
_TWIN_IN_RELEASE = (
    "Helm takes the old group's object for another one, and deletes it under both names. Annotate "
    "each live object with helm.sh/resource-policy=keep before that upgrade, and remove that after."
)
_NO_REPLACEMENT = (
    "Run `helm upgrade` with a chart that no longer has it. If the server no longer serves it, "
    "take it out of the record first, with `migrate releases --drop-removed`."
)


class Use(msgspec.Struct):
    """An API that applications should stop using."""

    api: str
    # removed or hidden, which block the target; twin or deprecated, which do not.
    problem: str
    message: str
    replacement: str
    # Its manifests stop syncing as soon as the proxy is in place.
    breaks: bool
    # application or Helm release -> objects
    applications: dict[str, list[str]]
    # For the problem `removed`: kubernetes or vendor.
    removed_by: str = ""
    # The release that removes it, if that is known.
    removed_in: str = ""
    deprecated: bool = False
    # application, release or file
    found_in: str = "application"
    # What to do besides rewriting it.
    remedy: str = ""

    @property
    def blocks(self) -> bool:
        return self.problem in ("removed", "hidden")


def judge_use(
    judge: Judge, kind: Kind, places: dict[str, list[str]], deprecated: Container[Kind] = ()
) -> Use | None:
    """None if nothing is wrong with this kind. `deprecated` has the kinds that CRDs so mark."""
    api = judge.api_of(kind)
    warned = Lifecycle(kind.kind) if kind in deprecated else None
    flag = flagging.flag(judge, api, warned, kind.kind, may_be_gone=True)
    if flag is None:
        return None
    verdict = effect(judge, api, kind.kind)
    if flag.status is Status.REMOVED:
        problem, message = "removed", flag.finding
    elif verdict.hidden:
        problem, message = "hidden", f"{kind.spelled} is hidden ({verdict.reason})"
    elif judge.is_twin(api):
        unwatched = ", so it is not watched or pruned" if verdict.state is State.UNWATCHED else ""
        problem, message = "twin", f"{kind.spelled} is a twin{unwatched}"
    elif flag.status is Status.DEPRECATED:
        problem, message = "deprecated", flag.finding
    else:
        return None
    return Use(
        str(kind),
        problem,
        message,
        flag.replacement,
        breaks=verdict.hidden,
        applications=places,
        removed_by=flag.removed_by or "",
        removed_in=str(flag.removed_in or flag.vendor_release),
        deprecated=flag.status is Status.DEPRECATED
        or reached(flag.deprecated_in, judge.server)
        or judge.is_twin(api),
    )


def is_removed(judge: Judge, kind: Kind) -> bool:
    use = judge_use(judge, kind, {})
    return use is not None and use.problem == "removed"


def remedy(judge: Judge, kind: Kind, use: Use, *, in_release: bool) -> str:
    """Say what to do besides rewriting it. Only Kubernetes' own kinds are known to go for good."""
    is_own = kind in lifecycle.BY_KIND
    if use.problem != "removed":
        return _TWIN_IN_RELEASE * (in_release and lifecycle.BY_KIND.get(kind) in lifecycle.TWINS)
    if not (is_own or (use.replacement and judge.serves(lifecycle.parse_kind(use.replacement)))):
        return _NEWER_FIRST
    if not in_release:
        return ""
    return STORED_MANIFEST if use.replacement else _NO_REPLACEMENT


def effect(judge: Judge, api: Api, kind: str = "") -> Verdict:
    """What a client is really shown. In `observe` a verdict has no effect."""
    return judge.verdict(api, kind) if judge.policy.filters else SHOWN
