"""What charts test for in `.Capabilities.APIVersions`, and which of it a policy would hide."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec

from kube_discovery_proxy.core import lifecycle
from kube_discovery_proxy.core.api import Api, Kind, api_version
from kube_discovery_proxy.core.plan.uses import effect
from kube_discovery_proxy.core.verdicts import Judge, State

_COMMENT = re.compile(r"\{\{-?\s*/\*(?:(?!\{\{).)*?\*/\s*-?\}\}", re.DOTALL)
_MENTION = re.compile(
    r"""\.Capabilities\b(?!\.(?:Kube|Helm|Tiller)Version)|["`]Capabilities["`\\]"""
)
_LITERAL = r"""\\?["`]([^"`\\\s]*)\\?["`]"""
_HAS = r"\.Capabilities\.APIVersions\.Has\s+"
_HAS_LITERAL = re.compile(_HAS + _LITERAL)
# Only with plain arguments: a pipe or another call could change what the format gives.
_HAS_PRINTF = re.compile(rf"{_HAS}\(\s*printf\s+{_LITERAL}[^()|]*\)")


class Test(NamedTuple):
    """A place where a chart looks at the list of APIs."""

    file: str
    line: int
    # What it tests for, as a glob. None if that is computed in a way that is not understood.
    pattern: str | None


@dataclass
class ChartReading:
    tests: list[tuple[str, Test]] = field(default_factory=list)
    # The charts that could not be read, in sentences.
    not_read: list[str] = field(default_factory=list)

    @property
    def understood(self) -> bool:
        return not self.not_read and all(test.pattern is not None for _, test in self.tests)


class ChartTest(msgspec.Struct):
    """A test for something that the policy would hide, if it did not protect charts."""

    application: str
    file: str
    line: int
    # Empty for a computed test, which may be for anything.
    apis: list[str]
    # Whether the policy as it stands hides any of them from the chart.
    breaks: bool


def tests_in(text: str, file: str) -> Iterator[Test]:
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    line, counted = 1, 0
    for mention in _MENTION.finditer(text):
        at = mention.start()
        line, counted = line + text.count("\n", counted, at), at
        before = text[max(at - 500, 0) : at].rpartition("\n")[2]
        if before.lstrip().startswith("#") and "{{" not in before:
            continue  # prose in a YAML comment
        if literal := _HAS_LITERAL.match(text, at):
            yield Test(file, line, literal[1])
        elif formatted := _HAS_PRINTF.match(text, at):
            pattern = re.sub("%[^a-zA-Z]*[a-zA-Z]", "*", formatted[1])
            # One that names no group and no version says nothing of what is tested.
            yield Test(file, line, pattern if pattern.strip("*/") else None)
        else:
            yield Test(file, line, None)


def judged(judge: Judge, strictest: Judge, reading: ChartReading) -> Iterator[ChartTest]:
    at_risk, lost = _withheld(strictest), _withheld(judge)
    for application, (file, line, pattern) in reading.tests:
        apis = sorted(api for api in at_risk if pattern and fnmatchcase(api, pattern))
        if apis or pattern is None:
            breaks = any(api in lost and not _helm_adds(api) for api in apis)
            yield ChartTest(application, file, line, apis, breaks)


def rules_for(strictest: Judge, reading: ChartReading) -> set[str]:
    """The `keep` rules that give charts all that they test for."""
    at_risk, rules = _withheld(strictest), set()
    for test in judged(strictest, strictest, reading):
        for api in test.apis:
            rules.add(api)
            if not _helm_adds(api):  # a twin is offered to charts only by a rule with its kind
                rules |= {
                    str(k) for k in at_risk[api] if lifecycle.BY_KIND.get(k) in lifecycle.TWINS
                }
    return rules


def _withheld(judge: Judge) -> dict[str, list[Kind]]:
    """What Argo CD would offer to charts without the proxy and not with it, each with its kinds."""
    entries: dict[str, list[Kind]] = {}
    offered = set()
    for group, versions in judge.catalog.items():
        for version in versions:
            for name, resource in (version.resources or {}).items():
                kind = Kind(group, version.name, resource.kind)
                for entry in (
                    (api_version(group, version.name), str(kind)) if resource.watchable else ()
                ):
                    entries.setdefault(entry, []).append(kind)
                    if effect(judge, Api(group, version.name, name)).state is State.SHOWN:
                        offered.add(entry)
    return {entry: kinds for entry, kinds in entries.items() if entry not in offered}


def _helm_adds(entry: str) -> bool:
    """Helm adds Kubernetes' own group/versions to the list that Argo CD gives it, but no kinds."""
    group, _, version = entry.partition("/")
    return group in lifecycle.GROUPS and "openshift" not in group and "/" not in version
