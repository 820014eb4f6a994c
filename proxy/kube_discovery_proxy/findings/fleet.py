"""The results of several clusters as one, and one team's share of a result."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from kube_discovery_proxy.findings.finding import Finding, Note, Step
from kube_discovery_proxy.findings.remedies import OnCluster, Remedy
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.text import some

# The project of what none owns.
NO_PROJECT = ""


@dataclass(frozen=True)
class Judged:
    """One cluster and its result."""

    name: str
    server: str
    result: Result
    # The projects that have an Application on it.
    projects: frozenset[str] = frozenset()
    # Its release of Kubernetes. It is empty if the cluster was not reached.
    release: str = ""


def share(result: Result, projects: Collection[str]) -> Result:
    """Keep the places of some projects. A gap stays unless it is known to be another's."""
    own = list(_shared(result.findings, projects))
    apis = {finding.api for finding in own}
    # A team cannot move to a version before it is served, whoever must see to that.
    first = (f for f in result.findings if f.step is Step.INSTALL_BOTH and f.api in apis)
    gaps = tuple(gap for gap in result.gaps if not gap.project or gap.project in projects)
    return Result.merge(replace(result, findings=(*own, *first), gaps=gaps))


def _shared(findings: Sequence[Finding], projects: Collection[str]) -> Iterator[Finding]:
    for finding in findings:
        places = tuple(place for place in finding.places if place.project in projects)
        clusters = {place.cluster for place in places}
        remedies = (
            r for r in finding.remedies if not isinstance(r, OnCluster) or r.cluster in clusters
        )
        if places or (not finding.places and NO_PROJECT in projects):
            yield replace(finding, places=places, remedies=tuple(remedies))


def merged(clusters: Sequence[Judged]) -> Result:
    """Let each finding stand once, with the places and the commands of all clusters."""
    alike = defaultdict[object, list[tuple[str, Finding]]](list)
    notes = defaultdict[Note, list[str]](list)
    for cluster in clusters:
        for f in cluster.result.findings:
            alike[f.api, f.status, f.blocks, f.step, f.source, f.action].append((cluster.name, f))
        for note in cluster.result.notes:
            notes[note].append(cluster.name)
    whole = Result.merge(*(cluster.result for cluster in clusters))
    findings = sorted(map(_as_one, alike.values()), key=lambda f: (not f.blocks, f.step))
    gaps = (structs.replace(gap, cluster=c.name) for c in clusters for gap in c.result.gaps)
    return replace(
        whole,
        findings=tuple(findings),
        gaps=tuple(gaps),
        notes=tuple(_note(note, names, len(clusters)) for note, names in notes.items()),
    )


def _as_one(same: list[tuple[str, Finding]]) -> Finding:
    by_message = defaultdict[str, list[str]](list)
    for name, finding in same:
        by_message[finding.message].append(name)
    messages = [f"On {some(names, 2)}: {message}" for message, names in by_message.items()]
    first = same[0][1]
    return replace(
        first,
        message=first.message if len(messages) == 1 else " ".join(messages[:3]),
        advice=" ".join(dict.fromkeys(finding.advice for _, finding in same if finding.advice)),
        remedies=tuple(OnCluster(name, r) for name, finding in same for r in finding.remedies),
        places=tuple(place for _, finding in same for place in finding.places),
    )


def _note(note: Note, names: list[str], total: int) -> Note:
    remedies: list[Remedy] = [OnCluster(name, r) for name in names for r in note.remedies]
    text = note.text if len(names) == total else f"{some(names, 3)}: {note.text}"
    return replace(note, text=text, remedies=tuple(remedies))
