"""Admission rules that match only an old version, and so would admit all once it is gone."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from kube_discovery_proxy.apis.names import Api, Kind
from kube_discovery_proxy.coverage import Coverage
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Note, Place, Problem, Step
from kube_discovery_proxy.inventory import listed
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.policy.verdicts import PolicyView

_GROUP = "admissionregistration.k8s.io"
_ADVICE = (
    'Add the new version to each rule\'s apiVersions, or write "*" there, where the rule is '
    "written. Check that its expressions or its webhook fit the new version too."
)


async def check(inventory: Inventory) -> list[Evidence]:
    view = inventory.view.unfiltered
    coverage = Coverage()
    places = defaultdict[Kind, list[Place]](list)
    for api in _holding_rules(view):
        rules = listed.Listed(api, "admission", "which may name a version")
        async for item in listed.read(inventory.upstream, rules, dict[str, Any], coverage):
            place = Place(object=f"{view.kind(api)} {item['metadata'].get('name')}")
            for kind in set(_left_behind(view, Cursor(item))):
                places[kind].append(place)
    evidence: list[Evidence] = []
    for kind in sorted(places):
        use = uses.finding(view, kind, inventory.deprecated)
        if use and use.replacement and use.status in (Problem.REMOVED, Problem.DEPRECATED):
            finding = replace(
                use,
                step=Step.MOVE_RULES,
                action=f"Let these rules match {use.replacement}",
                message=f"{use.message} Without it they match nothing, and admit what they deny.",
                advice=_ADVICE,
                places=tuple(places[kind]),
            )
            evidence.append(finding)
    evidence += (gap if inventory.expects_removal else Note(gap.message) for gap in coverage.gaps)
    return evidence


def _holding_rules(view: PolicyView) -> Iterator[Api]:
    """Name each resource of the admission group, in a version that may be listed."""
    for version in view.catalog.get(_GROUP, ()):
        for name, resource in (version.resources or {}).items():
            is_flagged = uses.finding(view, Kind(_GROUP, version.name, resource.kind))
            if not is_flagged and view.picked(_GROUP, name) in (version.name, None):
                yield Api(_GROUP, version.name, name)


def _left_behind(view: PolicyView, item: Cursor) -> Iterator[Kind]:
    """Find the kinds that an object's rules name, while none of them matches the replacement."""
    spec = item["spec"]
    if parameters := spec["paramKind"]:
        yield Kind.of(parameters["apiVersion"].text, parameters["kind"].text)
    matching = (spec["matchConstraints.resourceRules"], spec["matchResources.resourceRules"])
    for rules in (*matching, *(webhook["rules"] for webhook in item["webhooks"])):
        named = {api for rule in rules for api in _apis(rule)}
        for api in named:
            if "*" not in api.group_version:
                yield from (
                    kind for kind in _kinds(view, api) if not _follows(view, kind, api, named)
                )


def _follows(view: PolicyView, kind: Kind, api: Api, named: set[Api]) -> bool:
    """Tell whether some rule matches the replacement of a kind."""
    use = uses.finding(view, kind)
    if not (use and use.replacement):
        return False
    new = use.replacement
    return not named.isdisjoint(product((new.group, "*"), (new.version, "*"), (api.resource, "*")))


def _apis(rule: Cursor) -> Iterator[Api]:
    parts = (
        [entry.text for entry in rule[key]] for key in ("apiGroups", "apiVersions", "resources")
    )
    return (Api(group, version, name.partition("/")[0]) for group, version, name in product(*parts))


def _kinds(view: PolicyView, api: Api) -> set[Kind]:
    """Name the kinds that a rule means. With `*` and a version that is gone, it is all."""
    if api.resource != "*":
        return {Kind(api.group, api.version, kind) for kind in [view.kind(api)] if kind}
    versions = view.catalog.get(api.group, ())
    own = [version for version in versions if version.name == api.version] or versions
    return {api.kind(r.kind) for version in own for r in (version.resources or {}).values()}
