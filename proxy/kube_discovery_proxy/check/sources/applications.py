"""What the status of Argo CD's and Flux's applications lists."""

from collections.abc import AsyncIterator

from kube_discovery_proxy.check import uses
from kube_discovery_proxy.check.findings import Evidence, Note
from kube_discovery_proxy.check.inventory import Inventory
from kube_discovery_proxy.coverage import Gap, GapCause, Source


async def find(inventory: Inventory) -> AsyncIterator[Evidence]:
    applications = inventory.applications
    for kind, places in sorted(applications.places.items()):
        if places and (found := uses.finding(inventory.view, kind, inventory.deprecated)):
            found.places = places
            for each in (found, *uses.install_first(inventory.view, found)):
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
