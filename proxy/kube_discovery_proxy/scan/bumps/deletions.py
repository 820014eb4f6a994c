"""The CRDs, Namespaces and claims that a bump stops rendering, and its installer then deletes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Place, Problem, Step
from kube_discovery_proxy.findings.remedies import Kubectl
from kube_discovery_proxy.gitops.written import FLUX_KEEP, HELM_KEEP
from kube_discovery_proxy.inventory.bumps import Bump
from kube_discovery_proxy.manifests.edits import Cursor
from kube_discovery_proxy.rendering.crd_files import CRD
from kube_discovery_proxy.rendering.documents import Manifest
from kube_discovery_proxy.rendering.repository.deployments import Installer
from kube_discovery_proxy.rendering.repository.touched import Sides

_ARGO_KEEP = ("argocd.argoproj.io/sync-options", "Prune=false")
# The kinds whose loss takes data with it, each with what goes too.
_PRECIOUS = {
    CRD.kind: "all its objects",
    "Namespace": "all that is in it",
    "PersistentVolumeClaim": "the data on its volume",
}
# Who deletes, and the annotations of which any one stops that.
_INSTALLERS = {
    Installer.HELM: ("Helm", [HELM_KEEP]),
    Installer.FLUX: ("Flux", [FLUX_KEEP]),
    Installer.ARGO_CD: ("Argo CD", [_ARGO_KEEP]),
    Installer.UNKNOWN: ("its installer", [HELM_KEEP, FLUX_KEEP, _ARGO_KEEP]),
}


class Deletion(NamedTuple):
    bump: Bump
    item: Manifest

    def is_kept_by(self, metadata: Cursor) -> bool:
        """Tell whether an object with this metadata is one that the installer leaves behind."""
        _, marks = _INSTALLERS[self.bump.deployment.installer]
        for key, value in marks:
            given = metadata["annotations"].child(key).text or metadata["labels"].child(key).text
            if {value.lower(), "prune=confirm"} & set(given.lower().replace(" ", "").split(",")):
                return True
        annotations = metadata["annotations"]
        return any(annotations.child(key) for key in ("helm.sh/hook", "argocd.argoproj.io/hook"))

    def evidence(self, *, is_live: bool = False) -> Evidence:
        """Give the finding. On a cluster, the live object can be annotated."""
        bump, item = self
        deployment = bump.deployment
        who, marks = _INSTALLERS[deployment.installer]
        what = f"{item.kind.kind} {item.title}"
        if deployment.installer is not Installer.UNKNOWN and not deployment.prunes:
            return Note(
                f"{deployment.title} no longer has {what}. It stays until someone prunes it."
            )
        mark = "=".join(marks[0])
        where = (f"--namespace={item.namespace}",) if item.namespace else ()
        annotating = Kubectl(
            ("annotate", "--overwrite", *where, item.kind.kind.lower(), item.name, mark)
        )
        owner = "" if deployment.installer is Installer.UNKNOWN else deployment.title
        advice = (
            "Have the release go on rendering it, as by a value. Or first merge a change that "
            f"annotates it with {mark}, and let that sync."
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
            if not deletion.is_kept_by(item.place["metadata"]) and (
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
