"""Converting the manifests in one of Helm's records."""

import re
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import yaml

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.convert import converting
from kube_discovery_proxy.convert.converting import Change, Goal
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.gitops import release_record
from kube_discovery_proxy.gitops.release_record import RecordError
from kube_discovery_proxy.manifests import quick_look, splice
from kube_discovery_proxy.manifests.edits import RefusedError
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.policy.verdicts import PolicyView

_NEXT_DOCUMENT = re.compile(r"^(?=---)", re.MULTILINE)
_FLUX_LABEL = re.compile(
    r"""^ +helm\.toolkit\.fluxcd\.io/(name|namespace): ["']?([\w.-]+)""", re.MULTILINE
)


class Regrouped(NamedTuple):
    """An object that moves to another group. Its namespace is empty if it is the release's."""

    new: Kind
    namespace: str
    name: str


def is_old(view: PolicyView, kind: Kind) -> bool:
    """Whether Helm fails on a record with this kind, now or by the target."""
    return uses.is_removed(view, kind) or uses.is_orphan(view, kind)


@dataclass
class RecordConverter:
    """The converter of one release's records, which gathers what they have in common."""

    view: PolicyView
    known: KnownCrds
    drop_removed: bool
    # Each kind with what it becomes, or with None if it is dropped.
    moves: set[tuple[Kind, Kind | None]] = field(default_factory=set)
    regrouped: set[Regrouped] = field(default_factory=set)
    # The namespace and name of the HelmRelease that the last record's objects are labelled with.
    flux_owner: tuple[str, str] | None = None

    def __post_init__(self) -> None:
        assert self.view.effective_target
        self._goal = Goal(
            cache(partial(is_old, self.view)), self.view.effective_target, known=self.known
        )

    def converted(self, packed: str, *, in_secret: bool) -> str | None:
        """Give a record's new content, or None if it needs none. Raises `RefusedError`."""
        try:
            stored, data = release_record.unpack(packed, in_secret=in_secret)
            texts = [
                "".join(
                    self._document(document, is_hook=n > 0)
                    for document in _NEXT_DOCUMENT.split(text)
                )
                for n, text in enumerate(stored.manifests)
            ]
        except RecordError as error:
            raise RefusedError(str(error)) from None
        except yaml.YAMLError:
            raise RefusedError("its manifest is not valid YAML") from None
        labels = dict(_FLUX_LABEL.findall(stored.manifest))
        self.flux_owner = (labels["namespace"], labels["name"]) if len(labels) == 2 else None
        if texts == stored.manifests:
            return None
        return release_record.repack(data, texts, in_secret=in_secret)

    def _document(self, document: str, *, is_hook: bool) -> str:
        if not quick_look.may_hold(document, self._goal.picks):
            return document
        text = Text(document, may_ignore=False)
        changes = converting.of_text(text, self._goal)
        for change in changes:
            self.moves.add((change.old, change.new))
            if len(text.objects) == 1 and self._is_dropped(change):
                self.moves.discard((change.old, change.new))
                self.moves.add((change.old, None))
                return ""
            if change.new is None:
                raise RefusedError(f"{change.old} {change.title}: {change.reason}")
            if not self.view.serves(change.new):
                raise RefusedError(
                    f"this server does not serve {change.new} yet; choose a nearer target"
                )
            if converting.moves_group(change) and not is_hook:
                namespace, _, name = change.title.rpartition("/")
                self.regrouped.add(Regrouped(change.new, namespace, name))
        if not changes:
            return document
        return splice.checked(document, text.roots, converting.by_document(changes))

    def _is_dropped(self, change: Change) -> bool:
        """Whether to take an object out. While its kind is served, Helm must delete it."""
        use = uses.finding(self.view, change.old)
        is_last = uses.is_orphan(self.view, change.old) or (use and not use.replacement)
        if change.is_reference or not is_last:
            return False
        if self.view.serves(change.old) and change.old not in lifecycle.BY_KIND:
            raise RefusedError(
                f"this server has no version to move {change.old} to; first install a release of "
                "the vendor's that serves a newer one"
            )
        if self.view.serves(change.old):
            raise RefusedError(
                f"{change.old} has no replacement, and is still served; upgrade to a chart without "
                "it, and after the cluster's upgrade run this with --drop-removed"
            )
        if not self.drop_removed:
            raise RefusedError(
                f"{change.old} has no replacement; give --drop-removed to take it out"
            )
        return True
