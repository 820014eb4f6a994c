"""What a policy would hide on a cluster, and what stands between that cluster and its target."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from kube_discovery_proxy.core import flagging, lifecycle
from kube_discovery_proxy.core.api import Api, Kind, api_version, resources_of
from kube_discovery_proxy.core.flagging import Status
from kube_discovery_proxy.core.policy import Mode, Policy
from kube_discovery_proxy.core.policy import file as policyfile
from kube_discovery_proxy.core.policy.rules import Rule
from kube_discovery_proxy.core.release import Release, reached
from kube_discovery_proxy.core.usage import Usage
from kube_discovery_proxy.core.verdicts import SHOWN, Judge, State, Verdict

BLIND_SPOTS = (
    "Hooks that are not live: an application's status does not list them.",
    "Charts that test .Capabilities.APIVersions for a hidden or unwatched entry: they stop "
    "rendering those objects, which a sync or a helm upgrade can then prune.",
)
_TWIN_RISK = "Argo CD can prune the live objects under their new name; let the mode hide a twin."
_PLAIN_NAME = re.compile(r"([a-z0-9.-]{1,253}/)?[a-z0-9-]{1,63}/[A-Za-z0-9-]{1,63}")
_REQUESTED = re.compile(r"^apiserver_requested_deprecated_apis\{(.*)\} 1$", re.MULTILINE)


class Change(msgspec.Struct):
    group: str
    version: str
    # `*` where a whole version is dropped unread.
    resource: str
    kind: str
    verdict: State
    reason: str
    warning: str = ""


class Sweep(msgspec.Struct):
    """An API that the target removes, and that a controller would still list and watch."""

    api: str
    removed_in: str
    exclude: list[str]
    warning: str


class Use(msgspec.Struct):
    """An API that applications should stop using."""

    api: str
    # removed or hidden, which block the target; twin or deprecated, which do not.
    problem: str
    message: str
    replacement: str
    # Its manifests stop syncing as soon as the proxy is in place.
    breaks: bool
    # application -> objects
    applications: dict[str, list[str]]

    @property
    def blocks(self) -> bool:
        return self.problem in ("removed", "hidden")


class Requested(msgspec.Struct):
    """A deprecated API that someone has called since the apiserver started."""

    api: str
    removed_in: str
    removed_by_target: bool


class Plan(msgspec.Struct):
    server: str
    target: str
    blocked: bool
    policy: dict[str, Any]
    applications_read: int
    uses: list[Use]
    sweeps: list[Sweep]
    requested: list[Requested]
    changes: list[Change]
    unmatched_rules: list[str]
    not_read: list[str]
    blind_spots: list[str]


def make(judge: Judge, usage: Usage, metrics: str) -> Plan:
    """`metrics` is the text of the apiserver's own, or empty if they could not be read."""
    uses = [use for kind in sorted(usage.objects) if (use := _use(judge, kind, usage))]
    uses.sort(key=lambda use: not use.blocks)
    sweeps = list(_sweeps(judge))
    return Plan(
        server=str(judge.server),
        target=str(judge.target),
        blocked=bool(sweeps) or any(use.blocks for use in uses),
        policy=policyfile.as_document(judge.policy),
        applications_read=usage.applications,
        uses=uses,
        sweeps=sweeps,
        requested=_requested(metrics, judge.horizon),
        changes=list(_changes(judge)) if judge.policy.filters else [],
        unmatched_rules=[rule.text for rule in judge.policy.unmatched(judge.catalog)],
        not_read=[*usage.gaps, *_not_judged(judge, usage)],
        blind_spots=list(BLIND_SPOTS),
    )


def enforcing(judge: Judge) -> Judge:
    """The judge that hides all that this policy could, whatever is in use."""
    mode = Mode.STRICT if judge.policy.mode is Mode.STRICT else Mode.PREFERRED
    return replace(judge, policy=replace(judge.policy, mode=mode, keep_in_use=False), in_use=None)


def concerns(judge: Judge, kind: Kind) -> bool:
    return flagging.flag(judge, _api(judge, kind), kind=kind.kind) is not None


def keeping(judge: Judge, usage: Usage) -> Policy:
    """The policy, with what applications use and it would hide added to `keep`."""
    strictest = enforcing(judge)
    keep = set()
    for kind in usage.kinds:
        # An application's status is free text, and a glob in it must not become a rule.
        if (
            _PLAIN_NAME.fullmatch(str(kind))
            and strictest.verdict(_api(judge, kind), kind.kind).hidden
        ):
            # `keep` beats the other rules, so where they may apply it names only the kind.
            ruled = judge.policy.denies or any(r.touches(*kind[:2]) for r in judge.policy.exclude)
            keep.add(str(kind) if ruled else api_version(kind.group, kind.version))
    return replace(judge.policy, keep=(*judge.policy.keep, *map(Rule.parse, sorted(keep))))


