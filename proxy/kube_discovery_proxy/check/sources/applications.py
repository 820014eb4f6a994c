"""What the status of Argo CD's and Flux's applications lists."""

from collections.abc import AsyncIterator

from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Note, Problem, Step
from kube_discovery_proxy.inventory.cluster import Inventory

_FIX = "Run `fix` as below in a clone of each repository, push the change, and let it sync."
_FIX_BY_HAND = "Run `fix` with the same --crds in a clone of each repository, and let that sync."


async def find(inventory: Inventory) -> AsyncIterator[Evidence]:
    applications = inventory.applications
    view, invocation, findings = inventory.view, inventory.invocation, []
    for kind, places in sorted(applications.places.items()):
        if places and (found := uses.finding(view, kind, inventory.deprecated)):
            found.places = places
            findings += [found, *uses.install_first(view, found)]
    movable = [each for each in findings if each.status is Problem.REMOVED and each.replacement]
    kinds = {parse_kind(each.api)[::2] for each in movable}
    names = [crd.name for crd in inventory.crds if crd.kind("")[::2] in kinds]
    by_target = any(each.removed_by == Remover.KUBERNETES for each in movable)
    for each in (each for each in movable if each.step is Step.MOVE_WRITERS):
        if invocation.has_piped_crds:
            each.advice = f"{each.advice} {_FIX_BY_HAND}".strip()
        else:
            each.advice = f"{each.advice} {_FIX}".strip()
            each.commands = [invocation.fix(view.effective_target if by_target else None, names)]
    for each in findings:
        yield each
    if applications.remote:
        yield Note(f"Applications for other clusters were skipped: {applications.remote}.")
    if applications.named:
        yield Gap(
            Source.APPLICATIONS,
            GapCause.PARTIAL,
            f"Applications whose destination is a name were not judged: {applications.named}. "
            "The name may be this cluster's, so keepInUse and -o config keep what they use.",
            "Grant list on the cluster Secrets, which resolve those names.",
        )
    for title, error in sorted(applications.needs().unread.items()):
        release = applications.stand_ins.get(title)
        if not release or release not in inventory.releases or inventory.releases[release].problem:
            message = f"{title}: its status does not tell what it uses ({error})."
            remedy = "Mend the application or delete it."
            if release:
                remedy = f"Let plan read the Helm release {'/'.join(release)}, once there is one."
            yield Gap(Source.APPLICATIONS, GapCause.PARTIAL, message, remedy)
