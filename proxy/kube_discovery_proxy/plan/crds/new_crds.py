"""What must be done as the new CRDs are installed."""

from collections.abc import Iterator
from dataclasses import replace

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.apis.upgrade import Upgrade
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Problem, Step
from kube_discovery_proxy.findings.remedies import DropWebhooks, Holder, Pause, Remedy, Resume
from kube_discovery_proxy.inventory.cluster import Inventory

_HALF_MADE = (
    "The sync's message has the cause, and `plan --crds` with that release has the steps. Then "
    "sync the application again. Do not force it, which deletes the CRD and all its objects."
)


def check(inventory: Inventory) -> Iterator[Evidence]:
    upgrade = inventory.view.policy.upgrade
    holders_of = inventory.applications.holders_of
    crds = [crd for crd in inventory.crds if crd.spec.group in upgrade.groups]
    yield from _half_made(inventory)
    yield from _renamed_groups(inventory)
    pauses: list[Remedy] = []
    if names := [crd.name for crd in crds if _loses_its_webhook(crd, upgrade)]:
        pauses = [
            pause for name in names for holder in holders_of(name) for pause in holder.pauses()
        ]
        pauses = list(dict.fromkeys(pauses))
        first = " First pause what would put it back:" if pauses else ""
        yield Note(
            "These new CRDs have no conversion webhook. Unless your install adds one, take it out "
            f"just before, or a server-side apply of them may be refused.{first}",
            remedies=(*pauses, DropWebhooks(tuple(names))),
            installs=True,
        )
    to_pause = {pause.holder.title for pause in pauses if isinstance(pause, Pause)}
    for holder in sorted({holder for crd in crds for holder in holders_of(crd.name)}):
        yield from _resuming(holder, to_pause)


def _resuming(holder: Holder, to_pause: set[str]) -> Iterator[Note]:
    """Resume from the top, since that is where the new release may be named."""
    for paused in (*holder.above, replace(holder, above=())):
        if paused.is_paused or paused.title in to_pause:
            state = "is paused" if paused.is_paused else "is then paused"
            step = "Point it at" if paused.title == holder.title else "Push the change to"
            text = f"{paused.title} {state}. {step} the new release, and only then resume it:"
            yield Note(text, remedies=(Resume(paused),), installs=not paused.is_paused)


def _half_made(inventory: Inventory) -> Iterator[Evidence]:
    """Find an install that has stopped before its CRDs. Its controller may be new already."""
    applications = inventory.applications
    is_asked = inventory.view.policy.upgrade.groups.__contains__
    for crd in inventory.crds:
        if places := applications.failed_crds.get(crd.name):
            yield Finding(
                api=crd.kind(crd.storage),
                status=Problem.INVALID,
                # The steps to a release that is asked about are the cure.
                blocks=not is_asked(crd.spec.group),
                step=Step.INSTALL,
                action=f"Finish the install of {crd.name}",
                message="A sync could not apply it, so a new controller may run on the old CRD.",
                advice=_HALF_MADE,
                places=tuple(places),
            )
        for holder in applications.holders_of(crd.name):
            if holder.is_paused and not is_asked(crd.spec.group):
                yield Note(
                    f"{holder.title} has CRDs and is paused, so an install may be half made."
                )


def _loses_its_webhook(crd: Crd, upgrade: Upgrade) -> bool:
    target = upgrade.target(*crd.group_kind)
    return crd.has_webhook and target is not None and not target.crd.has_webhook


def _renamed_groups(inventory: Inventory) -> Iterator[Note]:
    """Name each installed CRD that was not given, and whose kind comes anew in another group."""
    upgrade = inventory.view.policy.upgrade
    installed = {crd.name for crd in inventory.crds}
    new = {t.crd.spec.names.kind: t.crd for t in upgrade.targets if t.crd.name not in installed}
    for old in inventory.crds:
        successor = new.get(old.spec.names.kind)
        if successor and not upgrade.target(*old.group_kind):
            yield Note(f"If {successor.name} replaces {old.name}, mind the order. {uses.NEW_GROUP}")
