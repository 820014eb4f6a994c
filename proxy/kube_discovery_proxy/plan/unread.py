"""Whether the Helm records and the Applications that were not read can matter.

The live objects of the kinds in question tell, by the marks that Helm and Argo CD leave on them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Api, Kind
from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Note
from kube_discovery_proxy.findings.question import Question
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.gitops.written import Written, WrittenObject
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.kube.lists import ApiError, GoneError
from kube_discovery_proxy.kube.objects import Ref
from kube_discovery_proxy.plan import applications
from kube_discovery_proxy.system.workers import for_each
from kube_discovery_proxy.text import clip, some

# Nearly every application has one of these. Its chart may test for an API and have no such object.
_USUAL = (Api("apps", "v1", "deployments"), Api("", "v1", "services"))
_HUB = (
    "Give --hub-context for the cluster where that Argo CD runs, and leave out no namespace of its "
    "Applications. If they are gone, take Argo CD's tracking annotation or label off the objects."
)
_OF_VERSIONS = (Source.APPLICATIONS, Source.CLUSTER_SECRETS, "owner_references", "admission")
_NOT_HELMS = "No live object of a kind in question is Helm's, so this cannot matter:"


@dataclass
class _Marks:
    # The resources that have an object of Helm's, or that could not be listed.
    of_helm: set[Api | None] = field(default_factory=set)
    # The Applications that track an object, and that were not read.
    applications: set[str] = field(default_factory=set)


async def weighed(inventory: Inventory, result: Result, question: Question) -> Result:
    """Drop the gaps in Helm's records if they cannot matter, and add one for Applications."""
    going = set(_listable(inventory, question))
    upgrade = inventory.view.policy.upgrade
    changing = {
        crd.api(crd.served[0])
        for crd in inventory.crds
        if crd.served and upgrade.target(*crd.group_kind)
    }
    wanted = {*filter(None, going), *changing}
    if going and not inventory.applications.names:
        wanted.update(_USUAL)
    marks = await _marks(inventory, wanted)
    # Helm also deletes a CRD that its record has, and the new chart lacks.
    has_crds = any(target.chart for target in upgrade.targets) and any(
        crd.helm.release and crd.spec.group in upgrade.groups for crd in inventory.crds
    )
    if not (has_crds or None in going or going & marks.of_helm):
        result = _without_helms_gaps(inventory, result)
    if upgrade.named and not going and not inventory.view.policy.target_version:
        # No version goes, so it matters neither who writes one nor what names one.
        result = replace(result, gaps=tuple(g for g in result.gaps if g.source not in _OF_VERSIONS))
    if not marks.applications:
        return result
    names = some(sorted(map(clip, marks.applications)), 3)
    message = f"Argo CD tracks objects here for Applications that were not read: {names}."
    return Result.merge(
        result, Result(gaps=(Gap(Source.APPLICATIONS, GapCause.PARTIAL, message, _HUB),))
    )


def _without_helms_gaps(inventory: Inventory, result: Result) -> Result:
    own = [
        gap
        for gap in result.gaps
        if gap.source == Source.HELM_RELEASES and gap.cause is not GapCause.EMPTY
    ]
    own += (gap for release, gap in applications.untold(inventory) if release)
    notes = [Note(f"{_NOT_HELMS} {own[0].message}")] if own else []
    gaps = tuple(gap for gap in result.gaps if gap not in own)
    return replace(result, gaps=gaps, notes=(*result.notes, *notes))


def _listable(inventory: Inventory, question: Question) -> Iterator[Api | None]:
    """Give the resource by which to list each kind in question, or None if each is deprecated."""
    view = inventory.view
    served = {
        Kind(group, version.name, resource.kind): Api(group, version.name, name)
        for group, versions in view.catalog.items()
        for version in versions
        for name, resource in (version.resources or {}).items()
        if resource.watchable and name != "events"
    }
    for kind in served:
        use = uses.finding(view.for_helm, kind, inventory.deprecated)
        if use and (use.blocks or question.counts_deprecated):
            same = (other for other in served if other.group_kind == kind.group_kind)
            ways = (way for way in (use.replacement, *same) if way and way in served)
            safe = (w for w in ways if lifecycle.is_custom(w.group) or not uses.is_flagged(view, w))
            yield next((served[way] for way in safe), None)


async def _marks(inventory: Inventory, resources: set[Api]) -> _Marks:
    marks = _Marks()
    # With a hub, the namespaces that were given are the hub's.
    namespaces = inventory.scope.namespaces if inventory.hub is inventory.upstream else ()

    async def look(api: Api) -> None:
        for namespace in namespaces or [""]:
            await look_in(Ref(api, namespace))

    async def look_in(collection: Ref) -> None:
        try:
            async for item in custom_objects.metadata_items(
                inventory.upstream, collection, WrittenObject
            ):
                if item.metadata.helm_release:
                    marks.of_helm.add(collection.api)
                marks.applications.update(_unread(inventory, item.metadata))
        except ApiError as error:
            is_in_no_namespace = isinstance(error, GoneError) and collection.namespace
            if is_in_no_namespace:
                await look_in(Ref(collection.api))
            else:
                marks.of_helm.add(collection.api)

    await for_each(sorted(resources), look, custom_objects.CRDS_AT_ONCE)
    return marks


def _unread(inventory: Inventory, metadata: Written) -> list[str]:
    names = [tracked.name for tracked in metadata.applications]
    is_tracked = metadata.is_annotated or bool(metadata.time)
    return names[:1] if is_tracked and inventory.applications.names.isdisjoint(names) else []
