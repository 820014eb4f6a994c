"""Judging the objects in files by the CRDs of the release that is asked about."""

from functools import cache

from kube_discovery_proxy.apis.names import GroupKind, Kind
from kube_discovery_proxy.convert import vendors
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.findings import asked
from kube_discovery_proxy.findings.finding import Evidence, Place
from kube_discovery_proxy.findings.flaws import Flawed
from kube_discovery_proxy.manifests.objects import Object
from kube_discovery_proxy.schemas.validation import Schema


class ManifestJudge:
    def __init__(self, known: KnownCrds) -> None:
        self.known = known
        self.flawed = Flawed()
        # The kinds whose schemas have CEL rules, and those of a given group that have no CRD.
        self.with_rules: set[Kind] = set()
        self.not_given: set[GroupKind] = set()
        self._schemas = cache(self._find_schemas)

    def concerns(self, kind: Kind) -> bool:
        return kind.group in self.known.upgrade.groups

    def add(self, item: Object, file: str, line: int) -> None:
        found = self._schemas(item.kind) if self.concerns(item.kind) else None
        if not found:
            return
        kind, old, new = found
        before = old.judge(item.place.value) if old else None
        after = new.judge(item.place.value)
        place = Place(file, line, item.title)
        flaws = vendors.new_flaws(before, after)
        self.flawed.add(kind, place, flaws)
        if not (before or flaws):
            self.flawed.add(kind, place, after.flaws, blocks=False)

    def evidence(self) -> list[Evidence]:
        notes = asked.notes(self.known.upgrade, self.not_given, self.with_rules)
        return [*self.flawed.findings(), *notes]

    def _find_schemas(self, kind: Kind) -> tuple[Kind, Schema | None, Schema] | None:
        """Find the version that an object will be in, its schema, and the one that it has now."""
        target = self.known.upgrade.target(kind.group, kind.kind)
        if not target:
            self.not_given.add(kind.group_kind)
            return None
        moves = kind.version not in target.crd.served
        definitions = self.known.of(kind)
        earlier = [
            definition for definition in definitions if moves or not definition.is_like(target)
        ]
        if not target.crd.served or (
            moves and any(definition.crd.has_webhook for definition in definitions)
        ):
            return None
        version = target.newest_first[0] if moves else kind.version
        old = next(
            (Schema(e.schemas[kind.version]) for e in earlier if kind.version in e.schemas), None
        )
        new = Schema(target.schemas[version])
        if new.has_rules:
            self.with_rules.add(target.crd.kind(version))
        return target.crd.kind(version), old, new
