"""The CRDs, Namespaces and claims that a bump stops rendering, and its installer then deletes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Place, Problem, Step
from kube_discovery_proxy.findings.remedies import Kubectl
from kube_discovery_proxy.gitops.written import ARGO_CD_KEEP, FLUX_KEEP, HELM_KEEP, Written
from kube_discovery_proxy.inventory.bumps import Bump
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.rendering.crd_files import CRD
from kube_discovery_proxy.rendering.documents import Manifest
from kube_discovery_proxy.rendering.repository.deployments import Installer
from kube_discovery_proxy.rendering.repository.touched import Sides

# The kinds whose loss takes data with it, each with what goes too.
_PRECIOUS = {
    CRD.kind: "all its objects",
    "Namespace": "all that is in it",
    "PersistentVolumeClaim": "the data on its volume",
}


class _Deleter(NamedTuple):
    name: str
    # The annotation that stops it.
    mark: tuple[str, str]
    leaves: Callable[[Written], bool]


_HELM = _Deleter("Helm", HELM_KEEP, lambda written: written.is_left_by_helm)
_FLUX = _Deleter("Flux", FLUX_KEEP, lambda written: written.is_left_by_flux)
_ARGO_CD = _Deleter("Argo CD", ARGO_CD_KEEP, lambda written: written.is_left_by_argo_cd)
_KNOWN = {Installer.HELM: _HELM, Installer.FLUX: _FLUX, Installer.ARGO_CD: _ARGO_CD}


class Deletion(NamedTuple):
    bump: Bump
    item: Manifest

    def deleters(self, metadata: Cursor) -> list[_Deleter]:
        """Give those who may install an object with this metadata, and would then delete it."""
        if known := _KNOWN.get(self.bump.deployment.installer):
            possible = [known]
        else:  # none heeds the mark of another, so each needs its own
            possible = [_FLUX if self.item.document.chart is None else _HELM, _ARGO_CD]
        written = Written(_texts(metadata["annotations"]), _texts(metadata["labels"]))
        return [deleter for deleter in possible if not deleter.leaves(written)]

    def evidence(self, live: Cursor | None = None) -> Evidence:
        """Give the finding. With the live object's metadata, that object can be annotated."""
        bump, item = self
        deployment = bump.deployment
        is_live = live is not None
        deleters = self.deleters(item.place["metadata"] if live is None else live)
        who = " or ".join(deleter.name for deleter in deleters)
        what = f"{item.kind.kind} {item.title}"
        if deployment.installer is not Installer.UNKNOWN and not deployment.prunes:
            return Note(
                f"{deployment.title} no longer has {what}. It stays until someone prunes it."
            )
        marks = ["=".join(deleter.mark) for deleter in deleters]
        where = (f"--namespace={item.namespace}",) if item.namespace else ()
        annotating = Kubectl(
            ("annotate", "--overwrite", *where, item.kind.kind.lower(), item.name, *marks)
        )
        owner = "" if deployment.installer is Installer.UNKNOWN else deployment.title
        advice = (
            "Have the release go on rendering it, as by a value. Or first merge a change that "
            f"annotates it with {' and '.join(marks)}, and let that sync."
        )
        return Finding(
            api=item.kind,
            status=Problem.PRUNED,
            blocks=True,
            step=Step.MOVE_WRITERS,
            action=f"Keep {who} from deleting {what}",
            message=f"After {bump.title or 'this change'} it is no longer rendered, and would be "
            f"deleted with {_PRECIOUS[item.kind.kind]}.",
            advice=f"{advice} Or annotate the live object:" if is_live else advice,
            remedies=(annotating,) if is_live else (),
            places=(Place(bump.file, bump.line, item.title, owner, deployment.project),),
        )


def find(
    sides: Sides, bumps: Sequence[Bump], has_objects: Callable[[Bump, Manifest], bool]
) -> Iterator[Deletion]:
    """Find what would be deleted. `has_objects` tells whether the repository still uses a CRD."""
    # Where nothing says who applies two files, an object may only have moved between them.
    loose = {
        item.identity
        for bump in bumps
        if bump.deployment.installer is Installer.UNKNOWN
        for item in bump.new.manifests
    }
    for bump in (bump for bump in bumps if not (bump.old.error or bump.new.error)):
        installer = bump.deployment.installer
        # To Helm, a CRD that moves into crds/ has left the release.
        is_helms = installer in (Installer.HELM, Installer.UNKNOWN)
        kept = {m.identity for m in bump.new.manifests if not (is_helms and m.document.is_in_crds)}
        for item in bump.old.manifests:
            is_precious = item.kind.kind in _PRECIOUS and (item.kind == CRD or not item.kind.group)
            is_applied = not (is_helms and item.document.is_in_crds)
            has_moved = (
                installer is Installer.UNKNOWN
                and item.document.chart is None
                and item.identity in loose
            )
            if not is_precious or not is_applied or item.identity in kept or has_moved:
                continue
            deletion = Deletion(bump, item)
            is_meant = _is_removed_by_hand(sides, bump, item)
            if deletion.deleters(item.place["metadata"]) and (
                not is_meant or (item.kind == CRD and has_objects(bump, item))
            ):
                yield deletion


def _is_removed_by_hand(sides: Sides, bump: Bump, item: Manifest) -> bool:
    """Tell whether a person has taken out the object, or its whole release, and so means it."""
    document = item.document
    if not bump.pair.new:
        return True
    if document.chart is not None or document.tree is not sides.change.before:
        return False
    return not bump.new_crds


def _texts(mapping: Cursor) -> dict[str, str]:
    return {str(entry.path[-1]): entry.text for entry in mapping}
