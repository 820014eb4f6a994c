"""Admission rules that match only an old version, and so would admit all once it is gone."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from itertools import product
from typing import Any

from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.apis.names import Api, Kind
from kube_discovery_proxy.check import reading
from kube_discovery_proxy.coverage import Coverage
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Note, Place, Problem, Step
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.policy.verdicts import PolicyView

_GROUP = "admissionregistration.k8s.io"
_ADVICE = (
    'Add the new version to each rule\'s apiVersions, or write "*" there, where the rule is '
    "written. Check that its expressions or its webhook fit the new version too."
)


async def find(inventory: Inventory) -> AsyncIterator[Evidence]:
    view, coverage = inventory.view.unfiltered, Coverage()
    places = defaultdict[Kind, list[Place]](list)
    for version in view.catalog.get(_GROUP, ()):
        for name, resource in (version.resources or {}).items():
            is_flagged = uses.finding(view, Kind(_GROUP, version.name, resource.kind))
            if is_flagged or view.picked(_GROUP, name) not in (version.name, None):
                continue
            listed = reading.Listed(
                _GROUP, version.name, name, "admission", "which may name a version"
            )
            async for item in reading.read(inventory.upstream, listed, dict[str, Any], coverage):
                place = Place(object=f"{resource.kind} {item['metadata'].get('name')}")
                for kind in set(_left_behind(view, Cursor(item))):
                    places[kind].append(place)
    for kind in sorted(places):
        found = uses.finding(view, kind, inventory.deprecated)
        if found and found.replacement and found.status in (Problem.REMOVED, Problem.DEPRECATED):
            found.step, found.places, found.advice = Step.MOVE_RULES, places[kind], _ADVICE
            found.action = f"Let these rules match {found.replacement}"
            found.message += " Without it they match nothing, and admit what they deny."
            yield found
    for gap in coverage.gaps:
        yield gap if inventory.expects_removal else Note(gap.message)


def _left_behind(view: PolicyView, item: Cursor) -> Iterator[Kind]:
    """Find the kinds that an object's rules name, while none of them matches the replacement."""
    spec = item["spec"]
    if parameters := spec["paramKind"]:
        yield Kind.of(parameters["apiVersion"].text, parameters["kind"].text)
    matching = (spec["matchConstraints.resourceRules"], spec["matchResources.resourceRules"])
    for rules in (*matching, *(webhook["rules"] for webhook in item["webhooks"])):
        named = {api for rule in rules for api in _apis(rule)}
        for api in (api for api in named if "*" not in api[:2]):
            for kind in _kinds(view, api):
                if (found := uses.finding(view, kind)) and found.replacement:
                    new = parse_kind(found.replacement)
                    parts = (new.group, "*"), (new.version, "*"), (api.resource, "*")
                    if not named.isdisjoint(product(*parts)):
                        continue
                yield kind


def _apis(rule: Cursor) -> Iterator[Api]:
    parts = ([each.text for each in rule[key]] for key in ("apiGroups", "apiVersions", "resources"))
    return (Api(group, version, name.partition("/")[0]) for group, version, name in product(*parts))


def _kinds(view: PolicyView, api: Api) -> set[Kind]:
    """Name the kinds that a rule means. With `*` and a version that is gone, it is all."""
    if api.resource != "*":
        return {Kind(api.group, api.version, kind) for kind in [view.kind(api)] if kind}
    versions = view.catalog.get(api.group, ())
    own = [each for each in versions if each.name == api.version] or versions
    return {Kind(*api[:2], r.kind) for each in own for r in (each.resources or {}).values()}
