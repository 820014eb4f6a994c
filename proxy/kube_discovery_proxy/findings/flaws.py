"""The findings for objects that a schema refuses, or would take a field from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.findings.finding import Finding, Place, Problem, Step
from kube_discovery_proxy.schemas.validation import UNKNOWN, Flaw
from kube_discovery_proxy.text import count

# How many flaws of one object are named.
MAX_FLAWS = 5

_ADVICE = (
    "Change those fields where each object is written, as the vendor's upgrade notes say. Do that "
    "in the old version, if it has the new fields too, and let it sync."
)


class Flawed:
    """The objects that have flaws, by the kind whose schema has found them."""

    def __init__(self) -> None:
        self._places = defaultdict[tuple[Kind, Problem, bool], list[Place]](list)

    def add(self, kind: Kind, place: Place, flaws: Iterable[Flaw], *, blocks: bool = True) -> None:
        by_problem = defaultdict[Problem, list[str]](list)
        for flaw in flaws:
            problem = Problem.PRUNED if flaw.keyword == UNKNOWN else Problem.INVALID
            by_problem[problem].append(str(flaw))
        for problem, texts in by_problem.items():
            detail = "; ".join(texts[:MAX_FLAWS])
            self._places[kind, problem, blocks].append(replace(place, detail=detail))

    def findings(self) -> Iterator[Finding]:
        for (kind, problem, blocks), places in sorted(self._places.items()):
            objects = count(len(places), "object")
            message = f"{objects} would lose a field."
            if problem is Problem.INVALID:
                message = f"Its schema refuses {objects}."
                if not blocks:
                    message += " The old one may have done so too, as it does a patch."
            yield Finding(
                api=kind,
                status=problem,
                blocks=blocks,
                step=Step.MOVE_WRITERS,
                action=f"Make these objects fit {kind}",
                message=message,
                advice=_ADVICE,
                places=tuple(places),
            )
