"""Judging the objects in files by the CRDs of the release that is asked about."""

from functools import cache

from kube_discovery_proxy.apis.names import GroupKind, Kind
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.findings import asked
from kube_discovery_proxy.findings.finding import Evidence, Place
from kube_discovery_proxy.findings.flaws import Flawed
from kube_discovery_proxy.manifests.objects import Object
from kube_discovery_proxy.schemas.upgrade.manifests import ManifestPassage


class ManifestJudge:
    def __init__(self, known: KnownCrds) -> None:
        self.known = known
        self.flawed = Flawed()
        # The kinds of a given group that have no CRD.
        self.not_given: set[GroupKind] = set()
        self._passage = cache(self._find_passage)

    def concerns(self, kind: Kind) -> bool:
        return kind.group in self.known.upgrade.groups

    def add(self, item: Object, file: str, line: int) -> None:
        passage = self._passage(item.kind) if self.concerns(item.kind) else None
        if passage:
            place = Place(file, line, item.title)
            self.flawed.add(item.kind.group_kind, place, passage.of(item.place.value))

    def evidence(self) -> list[Evidence]:
        return [*self.flawed.evidence(), *asked.notes(self.known.upgrade, self.not_given)]

    def _find_passage(self, kind: Kind) -> ManifestPassage | None:
        target = self.known.upgrade.target(kind.group, kind.kind)
        if not target:
            self.not_given.add(kind.group_kind)
            return None
        moves = kind.version not in target.crd.served
        definitions = self.known.of(kind)
        if not target.crd.served or (moves and any(known.crd.has_webhook for known in definitions)):
            return None
        earlier = (known for known in definitions if moves or not known.is_like(target))
        now = next((known for known in earlier if kind.version in known.schemas), None)
        return ManifestPassage(now, target, kind.version)
