"""The rule for a CRD, whose objects would all go with it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from kube_discovery_proxy import NAME
from kube_discovery_proxy.apis.crds import CRDS
from kube_discovery_proxy.gitops.applications import ALLOW_DELETE
from kube_discovery_proxy.gitops.guard.deletes import (
    Allow,
    CannotTell,
    Decision,
    Deleter,
    Refuse,
)
from kube_discovery_proxy.gitops.guard.owner import SYNC_THE_REST, ObjectKey, Owner, ways_to_let_go
from kube_discovery_proxy.gitops.written import FLUX_KEEP, HELM_KEEP, Installer, Written
from kube_discovery_proxy.text import clip


class Intent(Enum):
    """What a Helm release or a Flux Kustomization is doing with its own objects of the kind."""

    KEEPS_THEM = auto()
    # A Helm upgrade to a chart that has none.
    DROPS_THEM = auto()
    UNINSTALLS = auto()


@dataclass(frozen=True)
class LiveObjects:
    """Some names of a CRD's objects that are not being deleted."""

    # Those that the CRD's own installer has made, and would delete with all else of its own.
    own: frozenset[str] = frozenset()
    foreign: frozenset[str] = frozenset()


@dataclass(frozen=True)
class CrdFacts:
    """What is known of one delete of a CRD. None stands for what has not been read."""

    name: str
    deleter: Deleter
    written: Written
    objects: LiveObjects | None = None
    # For Helm and Flux.
    intent: Intent | None = None
    # For Argo CD: the Applications on this cluster that list the CRD.
    owners: Sequence[Owner] | None = None

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(CRDS.group, "CustomResourceDefinition", "", self.name)

    @property
    def installer(self) -> Installer | None:
        return installer_of(self.written, self.deleter)


def installer_of(written: Written, deleter: Deleter) -> Installer | None:
    """Find the Helm release or the Kustomization that an object belongs to, for this deleter."""
    if deleter is Deleter.HELM:
        return written.helm_release
    return written.kustomization if deleter is Deleter.FLUX else None


def judge(facts: CrdFacts) -> Decision:
    """Decide on the delete of a CRD."""
    objects = facts.objects
    if facts.written.deletion_timestamp or objects == LiveObjects():
        return Allow()
    if any(owner.lets_go(facts.key) for owner in facts.owners or ()):
        return Allow()
    if objects is None:
        return CannotTell("whether it has objects")
    if facts.deleter is Deleter.ARGO_CD:
        if facts.owners is None:
            return CannotTell("whether its Application allows that")
        return _refusal_for_argo_cd(facts, objects)
    if not objects.foreign:
        if facts.intent is None:
            return CannotTell("whether its objects are to be deleted too")
        if facts.intent is not Intent.KEEPS_THEM:
            return Allow()
    return _refusal_for_installer(facts, objects)


def _message(facts: CrdFacts, objects: LiveObjects, application: str) -> str:
    example = min(objects.foreign or objects.own)
    return (
        f"{application or 'This'} would delete the CRD {clip(facts.name)}, and with it "
        f"all of its objects, such as {clip(example)}."
    )


def _refusal_for_argo_cd(facts: CrdFacts, objects: LiveObjects) -> Refuse:
    owners = facts.owners or ()
    pruning = [owner for owner in owners if owner.prunes(facts.key)]
    application = min((owner.title for owner in pruning or owners), default="")
    if pruning:
        next_step = (
            "To keep it, put the CRD back into the Application's source. To let it go with its "
            f"objects, {ways_to_let_go(facts.key)}. {SYNC_THE_REST}"
        )
    else:
        migrate = shlex.join([NAME, "migrate", "crds", "--write", facts.name])
        next_step = (
            "To keep it and sync the rest, take Force=true or the hook annotation off the CRD. If "
            "the apiserver then refuses it for a stored version, first run "
            f"`{clip(migrate, 400)}`. To let it go with its objects, annotate the Application with "
            f"{ALLOW_DELETE}: {clip(facts.key.spelled, 400)} and sync again."
        )
    return Refuse(application, _message(facts, objects, application), next_step)


def _refusal_for_installer(facts: CrdFacts, objects: LiveObjects) -> Refuse:
    installer = facts.installer
    application = clip(installer.title) if installer else ""
    name = shlex.quote(clip(facts.name))
    key, value = HELM_KEEP if facts.deleter is Deleter.HELM else FLUX_KEEP
    keep = f"run `kubectl annotate --overwrite crd {name} {key}={value}`, and try again"
    if installer and facts.deleter is Deleter.HELM and facts.intent is Intent.UNINSTALLS:
        # An uninstall goes by the annotations of the release's manifest, not of the live CRD.
        selector = f"--selector=owner=helm,name={installer.name}"
        forget = ["kubectl", "delete", "secrets,configmaps", f"--namespace={installer.namespace}"]
        keep = f"end the uninstall with `{clip(shlex.join([*forget, selector]), 400)}`"
    next_step = (
        f"To keep it, {keep}. To let it go with its objects, run `kubectl delete crd {name}`, "
        "and try again."
    )
    return Refuse(application, _message(facts, objects, application), next_step)
