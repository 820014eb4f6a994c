"""Where in its template a rendered object is."""

import re
from collections import Counter
from functools import lru_cache

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind

_ALWAYS_OFFERED = (
    "The chart tests for {}, which `helm template`, and so Argo CD, offers even where it is "
    "removed. Test for the new version first, or for {}."
)


class Placer:
    """It is given the objects of one template in their order, and gives the line of each."""

    def __init__(self, template: str) -> None:
        self._lines = template.splitlines()
        self._seen = Counter[Kind]()

    def next_line(self, kind: Kind) -> int:
        """Find the line that has its apiVersion. It is zero if the template is not at hand."""
        lines = self._lines_of(kind)
        self._seen[kind] += 1
        return lines[min(self._seen[kind], len(lines)) - 1]

    def first_line(self, kind: Kind) -> int:
        return self._lines_of(kind)[0]

    def _lines_of(self, kind: Kind) -> list[int]:
        numbered = list(enumerate(self._lines, 1))
        naming = [number for number, line in numbered if kind.api_version in line]
        setting = [number for number, line in numbered if "apiVersion" in line]
        spelled = [number for number in naming if number in setting]
        named = re.compile(rf"kind\W+{re.escape(kind.kind)}\b")
        of_its_kind = [
            number
            for number in spelled or setting
            if any(map(named.search, self._lines[max(number - 2, 0) : number + 4]))
        ]
        return of_its_kind or spelled or naming[:1] or setting[:1] or [0]


def why_rendered(chart_text: str, kind: Kind) -> str:
    """Say why a chart renders a removed kind though it tests for it, if it does."""
    if kind in lifecycle.BY_KIND and kind.api_version in _tested_in(chart_text):
        return _ALWAYS_OFFERED.format(kind.api_version, kind)
    return ""


@lru_cache(16)
def _tested_in(chart_text: str) -> set[str]:
    return set(re.findall(r'APIVersions\.Has\s+"([\w./-]+)"', chart_text))
