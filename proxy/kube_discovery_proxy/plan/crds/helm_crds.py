"""What `helm upgrade` does with a chart's CRDs.

It deletes one that has left the templates, and never upgrades one in `crds/`.
"""

from collections import defaultdict
from collections.abc import AsyncIterator

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.apis.definition import Definition, FromChart
from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Place, Problem, Step
from kube_discovery_proxy.findings.remedies import ApplyChartCrds, Kubectl
from kube_discovery_proxy.gitops.written import HELM_KEEP
from kube_discovery_proxy.inventory import custom_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.custom_objects import Owned
from kube_discovery_proxy.inventory.helm_releases import ReleaseName
from kube_discovery_proxy.kube.objects import Ref
from kube_discovery_proxy.plan.crds import each_crd
from kube_discovery_proxy.text import count

_KEEP = "Annotate the CRD before the upgrade, and Helm leaves it behind:"
_APPLY_FIRST = "Apply the chart's CRDs just before `helm upgrade`, once no other step is left."


async def check(inventory: Inventory) -> list[Evidence]:
    charts: defaultdict[str, list[Definition]] = defaultdict(list)
    for target in inventory.view.policy.upgrade.targets:
        if target.chart:
            charts[target.chart.name].append(target)
    evidence = []
    for name, targets in charts.items():
        chart = _Chart(inventory, name, targets)
        evidence += await each_crd.gather(chart.dropped, chart.deleted, "which Helm would delete")
        evidence += await chart.not_upgraded()
    return evidence


class _Chart:
    def __init__(self, inventory: Inventory, name: str, targets: list[Definition]) -> None:
        self._inventory = inventory
        self._targets = {target.crd.name: target for target in targets}
        of_the_same_chart = {
            release
            for release, history in inventory.releases.items()
            if any(revision.chart == name for revision in history.current)
        }
        # A chart can change its name.
        with_its_crds = {_release(crd) for crd in inventory.crds if self._is_template(crd.name)}
        self._releases = of_the_same_chart | (inventory.releases.keys() & with_its_crds)

    @property
    def dropped(self) -> list[Crd]:
        return [
            crd
            for crd in self._inventory.crds
            if _release(crd) in self._releases
            and not self._is_template(crd.name)
            and crd.helm.policy != HELM_KEEP[1]  # an upgrade takes no other spelling
        ]

    async def deleted(self, crd: Crd) -> AsyncIterator[Finding]:
        release = str(_release(crd))
        places = []
        if crd.served:
            collection = Ref(crd.api(crd.storage if crd.storage in crd.served else crd.served[0]))
            items = custom_objects.metadata_items(self._inventory.upstream, collection, Owned)
            places = [Place(object=item.title) async for item in items]
        has = "has it only in crds/" if crd.name in self._targets else "lacks it"
        yield Finding(
            api=crd.kind(crd.storage),
            status=Problem.PRUNED,
            blocks=True,
            step=Step.MOVE_WRITERS,
            action=f"Keep Helm from deleting {crd.name}",
            message=f"Helm release {release} has it among its templates, and the new chart "
            f"{has}. The upgrade would delete it, with {count(len(places), 'object')}.",
            advice=_KEEP,
            remedies=(Kubectl(("annotate", "--overwrite", "crd", crd.name, "=".join(HELM_KEEP))),),
            places=tuple(places),
        )

    async def not_upgraded(self) -> list[Evidence]:
        names = self._targets.keys() - filter(self._is_template, self._targets)
        installed = [crd for crd in self._inventory.crds if crd.name in names]
        why = "to compare it with the chart's"
        evidence = await each_crd.gather(installed, self._outdated, why)
        if self._releases:  # only an install makes them
            missing = sorted(names - {crd.name for crd in installed})
            evidence += (self._left_out(self._targets[name]) for name in missing)
        return evidence

    async def _outdated(self, crd: Crd) -> AsyncIterator[Evidence]:
        target = self._targets[crd.name]
        if not target.is_like(await custom_objects.definition(self._inventory.upstream, crd)):
            yield self._left_out(target)

    def _left_out(self, target: Definition) -> Finding | Note:
        crd = target.crd
        chart = target.chart or FromChart("", "", is_in_crds=True)
        remedy = ApplyChartCrds(chart.path)
        if not self._releases:
            text = "Helm never upgrades a chart's crds/. If you install with Helm, first run:"
            return Note(text, remedies=(remedy,), installs=True)
        return Finding(
            api=crd.kind(crd.storage),
            status=Problem.PRUNED,
            blocks=True,
            step=Step.INSTALL,
            action=f"Apply the new {crd.name} yourself",
            message="It is in the chart's crds/, which `helm upgrade` never applies. So the "
            "cluster would drop or refuse what only the new CRD has.",
            advice=_APPLY_FIRST,
            remedies=(remedy,),
            places=tuple(Place(release=str(release)) for release in sorted(self._releases)),
        )

    def _is_template(self, name: str) -> bool:
        target = self._targets.get(name)
        return bool(target and target.chart and not target.chart.is_in_crds)


def _release(crd: Crd) -> ReleaseName | None:
    return ReleaseName(crd.helm.namespace, crd.helm.release) if crd.helm.release else None
