"""Where in its template a rendered object is."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind, api_version

_ALWAYS_OFFERED = (
    "The chart tests for {}, which `helm template`, and so Argo CD, offers even where it is "
    "removed. Test for the new version first, or for {}."
)


# The line of a kind in a template, and a note on it.
Placer = Callable[[Kind], tuple[int, str]]


def placer(chart: Path) -> Callable[[Path, Kind], tuple[int, str]]:
    """Make the function that gives the line of a kind in a template, and a note on it."""
    tested = cache(partial(_tested_by, chart))

    @cache
    def place(template: Path, kind: Kind) -> tuple[int, str]:
        version = api_version(kind.group, kind.version)
        is_offered = kind in lifecycle.BY_KIND and version in tested()
        note = _ALWAYS_OFFERED.format(version, kind) if is_offered else ""
        return _line_in(template, version), note

    return place


def _tested_by(chart: Path) -> set[str]:
    """Find the texts that a chart's templates plainly look for among the API versions."""
    templates = (path.read_bytes() for path in chart.glob("**/templates/**/*") if path.is_file())
    tests = (re.findall(rb'APIVersions\.Has\s+"([\w./-]+)"', data) for data in templates)
    return {name.decode() for names in tests for name in names}


def _line_in(template: Path, version: str) -> int:
    """Find the line on which a template has its apiVersion. It is zero inside an archive."""
    lines = template.read_bytes().splitlines() if template.is_file() else []
    for needle in (version, "apiVersion"):
        for number, line in enumerate(lines, 1):
            if needle.encode() in line:
                return number
    return 0
