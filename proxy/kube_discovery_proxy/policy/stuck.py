"""Applications that render a kind which `exclude` or `deny` withholds, and so cannot sync."""

import json

import msgspec

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.gitops.dependents import Dependents, Needs
from kube_discovery_proxy.gitops.destination import ClusterNames
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.text import clip


class Stuck(msgspec.Struct, frozen=True):
    application: str
    api: str
    message: str
    next_step: str


def find(
    view: PolicyView, needs: Needs, dependents: Dependents, cluster: ClusterNames
) -> dict[Kind, list[Stuck]]:
    verdicts = {kind: view.withholds(view.api_of(kind), kind.kind) for kind in needs.used}
    reasons = {kind: verdict.reason for kind, verdict in verdicts.items() if verdict}
    found: dict[Kind, list[Stuck]] = {}
    for kind, application in sorted(dependents.users(cluster, reasons.keys())):
        api = clip(str(kind))
        message = (
            f"{application} cannot sync a change, because it has {api}, which "
            f"`{reasons[kind]}` withholds."
        )
        found.setdefault(kind, []).append(Stuck(application, api, message, cure(view, kind)))
    return found


def cure(view: PolicyView, kind: Kind) -> str:
    """Argo CD's exclusions name no version, so they suit only a kind that has none left."""
    api = view.api_of(kind)
    groups = (api.group, lifecycle.TWINS.get(api, api.group))
    for group in groups:
        if version := view.picked(group, api.resource):
            other = clip(str(Kind(group, version, kind.kind)))
            return f"Write it as {other}, in Git or by a chart value."
    if api not in lifecycle.TABLE and view.is_removed(api, kind.kind):
        return f"Add {clip(str(kind))} to `keep`, until the vendor serves a version to move it to."
    entry = json.dumps({"apiGroups": [clip(kind.group)], "kinds": [clip(kind.kind)]})
    return (
        "Stop rendering it, in Git or by a chart value, or add this entry to resource.exclusions "
        f"in argocd-cm: {entry}"
    )
