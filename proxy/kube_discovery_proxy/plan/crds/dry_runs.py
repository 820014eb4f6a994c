"""New CRDs that the apiserver would refuse. Each is shown to it as a dry run."""

import re
from collections.abc import AsyncIterator

import msgspec

from kube_discovery_proxy.apis.crds import CRDS, Crd
from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.keywords import PRESERVE
from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Place, Problem, Step
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.custom_objects import crd_ref
from kube_discovery_proxy.kube import objects
from kube_discovery_proxy.kube.lists import ApiError, ForbiddenError
from kube_discovery_proxy.kube.objects import Json, Ref
from kube_discovery_proxy.plan.crds import each_crd
from kube_discovery_proxy.schemas.upgrade import refusals
from kube_discovery_proxy.text import clip, some

# A refusal can quote a whole schema.
MAX_SAID = 1000

_ADVICE = (
    "Ask the vendor for a CRD that this cluster takes, or change what refuses it. Do not force it "
    "in, with Force=true or --force: that deletes the CRD, and all its objects with it."
)
# The labels and annotations that an installer adds to what it applies.
_INSTALLERS_OWN = re.compile(
    r"(meta\.helm\.sh|app\.kubernetes\.io|argocd\.argoproj\.io|\w+\.toolkit\.fluxcd\.io)/"
)
_ANY_OBJECT = {"openAPIV3Schema": {"type": "object", PRESERVE: True}}


async def check(inventory: Inventory) -> list[Evidence]:
    trying = _Trying(inventory)
    targets = {target.crd.name: target for target in inventory.view.policy.upgrade.targets}
    crds = (target.crd for target in targets.values())
    evidence = await each_crd.gather(crds, lambda crd: trying.of(targets[crd.name]), "to try it")
    if trying.untried:
        evidence.append(
            Note(
                f"No dry run was allowed for {some(sorted(trying.untried))}, so the apiserver or "
                "an admission policy may yet refuse it. That takes get, create and update on CRDs."
            )
        )
    return evidence


class _Trying:
    def __init__(self, inventory: Inventory) -> None:
        self._upstream = inventory.upstream
        self._by_kind = {crd.group_kind: crd for crd in inventory.crds}
        self.untried: list[str] = []

    async def of(self, target: Definition) -> AsyncIterator[Evidence]:
        crd = target.crd
        reasons = list(refusals.of_names(self._by_kind.get(crd.group_kind, crd), crd))
        live = None
        try:
            live = await objects.get_if_there(self._upstream, crd_ref(crd.name))
            await self._send(target, live)
        except ApiError as error:
            if isinstance(error, ForbiddenError) or "does not support dry run" in error.said:
                self.untried.append(crd.name)
                reasons += refusals.of_spec(Definition.of(live) if live else None, target)
            elif error.is_refusal:
                reasons.append(error.said or str(error))
            else:
                message = f"Could not try the new CRD {crd.name}: {error}."
                yield Gap(Source.CRDS, GapCause.FAILED, message, "Repair what fails.")
        if reasons:
            yield _refused(target, reasons)

    async def _send(self, target: Definition, live: Json | None) -> None:
        new = target.document
        given = new.get("metadata") or {}
        marks = {key: given.get(key) or {} for key in ("labels", "annotations")}
        body = {"apiVersion": new["apiVersion"], "kind": new["kind"], "spec": new["spec"]}
        if live is None:
            body["metadata"] = {"name": given.get("name"), **marks}
            await objects.create(self._upstream, Ref(CRDS), body, dry_run=True)
            return
        ref = crd_ref(target.crd.name)

        async def replace(current: Json) -> None:
            metadata = current["metadata"]
            merged = {key: _installers(metadata.get(key) or {}) | own for key, own in marks.items()}
            spec = _as_if_migrated(new["spec"], msgspec.convert(current, Crd))
            whole = body | {"metadata": metadata | merged, "spec": spec}
            await objects.replace(self._upstream, ref, whole, dry_run=True)

        await objects.update(self._upstream, ref, live, replace)


def _installers(marks: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in marks.items() if _INSTALLERS_OWN.match(key)}


def _as_if_migrated(spec: Json, installed: Crd) -> Json:
    """Keep each stored version, unserved. Its loss has a finding, and would hide other refusals."""
    names = {version["name"] for version in spec["versions"]}
    kept = [
        {"name": name, "served": False, "storage": False, "schema": _ANY_OBJECT}
        for name in installed.status.stored_versions or ()
        if name not in names
    ]
    return spec | {"versions": [*spec["versions"], *kept]}


def _refused(target: Definition, reasons: list[str]) -> Finding:
    crd = target.crd
    return Finding(
        api=crd.kind(crd.storage),
        status=Problem.INVALID,
        blocks=True,
        step=Step.INSTALL,
        action=f"Get a CRD {crd.name} that this cluster takes",
        message=f"The apiserver refuses the new one: {clip('; '.join(reasons), MAX_SAID)}",
        advice=_ADVICE,
        places=(Place(file=target.origin),),
    )
