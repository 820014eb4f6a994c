"""The manifests that Helm has stored of each release."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Finding, Place, Problem, Step
from kube_discovery_proxy.findings.remedies import MigrateReleases
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.policy.verdicts import PolicyView

_STORED_MANIFEST = (
    "Once an API is gone, the manifest that Helm has stored fails `helm upgrade`, even after the "
    "chart is fixed. First repair the record with the command below, and then fix the chart."
)
_TWIN = (
    "Helm takes the old group's object for another one, and deletes it under both names. Annotate "
    "each live object with helm.sh/resource-policy=keep before that upgrade, and remove that after."
)
_NO_REPLACEMENT = (
    "Run `helm upgrade` with a chart that no longer has it. If the server no longer serves it, "
    "take it out of the record first, with `migrate releases --drop-removed`."
)


def check_current(inventory: Inventory) -> Iterator[Finding]:
    """Judge the manifests from which the next `helm upgrade` of each release starts."""
    view = inventory.view
    places = defaultdict[Kind, list[Place]](list)
    for name, release in inventory.releases.items():
        objects = (held for revision in release.current for held in revision.objects)
        for kind, title in dict.fromkeys(objects):
            places[kind].append(Place(object=title, release=str(name)))
    for kind in sorted(places):
        if uses.is_orphan(view, kind):
            yield _orphan(view, kind, tuple(places[kind]))
        elif use := uses.finding(view.for_helm, kind, inventory.deprecated):
            yield from _advised(view, replace(use, places=tuple(places[kind])))


def check_earlier(inventory: Inventory) -> Iterator[Finding]:
    """Judge the earlier revisions, to which a rollback would fail."""
    view = inventory.view
    places = defaultdict[Kind, list[Place]](list)
    for name, release in inventory.releases.items():
        for revision in release.earlier:
            for kind in {kind for kind, _ in revision.objects}:
                places[kind].append(Place(release=str(name), detail=f"revision {revision.number}"))
    for kind in sorted(places):
        use = uses.finding(view, kind)
        if use and use.status is Problem.REMOVED:
            yield replace(
                use,
                blocks=False,
                step=Step.MIGRATE,
                action=f"Repair the revisions with {kind}, to which Helm could not roll back",
                advice="",
                remedies=(MigrateReleases(view.target),),
                places=tuple(places[kind]),
            )


def _orphan(view: PolicyView, kind: Kind, places: tuple[Place, ...]) -> Finding:
    return Finding(
        api=kind,
        status=Problem.REMOVED,
        removed_by=Remover.VENDOR,
        blocks=True,
        step=Step.MOVE_WRITERS,
        action=f"Take {kind} out of Helm's records",
        message="Its CRD is gone, so `helm upgrade` of these releases fails.",
        advice="If the CRD is not to come back, run this and take it out of the chart.",
        remedies=(MigrateReleases(view.target, drops_removed=True),),
        places=places,
    )


def _advised(view: PolicyView, use: Finding) -> list[Finding]:
    if first := list(uses.install_first(view, use)):
        return [use, *first]
    if use.status is Problem.REMOVED and use.replacement:
        return [replace(use, advice=_STORED_MANIFEST, remedies=(MigrateReleases(view.target),))]
    if use.status is Problem.REMOVED:
        return [replace(use, advice=_NO_REPLACEMENT)]
    if lifecycle.BY_KIND.get(use.api) in lifecycle.TWINS:
        return [replace(use, advice=f"{use.advice} {_TWIN}".strip())]
    return [use]
