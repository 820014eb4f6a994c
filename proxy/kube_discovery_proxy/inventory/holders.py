"""The applications that have CRDs, and those above them, which would undo a change to either."""

from collections import defaultdict
from dataclasses import replace

from kube_discovery_proxy.findings.remedies import Holder
from kube_discovery_proxy.gitops import listing
from kube_discovery_proxy.gitops.applications import AnyApplication, Application

# The kind, the namespace and the name of an application or an ApplicationSet.
_Key = tuple[str, str, str]
_NESTED = {
    (listing.ARGO_CD.group, "ApplicationSet"),
    *((kind.group, kind.shape.__name__) for kind in listing.TYPES),
}


def is_parent(item: AnyApplication) -> bool:
    return any((kind.group, kind.kind) in _NESTED for kind, _, _ in item.objects())


class Holders:
    def __init__(self) -> None:
        self._known: dict[_Key, Holder] = {}
        self._parents: dict[_Key, _Key] = {}
        self._of_crds: defaultdict[str, list[_Key]] = defaultdict(list)

    def add_children(self, item: AnyApplication) -> None:
        for kind, namespace, name in item.objects():
            if (kind.group, kind.kind) in _NESTED:
                self._parents[kind.kind, namespace, name] = self._know(item)

    def add_crd(self, item: AnyApplication, name: str) -> None:
        self._of_crds[name].append(self._know(item))

    def by_crd(self) -> dict[str, list[Holder]]:
        return {
            name: list(map(self._with_those_above, keys)) for name, keys in self._of_crds.items()
        }

    def _with_those_above(self, key: _Key) -> Holder:
        chain = [key]
        parent = self._parent_of(key)
        # A root often has itself among its objects.
        while parent and parent not in chain:
            chain.insert(0, parent)
            parent = self._parent_of(parent)
        return replace(self._known[key], above=tuple(self._known[other] for other in chain[:-1]))

    def _parent_of(self, key: _Key) -> _Key | None:
        holder = self._known[key]
        generator = "ApplicationSet", holder.namespace, holder.generator
        return self._parents.get(generator if holder.generator else key)

    def _know(self, item: AnyApplication) -> _Key:
        key = type(item).__name__, item.metadata.namespace, item.metadata.name
        if key not in self._known:
            self._known[key] = _holder(item)
        return key


def _holder(item: AnyApplication) -> Holder:
    kind = next(kind for kind in listing.TYPES if isinstance(item, kind.shape))
    is_paused = item.is_paused if isinstance(item, Application) else item.spec.suspend
    syncs = item.syncs_itself if isinstance(item, Application) else True
    return Holder(
        title=item.title,
        namespace=item.metadata.namespace,
        name=f"{kind.resource}.{kind.group}/{item.metadata.name}",
        is_argo_cds=kind is listing.ARGO_CD,
        is_paused=is_paused,
        is_active=syncs and not is_paused,
        generator=item.generator if isinstance(item, Application) else "",
    )
