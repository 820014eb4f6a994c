"""What a result covers, and the one place where it becomes an outcome."""

from enum import StrEnum

import msgspec

from kube_discovery_proxy.text import count


class Outcome(StrEnum):
    BLOCKED = "blocked"
    # Nothing that was read blocks, but there is a gap.
    UNCERTAIN = "uncertain"
    CLEAR = "clear"


class Source(StrEnum):
    DISCOVERY = "discovery"
    APPLICATIONS = "applications"
    CHARTS = "charts"
    HELM_RELEASES = "helm_releases"
    CRDS = "crds"
    CLUSTER_SECRETS = "cluster_secrets"
    POLICY = "policy"
    FILES = "files"
    AUDIT_LOG = "audit_log"
    PROXY = "proxy"


class GapCause(StrEnum):
    """Why there is a gap."""

    FORBIDDEN = "forbidden"
    # An error, no answer, or a program that is missing.
    FAILED = "failed"
    DAMAGED = "damaged"
    TOO_LARGE = "too_large"
    EMPTY = "empty"
    # It was read, but holds only a part of what matters.
    PARTIAL = "partial"


class Gap(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that was not read, and that could change the answer."""

    # One of `Source`, or the name of one of plan's sources.
    source: str
    cause: GapCause
    message: str
    remedy: str
    # Set if it is about one cluster of a fleet, or about the applications of one project.
    cluster: str = ""
    project: str = ""

    @property
    def sentence(self) -> str:
        where = f"{self.cluster}: " if self.cluster else ""
        return f"{where}{self.message}{'' if self.message[-1] in '.?' else '.'} {self.remedy}"


class Coverage(msgspec.Struct):
    # How many applications, releases, files or requests each source gave.
    read: dict[str, int] = {}
    gaps: list[Gap] = []
    # How many paths and objects the user has asked to leave out. They are no gap.
    ignored_paths: int = 0
    ignored_objects: int = 0
    # What else was not read. It cannot change the answer.
    notes: list[str] = []
    # How many charts and bases were not rendered, of those that are no gap.
    not_rendered: int = 0

    def count(self, source: str, number: int = 1) -> None:
        self.read[source] = self.read.get(source, 0) + number

    def miss(self, source: str, cause: GapCause, message: str, remedy: str) -> None:
        self.gaps.append(Gap(source, cause, message, remedy))

    def with_gaps(self, *gaps: Gap) -> "Coverage":
        merged = list(dict.fromkeys([*self.gaps, *gaps]))
        return msgspec.structs.replace(self, read=dict(self.read), gaps=merged, notes=[*self.notes])

    @property
    def not_read(self) -> list[str]:
        return [gap.message for gap in self.gaps]

    @property
    def ignored(self) -> str:
        """A sentence on what was ignored on request, or else nothing."""
        numbers = {"path": self.ignored_paths, "object": self.ignored_objects}
        parts = [count(number, noun) for noun, number in numbers.items() if number]
        return f"Ignored on request: {' and '.join(parts)}." if parts else ""

    def outcome(self, *, blocked: bool) -> Outcome:
        return Outcome.BLOCKED if blocked else Outcome.UNCERTAIN if self.gaps else Outcome.CLEAR
