"""What applications depend on in discovery, which is what `keepInUse` keeps."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.gitops.applications import AnyApplication, Application, HelmRelease
from kube_discovery_proxy.gitops.destination import ClusterNames, Destination
from kube_discovery_proxy.text import clip


@dataclass(frozen=True, slots=True)
class Needs:
    """What the applications of one cluster need. Each entry names one application as its reason."""

    # Every kind that has been in use since the process started, and those that are in use now.
    kept: Mapping[Kind, str] = field(default_factory=dict)
    used: Mapping[Kind, str] = field(default_factory=dict)
    # Applications that were never seen compared without error, each with its error, and the
    # (group, kind) pairs that they list.
    unread: Mapping[str, str] = field(default_factory=dict)
    unread_kinds: Mapping[tuple[str, str], str] = field(default_factory=dict)
    # Why the applications have not been read at all, and why they are no longer being followed.
    pending: str = ""
    stale: str = ""

    def without_unread_helm_releases(self) -> "Needs":
        def others(title: str) -> bool:
            return not title.startswith(f"{HelmRelease.__name__} ")

        return replace(
            self,
            unread={title: error for title, error in self.unread.items() if others(title)},
            unread_kinds={
                kind: title for kind, title in self.unread_kinds.items() if others(title)
            },
        )

    def versions(self) -> dict[tuple[str, str], str]:
        return {(kind.group, kind.version): name for kind, name in reversed([*self.kept.items()])}


class _Summary(NamedTuple):
    """What is held of an application. Most changes of a status leave it as it is."""

    shape: type[AnyApplication]
    uid: str
    destination: Destination
    kinds: frozenset[Kind]
    error: str


class Dependents:
    """The applications that one cluster holds, wherever they deploy."""

    def __init__(self) -> None:
        self._summaries: dict[str, _Summary] = {}
        self._destined: defaultdict[Destination, dict[str, _Summary]] = defaultdict(dict)
        self._kept: defaultdict[Destination, dict[Kind, str]] = defaultdict(dict)

    def __len__(self) -> int:
        return len(self._summaries)

    def titles(self, shape: type[AnyApplication]) -> set[str]:
        return {title for title, summary in self._summaries.items() if summary.shape is shape}

    def put(self, application: AnyApplication, destination: Destination | None = None) -> bool:
        """Take in an application's latest state, and say whether that changes anything."""
        title = application.title
        uid = application.metadata.uid
        before = self._summaries.get(title)
        compared_before = before is not None and before.uid == uid and not before.error
        objects = chain(application.objects(), application.last_synced())
        summary = _Summary(
            type(application),
            uid,
            destination or application.destination,
            _shared(frozenset(kind for kind, _, _ in objects)),
            "" if compared_before else clip(application.error),
        )
        if summary == before:
            return False
        self.remove(title)
        self._summaries[title] = self._destined[summary.destination][title] = summary
        for kind in summary.kinds:
            self._kept[summary.destination].setdefault(kind, title)
        return True

    def remove(self, title: str) -> None:
        """Forget an application. Its versions stay kept, since its objects may yet be deleted."""
        if summary := self._summaries.pop(title, None):
            del self._destined[summary.destination][title]

    def needs(self, cluster: ClusterNames) -> Needs:
        kept: dict[Kind, str] = {}
        sets: dict[frozenset[Kind], str] = {}
        unread_kinds: dict[tuple[str, str], str] = {}
        unread = {}
        for destination in self._destinations(cluster):
            kept = self._kept[destination] | kept
            for title, summary in self._destined[destination].items():
                sets.setdefault(summary.kinds, title)
                if summary.error:
                    unread[title] = summary.error
                    unread_kinds |= {(kind.group, kind.kind): title for kind in summary.kinds}
        used = {kind: title for kinds, title in reversed(sets.items()) for kind in kinds}
        return Needs(kept | used, used, unread, unread_kinds)

    def users(self, cluster: ClusterNames, kinds: Set[Kind]) -> Iterator[tuple[Kind, str]]:
        """Find Argo CD's Applications on this cluster that have one of these kinds."""
        for destination in self._destinations(cluster) if kinds else ():
            for title, summary in self._destined[destination].items():
                if summary.shape is Application and cluster.holds(destination):
                    yield from ((kind, title) for kind in summary.kinds & kinds)

    def _destinations(self, cluster: ClusterNames) -> Iterator[Destination]:
        # A name that nothing resolves may be this cluster's, and to keep too much is harmless.
        return (
            destination for destination in self._destined if cluster.holds(destination) is not False
        )


@lru_cache(1024)
def _shared(kinds: frozenset[Kind]) -> frozenset[Kind]:
    """One copy of each set, since thousands of applications have the same few."""
    return kinds
