"""What a policy does to a cluster's discovery, and what a controller would still sweep."""

from collections.abc import Iterator

import msgspec

from kube_discovery_proxy.core import lifecycle
from kube_discovery_proxy.core.api import Api, Kind
from kube_discovery_proxy.core.gitops.dependents import Needs
from kube_discovery_proxy.core.plan.uses import effect
from kube_discovery_proxy.core.policy.verdicts import Cause, Judge, State

_TWIN_RISK = "Argo CD can prune the live objects under their new name; turn protectCharts on."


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
    # The rules that stop it. There are none while an application has the kind.
    exclude: list[str]
    warning: str


def changes(judge: Judge) -> Iterator[Change]:
    # A chart entry leads Argo CD to the live object, which it then does not take for another.
    risk = "" if judge.policy.protect_charts else _TWIN_RISK
    for group in judge.catalog:
        for version, (listed, verdicts) in judge.group(group).items():
            if not listed and not verdicts:
                rule = judge.policy.excluding(group, version)
                reason = f"exclude: {rule.text}" if rule else "not preferred (strict)"
                risky = rule and any(api[:2] == (group, version) for api in lifecycle.TWINS)
                warning = risk if risky else ""
                yield Change(group, version, "*", "*", State.HIDDEN, reason, warning)
            for name, verdict in verdicts.items():
                if verdict.state is not State.SHOWN:
                    api = Api(group, version, name)
                    risky = verdict.hidden and verdict.by_rule and judge.is_twin(api)
                    warning = risk if risky else ""
                    yield Change(*api, judge.kind(api), verdict.state, verdict.reason, warning)


def sweeps(judge: Judge, needs: Needs) -> Iterator[Sweep]:
    for group, versions in judge.catalog.items():
        # Each resource's versions that rules leave, in the order in which they would be picked.
        offers: dict[str, list[Api]] = {}
        for version in versions:
            for name, resource in (version.resources or {}).items():
                api = Api(group, version.name, name)
                verdict = effect(judge, api)
                if resource.watchable and not (verdict.hidden and verdict.by_rule):
                    offers.setdefault(name, []).append(api)
        for apis in offers.values():
            picked = next((api for api in apis if not effect(judge, api).hidden), None)
            if picked and effect(judge, picked).state is State.SHOWN and _is_certain(judge, picked):
                yield from _sweep(judge, needs, picked, apis)


def _is_certain(judge: Judge, picked: Api) -> bool:
    """A version or an application that was not read might change which one a sweep picks."""
    groups = {picked.group, lifecycle.TWINS.get(picked, picked.group)}
    return judge.verdict(picked).cause is not Cause.PENDING and all(
        version.resources is not None or judge.policy.excluding(group, version.name)
        for group in groups
        for version in judge.catalog.get(group, ())
    )


def _sweep(judge: Judge, needs: Needs, picked: Api, offered: list[Api]) -> Iterator[Sweep]:
    kind, verdict = judge.kind(picked), judge.verdict(picked)
    if not judge.is_removed(picked, kind):
        return
    removed = [api for api in offered if judge.is_removed(api, kind)]
    if picked not in lifecycle.TABLE and len(removed) == len(offered):
        return  # the vendor's next release brings the version that a sweep then takes
    warnings = []
    if not judge.policy.filters:
        warnings.append("Mode observe hides nothing, so choose another mode first.")
    if verdict.cause is Cause.KEEP:
        warnings.append(f"Remove `{verdict.reason}` too, since keep comes first.")
    if verdict.cause is Cause.IN_USE and judge.is_twin(picked):
        removed = []
        warnings.append(f"It is shown for `{verdict.reason}`. Sync that without it, and restart.")
    elif user := _user(needs, removed, kind):
        removed = []
        is_gone_for_good = picked in lifecycle.TABLE and not lifecycle.TABLE[picked].replacement
        step = "Take it out of" if is_gone_for_good else "Move it to another version in"
        warnings.append(
            f"An `exclude` would stop the syncs of {user}, which has that kind. {step} "
            "each application, in Git or by a chart value, let them sync, and plan again."
        )
    elif len(removed) == len(offered) and not judge.is_twin(picked):
        warnings.append(f"Argo CD then no longer watches or prunes {kind} objects.")
    row = lifecycle.TABLE.get(picked)
    yield Sweep(
        api=str(Kind(picked.group, picked.version, kind)),
        removed_in=str((row and row.removed_in) or ""),
        exclude=[str(Kind(api.group, api.version, kind)) for api in removed],
        warning=" ".join(warnings),
    )


def _user(needs: Needs, apis: list[Api], kind: str) -> str:
    """The status of an application in error has the right kinds, if not the right versions."""
    users = (
        needs.used.get(Kind(*api[:2], kind)) or needs.unread_kinds.get((api.group, kind))
        for api in apis
    )
    return next(filter(None, users), "")
