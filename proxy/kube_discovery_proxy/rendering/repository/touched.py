"""The deployments that a change touches, each with its counterpart on the other side."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from kube_discovery_proxy.apis.offer import Offer
from kube_discovery_proxy.manifests import kustomization
from kube_discovery_proxy.rendering import kustomizations
from kube_discovery_proxy.rendering.documents import Manifest
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.inputs import Inputs
from kube_discovery_proxy.rendering.recipes.flux import Reference
from kube_discovery_proxy.rendering.renderer import Renderer
from kube_discovery_proxy.rendering.repository.change import Change
from kube_discovery_proxy.rendering.repository.deployments import Deployment, Installer
from kube_discovery_proxy.rendering.repository.glance import Glance
from kube_discovery_proxy.rendering.repository.index import Index, remotes_of
from kube_discovery_proxy.rendering.repository.survey import Survey

# What a HelmRelease may take its chart or its values from.
_TAKEN = re.compile(r"(Helm|OCI|Git)Repository|HelmChart|Bucket|ConfigMap|Secret")
# A change to these alone cannot change what a remote chart or base gives for CRDs.
_HARMLESS_KEYS = (
    "resources",
    "bases",
    "images",
    "replicas",
    "configMapGenerator",
    "secretGenerator",
)


class Pair(NamedTuple):
    """One deployment before and after. A side is None if it is not there."""

    old: Deployment | None
    new: Deployment | None
    # Whether what it takes from other repositories may differ, so that this must be fetched.
    needs_fetching: bool = False

    @property
    def latest(self) -> Deployment:
        deployment = self.new or self.old
        assert deployment
        return deployment


class Sides:
    def __init__(self, renderer: Renderer, change: Change, offer: Offer) -> None:
        self.change = change
        self.offer = offer
        remotes = remotes_of(change.top)
        self.before = Survey(renderer, Index(change.before, remotes), offer, change.paths)
        self.after = Survey(renderer, Index(change.after, remotes), offer, change.paths)

    @cached_property
    def touched(self) -> list[Pair]:
        if all(
            Glance(survey.index).is_inert(self.change.paths) for survey in (self.before, self.after)
        ):
            return []
        pairs = _paired(_deployed(self.before, self.after), _deployed(self.after, self.before))
        own = list(self._changed(pairs))
        self._start(own)
        holders = {pair.latest for pair in own} | self._naming(own)
        may_release = {*self.before.with_releases, *self.after.with_releases}
        parents = [p for p in pairs if p.latest in holders and may_release & {p.old, p.new}]
        self._start(parents)
        releases = _paired(
            [r for pair in parents if pair.old for r in self.before.releases_of(pair.old)],
            [r for pair in parents if pair.new for r in self.after.releases_of(pair.new)],
        )
        return [*own, *self._changed(releases)]

    def _start(self, pairs: list[Pair]) -> None:
        self.before.start(pair.old for pair in pairs if pair.old)
        self.after.start(pair.new for pair in pairs if pair.new)

    def _changed(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        for old, new, _ in pairs:
            earlier = self.before.inputs(old) if old else Inputs()
            later = self.after.inputs(new) if new else Inputs()
            files = self.change.paths & earlier.files | self.change.paths & later.files
            is_other = not (old and new) or old.recipe != new.recipe or earlier.pins != later.pins
            if files or is_other or (old and new and old.cluster != new.cluster):
                settings = files - earlier.objects - later.objects
                reaches = is_other or any(map(self._reaches_remote_parts, settings))
                yield Pair(old, new, reaches and bool(earlier.pins or later.pins))

    def _reaches_remote_parts(self, path: str) -> bool:
        if not path.endswith(kustomization.NAMES):
            return not path.endswith(".md")
        with suppress(RenderError):
            folder = posixpath.dirname(path)
            old = kustomizations.settings_of(self.change.before, folder)
            new = kustomizations.settings_of(self.change.after, folder)
            return any(old.get(key) != new.get(key) for key in (old | new).keys() - _HARMLESS_KEYS)
        return True

    def _naming(self, pairs: list[Pair]) -> set[Deployment]:
        """Find the deployments that name a source or some values which have changed."""
        names = set()
        for old, new, _ in pairs:
            earlier = _sources(self.before.rendered(old).manifests if old else [])
            later = _sources(self.after.rendered(new).manifests if new else [])
            names |= {key.name for key in earlier | later if earlier.get(key) != later.get(key)}
        files = {path for name in names for path in self.after.index.naming(name)}
        charts = (m.name for m in self.after.index.objects(files) if m.kind.kind == "HelmChart")
        files |= {path for name in list(charts) for path in self.after.index.naming(name)}
        return set(self.after.holding(files))


def _deployed(survey: Survey, other: Survey) -> list[Deployment]:
    """Leave out what stands alone only because it is not in use, as a base that was left."""
    tops = {deployment.line for deployment in other.deployments if not deployment.parent}
    unused = {
        top.line
        for top in survey.deployments
        if top.installer is Installer.UNKNOWN and top.line not in tops and other.holding([top.file])
    }
    return [d for d in survey.deployments if d.line[:2] not in unused]


def _sources(items: list[Manifest]) -> dict[Reference, object]:
    taken = (item for item in items if _TAKEN.fullmatch(item.kind.kind))
    return {Reference(item.kind.kind, item.namespace, item.name): item.value for item in taken}


def _paired(earlier: list[Deployment], later: list[Deployment]) -> list[Pair]:
    """Match deployments by their place, and the rest by their title, since a file may move."""
    pairs = []
    for key in (attrgetter("line", "cluster"), attrgetter("line"), attrgetter("title", "cluster")):
        waiting = defaultdict[object, list[Deployment]](list)
        for old in reversed(earlier):
            waiting[key(old)].append(old)
        unmatched = []
        for new in later:
            if same := waiting.get(key(new)):
                pairs.append(Pair(same.pop(), new))
            else:
                unmatched.append(new)
        earlier = [old for same in waiting.values() for old in same]
        later = unmatched
    return [*pairs, *(Pair(old, None) for old in earlier), *(Pair(None, new) for new in later)]
