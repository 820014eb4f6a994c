"""Running a check on the objects of many CRDs."""

from collections.abc import AsyncIterator, Callable, Iterable

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.findings.finding import Evidence
from kube_discovery_proxy.inventory.custom_objects import CRDS_AT_ONCE
from kube_discovery_proxy.kube.lists import ApiError, ForbiddenError
from kube_discovery_proxy.system.workers import for_each


async def gather(
    crds: Iterable[Crd], check: Callable[[Crd], AsyncIterator[Evidence]], why: str
) -> list[Evidence]:
    """Gather the evidence on some CRDs, a few at once. One that cannot be read is a gap."""
    found: dict[str, list[Evidence]] = {}

    async def read(crd: Crd) -> None:
        try:
            found[crd.name] = [evidence async for evidence in check(crd)]
        except ApiError as error:
            cause = GapCause.FORBIDDEN if isinstance(error, ForbiddenError) else GapCause.FAILED
            message = f"Could not list {crd.name}, {why}."
            remedy = "Grant list on them and get on CRDs, or repair what fails."
            found[crd.name] = [Gap(Source.CRDS, cause, message, remedy)]

    await for_each(crds, read, CRDS_AT_ONCE)
    return [evidence for name in sorted(found) for evidence in found[name]]
