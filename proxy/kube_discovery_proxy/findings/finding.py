"""What `plan` and `scan` find, and the one function that makes a result of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

import msgspec

from kube_discovery_proxy.coverage import Coverage, Gap, Outcome


class Step(IntEnum):
    """The steps of an upgrade, in the order that is safe."""

    INSTALL_BOTH = 1
    MOVE_WRITERS = 2
    MOVE_RULES = 3
    MIGRATE = 4
    INSTALL = 5


class Problem(StrEnum):
    """What is wrong. It is the `status` of a finding."""

    REMOVED = "removed"
    DEPRECATED = "deprecated"
    HIDDEN = "hidden"
    TWIN = "twin"
    # The schema refuses the object.
    INVALID = "invalid"
    # A field or an object would be deleted.
    PRUNED = "pruned"


class Place(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a finding is. It has only the fields that are known."""

    file: str = ""
    line: int = 0
    object: str = ""
    application: str = ""
    project: str = ""
    repository: str = ""
    release: str = ""
    last_writer: str = ""
    # What is so of this place alone.
    detail: str = ""


class Finding(msgspec.Struct, kw_only=True):
    """One thing to do about one API. docs/json.md describes each field."""

    api: str
    status: Problem
    removed_by: str = ""
    removed_in: str = ""
    replacement: str = ""
    blocks: bool
    step: Step
    source: str = ""
    action: str
    message: str
    advice: str = ""
    commands: list[str] = []
    places: list[Place] = []


class Note(NamedTuple):
    """Something worth knowing that cannot change the outcome."""

    text: str
    # Whether `--fail-on deprecated` fails on it.
    is_deprecation: bool = False
    # If it has one, it is a part of the last step, which is to install the release.
    command: str = ""

    def __str__(self) -> str:
        return f"{self.text} `{self.command}`" if self.command else self.text


# What a source yields.
Evidence = Finding | Gap | Note


@dataclass
class Result:
    coverage: Coverage
    # What is asked about, such as "the upgrade to 1.22".
    goal: str
    # The further keys of its JSON.
    about: dict[str, Any] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    # Whether the question is about a vendor's release, and what is to be done as that is installed.
    is_vendors: bool = False
    closing: list[Note] = field(default_factory=list)
    # What else the first line says.
    aside: str = ""
    _has_deprecation: bool = False

    def add(self, source: str, evidence: Iterable[Evidence]) -> None:
        for each in evidence:
            if isinstance(each, Gap):
                self.coverage = self.coverage.with_gaps(each)
            elif isinstance(each, Note) and each.command:
                self.closing.append(each)
            elif isinstance(each, Note):
                self.coverage.notes.append(each.text)
                self._has_deprecation |= each.is_deprecation
            elif not any(_is_same_install(each, other) for other in self.findings):
                each.source, each.message = source, each.message.strip()
                self.findings.append(each)
        self.findings.sort(key=lambda each: (not each.blocks, each.step))

    @property
    def blockers(self) -> list[Finding]:
        return [each for each in self.findings if each.blocks]

    @property
    def waiting(self) -> list[Finding]:
        """The blockers that are not due yet, since a release in between must come first."""
        steps = [each.step for each in self.blockers]
        first = steps.count(Step.INSTALL_BOTH)
        return self.blockers[first:] if first else []

    @property
    def outcome(self) -> Outcome:
        return self.coverage.outcome(blocked=bool(self.blockers))

    @property
    def deprecated(self) -> bool:
        statuses = (each.status for each in self.findings)
        return self._has_deprecation or not {Problem.DEPRECATED, Problem.TWIN}.isdisjoint(statuses)

    def document(self) -> dict[str, Any]:
        coverage = msgspec.to_builtins(self.coverage)
        head = {"outcome": self.outcome, **self.about, "findings": self.findings}
        return head | {
            "coverage": coverage,
            "notes": [*coverage.pop("notes"), *map(str, self.closing)],
        }


def _is_same_install(one: Finding, other: Finding) -> bool:
    """Whether two sources ask for the same release in between, which need be said only once."""
    is_install = one.step == other.step == Step.INSTALL_BOTH
    return is_install and (one.api, one.blocks) == (other.api, other.blocks)