def _api(judge: Judge, kind: Kind) -> Api:
    served = resources_of(judge.catalog, kind.group, kind.version) or {}
    name = next((name for name, resource in served.items() if resource.kind == kind.kind), "")
    unserved = lifecycle.BY_KIND.get(kind, Api(kind.group, kind.version, ""))
    return Api(kind.group, kind.version, name) if name else unserved


def _effect(judge: Judge, api: Api, kind: str = "") -> Verdict:
    return judge.verdict(api, kind) if judge.policy.filters else SHOWN


def _use(judge: Judge, kind: Kind, usage: Usage) -> Use | None:
    api = _api(judge, kind)
    flag = flagging.flag(judge, api, kind=kind.kind)
    if flag is None:
        return None
    verdict = _effect(judge, api, kind.kind)
    if flag.status is Status.REMOVED:
        problem, message = "removed", flag.message.partition("; use ")[0]
    elif verdict.hidden:
        problem, message = "hidden", f"{_spelled(kind)} is hidden ({verdict.reason})"
    elif judge.is_twin(api):
        problem, message = "twin", f"{_spelled(kind)} is a twin, so it is not watched or pruned"
    elif flag.status is Status.DEPRECATED:
        problem, message = "deprecated", f"{_spelled(kind)} is deprecated"
    else:
        return None
    return Use(str(kind), problem, message, flag.replacement, verdict.hidden, usage.objects[kind])


def _spelled(kind: Kind) -> str:
    return f"{api_version(kind.group, kind.version)} {kind.kind}"


def _sweeps(judge: Judge) -> Iterator[Sweep]:
    for group, versions in judge.catalog.items():
        # Each resource's versions that rules leave, in the order in which they would be picked.
        offers: dict[str, list[Api]] = {}
        for version in versions:
            for name, resource in (version.resources or {}).items():
                api = Api(group, version.name, name)
                verdict = _effect(judge, api)
                if resource.watchable and not (verdict.hidden and verdict.by_rule):
                    offers.setdefault(name, []).append(api)
        for apis in offers.values():
            picked = next((api for api in apis if not _effect(judge, api).hidden), None)
            if picked and _effect(judge, picked).state is State.SHOWN:
                yield from _sweep(judge, picked, apis)


def _sweep(judge: Judge, picked: Api, offered: list[Api]) -> Iterator[Sweep]:
    kind = judge.kind(picked)
    if not judge.is_removed(picked, kind):
        return
    removed = [api for api in offered if judge.is_removed(api, kind)]
    warnings = []
    if not judge.policy.filters:
        warnings.append("Mode observe hides nothing, so choose another mode first.")
    if judge.verdict(picked).reason.startswith("keep:"):
        warnings.append(f"Remove `{judge.verdict(picked).reason}` too, since keep comes first.")
    if len(removed) == len(offered) and not judge.is_twin(picked):
        warnings.append(f"Argo CD then no longer watches or prunes {kind} objects.")
    row = lifecycle.TABLE.get(picked)
    yield Sweep(
        api=str(Kind(picked.group, picked.version, kind)),
        removed_in=str((row and row.removed_in) or ""),
        exclude=[str(Kind(api.group, api.version, kind)) for api in removed],
        warning=" ".join(warnings),
    )


def _changes(judge: Judge) -> Iterator[Change]:
    for group in judge.catalog:
        for version, (listed, verdicts) in judge.group(group).items():
            if not listed and not verdicts:
                rule = judge.policy.excluding(group, version)
                reason = f"exclude: {rule.text}" if rule else "not preferred (strict)"
                risky = rule and any(api[:2] == (group, version) for api in lifecycle.TWINS)
                warning = _TWIN_RISK if risky else ""
                yield Change(group, version, "*", "*", State.HIDDEN, reason, warning)
            for name, verdict in verdicts.items():
                if verdict.state is not State.SHOWN:
                    api = Api(group, version, name)
                    risky = verdict.hidden and verdict.by_rule and judge.is_twin(api)
                    warning = _TWIN_RISK if risky else ""
                    yield Change(*api, judge.kind(api), verdict.state, verdict.reason, warning)


def _requested(metrics: str, horizon: Release | None) -> list[Requested]:
    found = {}
    for line in _REQUESTED.findall(metrics):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', line))
        api = Api(*(labels.get(name, "") for name in Api._fields))
        row = lifecycle.TABLE.get(api)
        removed = reached(row.removed_in, horizon) if row else False
        found[api] = Requested(str(api), labels.get("removed_release", ""), removed)
    return sorted(found.values(), key=lambda entry: (not entry.removed_by_target, entry.api))


def _not_judged(judge: Judge, usage: Usage) -> Iterator[str]:
    for group, versions in judge.catalog.items():
        for version in versions:
            if version.resources is None and not judge.policy.excluding(group, version.name):
                yield f"{api_version(group, version.name)}: its discovery did not answer."
    if usage.remote:
        yield f"Applications for other clusters were skipped: {usage.remote}."
    if usage.named:
        yield (
            f"Applications whose destination is a name were not judged: {usage.named}. "
            "The name may be this cluster's, so keepInUse and -o config keep what they use."
        )
