"""The findings for objects that an upgrade harms, and the gaps for those that it may harm."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from kube_discovery_proxy.apis.names import GroupKind, Kind
from kube_discovery_proxy.coverage import Gap, GapCause
from kube_discovery_proxy.findings.finding import Finding, Place, Problem, Step
from kube_discovery_proxy.schemas.flaw import LOST, Flaw
from kube_discovery_proxy.schemas.upgrade.passage import Effect, Weight
from kube_discovery_proxy.text import count, some

# How many flaws of one object are named.
MAX_FLAWS = 5

_ADVICE = (
    "Change those fields where each object is written, as the vendor's upgrade notes say. Do that "
    "in the old version, if it has the new fields too, and let it sync."
)
_WHY_NO_BLOCK = {
    Weight.OLD: "The old one may have done so too, as it does a patch.",
    Weight.PASSES: "No manifest meets that, and a write that leaves the field as it is passes.",
}
_SEE_FOR_YOURSELF = "Install the release on a test cluster, and apply the manifests there."


class Flawed:
    """The objects that have flaws, by the kind whose schema has found them."""

    def __init__(self) -> None:
        self._places = defaultdict[tuple[Kind, Problem, Weight], list[Place]](list)
        self._doubts = defaultdict[Kind, list[tuple[str, Flaw]]](list)

    def add(self, owner: GroupKind, place: Place, effects: Iterable[Effect]) -> None:
        texts = defaultdict[tuple[Kind, Problem, Weight], list[str]](list)
        for version, flaw, weight in effects:
            kind = Kind(owner.group, version, owner.kind)
            if weight is Weight.DOUBT:
                self._doubts[kind].append((place.object, flaw))
            else:
                problem = Problem.PRUNED if flaw.keyword == LOST else Problem.INVALID
                texts[kind, problem, weight].append(str(flaw))
        for key, own in texts.items():
            self._places[key].append(replace(place, detail="; ".join(own[:MAX_FLAWS])))

    def evidence(self, *, blocks: bool = True) -> Iterator[Finding | Gap]:
        """Give the findings and the gaps. Unless it `blocks`, nobody has asked, so none counts."""
        for (kind, problem, weight), places in sorted(self._places.items()):
            objects = count(len(places), "object")
            message = f"Its schema refuses {objects}. {_WHY_NO_BLOCK.get(weight, '')}"
            yield Finding(
                api=kind,
                status=problem,
                blocks=blocks and weight is Weight.HARM,
                step=Step.MOVE_WRITERS,
                action=f"Make these objects fit {kind}",
                message=f"{objects} would lose a field."
                if problem is Problem.PRUNED
                else message.strip(),
                advice=_ADVICE,
                places=tuple(places),
            )
        for kind, doubts in sorted(self._doubts.items()) if blocks else ():
            names = some(list(dict.fromkeys(name for name, _ in doubts)), 3)
            flaws = "; ".join(list(dict.fromkeys(str(flaw) for _, flaw in doubts))[:MAX_FLAWS])
            message = f"Could not tell what becomes of {names} in {kind}: {flaws}."
            yield Gap("schemas", GapCause.PARTIAL, message, _SEE_FOR_YOURSELF)
