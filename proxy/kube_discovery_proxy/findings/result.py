"""The findings of several checks, and the outcome that follows from them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from kube_discovery_proxy.coverage import Coverage, Gap, Outcome
from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Problem, Step

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Result:
    # Those that block come first, by their step. Within a step, they keep the order of the checks.
    findings: tuple[Finding, ...] = ()
    gaps: tuple[Gap, ...] = ()
    notes: tuple[Note, ...] = ()
    # How many applications, releases, files or charts were read.
    read: Mapping[str, int] = field(default_factory=dict)
    ignored_paths: int = 0
    ignored_objects: int = 0
    not_rendered: int = 0

    @classmethod
    def of(cls, source: str, evidence: Iterable[Evidence]) -> Self:
        """Make the result of one check."""
        items = list(evidence)
        findings = (replace(item, source=source) for item in items if isinstance(item, Finding))
        return cls(
            findings=_in_order(findings),
            gaps=tuple(item for item in items if isinstance(item, Gap)),
            notes=tuple(item for item in items if isinstance(item, Note)),
        )

    @classmethod
    def of_reading(cls, coverage: Coverage) -> Self:
        """Make a result that has only what a reading has covered."""
        return cls(
            gaps=tuple(coverage.gaps),
            notes=tuple(map(Note, coverage.notes)),
            read=dict(coverage.read),
            ignored_paths=coverage.ignored_paths,
            ignored_objects=coverage.ignored_objects,
            not_rendered=coverage.not_rendered,
        )

    @classmethod
    def merge(cls, *results: "Result") -> Self:
        read: Counter[str] = Counter()
        for result in results:
            read.update(result.read)
        return cls(
            findings=_in_order(finding for result in results for finding in result.findings),
            gaps=tuple(dict.fromkeys(gap for result in results for gap in result.gaps)),
            notes=tuple(note for result in results for note in result.notes),
            read=dict(read),
            ignored_paths=sum(result.ignored_paths for result in results),
            ignored_objects=sum(result.ignored_objects for result in results),
            not_rendered=sum(result.not_rendered for result in results),
        )

    def split(self, key: Callable[[Finding], Key]) -> Mapping[Key, Self]:
        """Part the findings by a key. Each part keeps all gaps, since any may bear on it.

        A key that no finding has gives a part with no findings.
        """
        groups: defaultdict[Key, list[Finding]] = defaultdict(list)
        for finding in self.findings:
            groups[key(finding)].append(finding)
        parts = {name: replace(self, findings=tuple(own)) for name, own in groups.items()}
        return defaultdict(lambda: replace(self, findings=()), parts)

    @property
    def blockers(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.blocks]

    def is_waiting(self, finding: Finding) -> bool:
        """Whether a blocker is not due yet, since a release in between must come first."""
        first = self.findings[0]
        has_release_between = first.blocks and first.step is Step.INSTALL_BOTH
        return has_release_between and finding.blocks and finding.step is not Step.INSTALL_BOTH

    @property
    def coverage(self) -> Coverage:
        notes = [note.text for note in self.notes if not note.remedies]
        return Coverage(
            dict(self.read),
            list(self.gaps),
            self.ignored_paths,
            self.ignored_objects,
            notes,
            self.not_rendered,
        )

    @property
    def outcome(self) -> Outcome:
        return self.coverage.outcome(blocked=bool(self.blockers))

    @property
    def deprecated(self) -> bool:
        statuses = {finding.status for finding in self.findings}
        by_note = any(note.is_deprecation for note in self.notes)
        return by_note or not statuses.isdisjoint((Problem.DEPRECATED, Problem.TWIN))


def _in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort findings. Of those that ask for the same release in between, keep the first."""
    kept = []
    installs = set()
    for finding in findings:
        if finding.step is Step.INSTALL_BOTH:
            if finding.api in installs:
                continue
            installs.add(finding.api)
        kept.append(finding)
    return tuple(sorted(kept, key=lambda finding: (not finding.blocks, finding.step)))
