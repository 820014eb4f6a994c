"""Judging the objects in files by the CRDs that are among the same files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

import yaml

from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.names import GroupKind, Kind
from kube_discovery_proxy.apis.removals import Remover
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Finding, Place, Problem, Step
from kube_discovery_proxy.findings.flaws import Flawed
from kube_discovery_proxy.inventory.files import Readable
from kube_discovery_proxy.manifests.objects import Object
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.rendering import crd_files
from kube_discovery_proxy.rendering.template_lines import Placer
from kube_discovery_proxy.schemas.upgrade.manifests import ManifestPassage
from kube_discovery_proxy.schemas.upgrade.passage import Weight

_GROUP = re.compile(r"""\bgroup["']?\s*:\s*["']?([a-z0-9.-]+)""")
_ADVICE = "Write them in a version that the CRD serves, as the vendor's upgrade notes say."


def check(view: PolicyView, by_group: Mapping[str, Sequence[Readable]]) -> Iterator[Evidence]:
    """Block on a version that no such CRD serves. What a schema refuses does not block.

    A manifest may be a patch, or have a variable in it, and so need not fit the schema as it is.
    """
    known = _definitions(view, by_group)
    unserved = defaultdict[Kind, list[Place]](list)
    flawed = Flawed()
    passage = cache(lambda definition, version: ManifestPassage(None, definition, version))
    for readable in dict.fromkeys(r for kind in known for r in by_group[kind.group]):
        for item, place in _objects(readable):
            own = known.get(item.kind.group_kind, [])
            serving = [d for d in own if item.kind.version in d.crd.served]
            if own and not serving and not uses.is_removed(view, item.kind):
                unserved[item.kind].append(place)
            elif len(serving) == 1:
                effects = passage(serving[0], item.kind.version).of(item.place.value)
                flawed.add(
                    item.kind.group_kind, place, (e for e in effects if e.weight is Weight.HARM)
                )
    for kind, places in sorted(unserved.items()):
        yield _unserved(kind, known[kind.group_kind][0], places)
    yield from flawed.evidence(blocks=False)


def _definitions(
    view: PolicyView, by_group: Mapping[str, Sequence[Readable]]
) -> dict[GroupKind, list[Definition]]:
    """Read the CRDs of the groups that are in use, but for those that the question replaces."""
    found = defaultdict[GroupKind, list[Definition]](list)
    for readable in by_group.get(crd_files.CRD.group, ()):
        with suppress(OSError, UserError):
            text = readable.read().text
            is_used = not by_group.keys().isdisjoint(_GROUP.findall(text))
            for definition in crd_files.in_text(text.encode(), readable.source) if is_used else ():
                kind = definition.crd.group_kind
                is_wanted = kind.group in by_group and not view.policy.upgrade.target(*kind)
                if is_wanted and not any(map(definition.is_like, found[kind])):
                    found[kind].append(definition)
    return dict(found)


def _objects(readable: Readable) -> Iterator[tuple[Object, Place]]:
    placer = None if readable.template is None else Placer(readable.template)
    with suppress(OSError, yaml.YAMLError):
        for item in readable.read().each_object(whole=True):
            line = placer.next_line(item.kind) if placer else item.line
            if not item.ignored:
                yield item, Place(readable.source, line, item.title)


def _unserved(kind: Kind, definition: Definition, places: list[Place]) -> Finding:
    new = next(map(definition.crd.kind, definition.newest_first), None)
    return Finding(
        api=kind,
        status=Problem.REMOVED,
        removed_by=Remover.VENDOR,
        replacement=new,
        blocks=True,
        step=Step.MOVE_WRITERS,
        action=f"Rewrite {kind} as {new}" if new else f"Find what replaces {kind}",
        message=f"{kind.spelled} is not served by its CRD in {definition.origin}.",
        advice=_ADVICE,
        places=tuple(dict.fromkeys(places)),
    )
