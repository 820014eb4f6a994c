"""What the status of Argo CD's and Flux's applications lists."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import replace

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Problem
from kube_discovery_proxy.findings.remedies import Fix
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.helm_releases import ReleaseName

_FIX = "Run `fix` as below in a clone of each repository, push the change, and let it sync."
_FIX_BY_HAND = "Run `fix` with the same --crds in a clone of each repository, and let that sync."


def check(
    inventory: Inventory, adapting: Mapping[Kind, Set[str]], *, has_piped_crds: bool
) -> Iterator[Evidence]:
    """Judge what applications list. `adapting` has those whose charts leave a kind unaided."""
    view = inventory.view
    found = list(_uses(inventory, adapting))
    movable = [use for use in found if use.status is Problem.REMOVED and use.replacement]
    kinds = {use.api.group_kind for use in movable}
    by_target = any(use.removed_by == Remover.KUBERNETES for use in movable)
    crds = [crd for crd in inventory.crds if crd.group_kind in kinds]
    fix = Fix(
        view.effective_target if by_target else None,
        tuple(crd.name for crd in crds),
        needs_cluster=any(crd.has_webhook for crd in crds),
        allows_group_change=_are_argo_cds_alone(inventory, movable),
    )
    for use in found:
        if use not in movable:
            yield use
        elif has_piped_crds:
            yield replace(use, advice=f"{use.advice} {_FIX_BY_HAND}".strip())
        else:
            yield replace(use, advice=f"{use.advice} {_FIX}".strip(), remedies=(fix,))
        yield from uses.install_first(view, use)
    yield from _not_judged(inventory)


def _are_argo_cds_alone(inventory: Inventory, movable: list[Finding]) -> bool:
    """Tell whether objects change their group, and only Argo CD applies them. It keeps them."""
    moving = [use for use in movable if lifecycle.BY_KIND.get(use.api) in lifecycle.TWINS]
    of_helm = {kind for release in inventory.releases.values() for kind in release.current_kinds}
    holders = {place.application.partition(" ")[0] for use in moving for place in use.places}
    is_whole = inventory.applications.is_complete and not inventory.coverage.gaps
    return is_whole and holders == {"Application"} and of_helm.isdisjoint(use.api for use in moving)


def _uses(inventory: Inventory, adapting: Mapping[Kind, Set[str]]) -> Iterator[Finding]:
    for kind, all_places in sorted(inventory.applications.places.items()):
        places = [place for place in all_places if place.application not in adapting.get(kind, ())]
        use = uses.finding(inventory.view, kind, inventory.deprecated)
        if use and places:
            yield replace(use, places=tuple(places))


def _not_judged(inventory: Inventory) -> Iterator[Evidence]:
    applications = inventory.applications
    if applications.remote and not inventory.held:
        yield Note(f"Applications for other clusters were skipped: {applications.remote}.")
    if applications.named:
        yield Gap(
            Source.APPLICATIONS,
            GapCause.PARTIAL,
            f"Applications whose destination is a name were not judged: {applications.named}. "
            "The name may be this cluster's, so keepInUse and -o config keep what they use.",
            "Grant list on the cluster Secrets, which resolve those names.",
        )
    yield from (gap for _, gap in untold(inventory))


def untold(inventory: Inventory) -> Iterator[tuple[ReleaseName | None, Gap]]:
    """Give the gap for each status that tells nothing, with the Helm release that could tell."""
    applications = inventory.applications
    for title, error in sorted(applications.needs.unread.items()):
        release = applications.stand_ins.get(title)
        if not release or release not in inventory.releases or inventory.releases[release].problem:
            message = f"{title}: its status does not tell what it uses ({error})."
            remedy = "Repair the application or delete it."
            if release:
                remedy = f"Let plan read the Helm release {release}, once there is one."
            project = applications.projects.get(title, "")
            yield (
                release,
                Gap(Source.APPLICATIONS, GapCause.PARTIAL, message, remedy, project=project),
            )
