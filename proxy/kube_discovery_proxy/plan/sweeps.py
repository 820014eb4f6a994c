"""The removed APIs that a controller would still list and watch, which is called a sweep."""

from collections.abc import Iterator

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Api, Kind
from kube_discovery_proxy.findings.finding import Finding, Problem, Step
from kube_discovery_proxy.findings.uses import effect
from kube_discovery_proxy.gitops.dependents import Needs
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.policy.verdicts import Cause, PolicyView, State


def check(inventory: Inventory) -> Iterator[Finding]:
    view = inventory.view
    for group, versions in view.catalog.items():
        # Each resource's versions that rules leave, in the order in which they would be picked.
        offers: dict[str, list[Api]] = {}
        for version in versions:
            for name, resource in (version.resources or {}).items():
                api = Api(group, version.name, name)
                verdict = effect(view, api)
                if resource.watchable and not (verdict.hidden and verdict.by_rule):
                    offers.setdefault(name, []).append(api)
        for apis in offers.values():
            picked = next((api for api in apis if not effect(view, api).hidden), None)
            if picked and effect(view, picked).state is State.SHOWN and _is_certain(view, picked):
                kind = picked.kind(view.kind(picked))
                # The sweep of a twin in use ends with that use, so it is no second thing to fix.
                if not (view.is_twin(picked) and kind in inventory.applications.places):
                    yield from _sweep(view, inventory.applications.needs, picked, apis)


def _is_certain(view: PolicyView, picked: Api) -> bool:
    """Tell whether all was read that could change which version a sweep picks."""
    groups = {picked.group, lifecycle.TWINS.get(picked, picked.group)}
    return view.verdict(picked).cause is not Cause.PENDING and all(
        version.resources is not None or view.policy.excluding(group, version.name)
        for group in groups
        for version in view.catalog.get(group, ())
    )


def _sweep(view: PolicyView, needs: Needs, picked: Api, offered: list[Api]) -> Iterator[Finding]:
    kind = view.kind(picked)
    verdict = view.verdict(picked)
    ending = view.removals.ending(picked, kind)
    if not (ending and ending.is_due):
        return
    target = view.policy.upgrade.target(picked.group, kind)
    if target and target.crd.served:
        return  # a controller hears that a CRD has changed, and sweeps a version that it serves
    removed = [api for api in offered if view.is_removed(api, kind)]
    if picked not in lifecycle.TABLE and len(removed) == len(offered):
        return  # the vendor's next release brings the version that a sweep then takes
    warnings = []
    if not view.policy.filters:
        warnings.append("Mode observe hides nothing, so choose another mode first.")
    if verdict.cause is Cause.KEEP:
        warnings.append(f"Remove `{verdict.reason}` too, since keep comes first.")
    if verdict.cause is Cause.IN_USE and view.is_twin(picked):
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
    elif len(removed) == len(offered) and not view.is_twin(picked):
        warnings.append(f"Argo CD then no longer watches or prunes {kind} objects.")
    if removed:
        rules = ", ".join(str(Kind(api.group, api.version, kind)) for api in removed)
        warnings.insert(0, f"Add to the policy `exclude: [{rules}]`.")
    swept = Kind(picked.group, picked.version, kind)
    yield Finding(
        api=swept,
        status=Problem.REMOVED,
        removed_by=ending.by,
        removed_in=ending.release,
        blocks=True,
        step=Step.MOVE_WRITERS,
        action=f"Stop the sweep of {swept}",
        message=f"It {ending.words}, and controllers would still list and watch it.",
        advice=" ".join(warnings),
    )


def _user(needs: Needs, apis: list[Api], kind: str) -> str:
    """Name an application that has a kind. One in error has the right kinds in its status."""
    users = (
        needs.used.get(api.kind(kind)) or needs.unread_kinds.get((api.group, kind)) for api in apis
    )
    return next(filter(None, users), "")
