"""Giving each place its cluster, and the application and the project that own it."""

from dataclasses import replace

from msgspec import structs

from kube_discovery_proxy.apis.crds import CRDS
from kube_discovery_proxy.apis.names import GroupKind
from kube_discovery_proxy.findings.finding import Finding, Place
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.helm_releases import ReleaseName

_CRD = GroupKind(CRDS.group, "CustomResourceDefinition")
_ADMISSION = "admissionregistration.k8s.io"


def attributed(inventory: Inventory, result: Result, cluster: str, *, places_all: bool) -> Result:
    """With `places_all`, a finding with no place gets one, which its CRD's application owns."""
    crds = {crd.group_kind: crd.name for crd in inventory.crds}

    def owned(finding: Finding, place: Place) -> Place:
        owner = _owner(inventory, finding, place, crds.get(finding.api.group_kind, ""))
        application = place.application or owner.application
        return structs.replace(
            place,
            cluster=cluster,
            application=application,
            project=place.project or inventory.applications.projects.get(application, ""),
            repository=place.repository or owner.repository,
        )

    def with_places(finding: Finding) -> Finding:
        places = finding.places or ((Place(),) if places_all else ())
        return replace(finding, places=tuple(owned(finding, place) for place in places))

    return replace(result, findings=tuple(map(with_places, result.findings)))


def _owner(inventory: Inventory, finding: Finding, place: Place, crd: str) -> Place:
    applications = inventory.applications
    if place.release:
        release = ReleaseName(*place.release.split("/", 1))
        return Place(application=applications.reconciled.get(release, ""))
    if finding.source == "admission":
        kind, _, name = place.object.partition(" ")
        return applications.owners.get((GroupKind(_ADMISSION, kind), name), place)
    if finding.source in ("owner_references", "request_counts"):
        return place
    key = (finding.api.group_kind, place.object) if place.object else (_CRD, crd)
    return applications.owners.get(key, place)
