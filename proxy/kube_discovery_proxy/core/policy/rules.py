"""Rules, which name APIs: `group`, `group/version` or `group/version/name`, each part a glob."""

import fnmatch
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from kube_discovery_proxy.core.text import clip

_CORE_VERSION = re.compile(r"v\d+((alpha|beta)\d+)?", re.IGNORECASE)
_GLOB = re.compile(r"[\w.*?\[\]!-]{1,253}", re.ASCII)
_FORMS = "write group, group/version or group/version/name, where each part may be a glob"

Globs = re.Pattern[str]


@dataclass(frozen=True, slots=True)
class Rule:
    # As the user wrote it: a string, or the JSON of an entry in Argo CD's shape.
    text: str
    _apis: tuple[tuple[Globs, Globs], ...] = field(repr=False)
    _names: Globs | None = field(default=None, repr=False)
    _clusters: Globs | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip()
        group, version, name = split(text)
        return cls(text, ((_globs([group]), _globs([version])),), _names([name]))

    @classmethod
    def from_entry(cls, entry: Mapping[str, Sequence[str]]) -> Self:
        """An entry of Argo CD's `resource.exclusions`, in which an empty list matches all."""
        if not any(entry.values()):
            raise ValueError("this entry would match every API; give it apiGroups or kinds")
        for part in (*entry.get("versions", ()), *entry.get("kinds", ())):
            _check(part, part)
        apis = []
        for text in entry.get("apiGroups") or ["*"]:
            group, version, name = split(text or "core")
            if name != "*":
                raise ValueError(f"{text!r} is no API group; put {name} under kinds")
            versions = entry.get("versions") if version == "*" else None
            apis.append((_globs([group]), _globs(versions or [version])))
        clusters = [url.rstrip("/") for url in entry.get("clusters", ())]
        names = _names(entry.get("kinds") or ["*"])
        return cls(json.dumps(entry), tuple(apis), names, _globs(clusters) if clusters else None)

    def applies_to(self, urls: Iterable[str]) -> bool:
        return self._clusters is None or any(map(self._clusters.match, urls))

    def touches(self, group: str, version: str) -> bool:
        """Whether the rule could match some resource of this version."""
        return any(g.match(group) and v.match(version) for g, v in self._apis)

    def covers(self, group: str, version: str) -> bool:
        """Whether the rule matches every resource that this version could have."""
        return self._names is None and self.touches(group, version)

    def matches(self, group: str, version: str, resource: str, kind: str) -> bool:
        if not self.touches(group, version):
            return False
        names = (resource.partition("/")[0], kind)
        return self._names is None or any(map(self._names.match, names))


def split(text: str) -> tuple[str, str, str]:
    """The group, version and name of a rule, with `*` for what it leaves out."""
    parts = text.split("/")
    if _CORE_VERSION.fullmatch(parts[0]):
        parts.insert(0, "core")
    if len(parts) > 3:
        raise ValueError(f"{clip(text)!r} has too many parts; {_FORMS}")
    for part in parts:
        _check(part, text)
    group, version, name = [*parts, "*", "*"][:3]
    return "" if group.lower() == "core" else group, version, name


def _check(part: str, text: str) -> None:
    if not _GLOB.fullmatch(part):
        raise ValueError(f"{clip(text)!r} is not a rule; {_FORMS}")


def _globs(patterns: Iterable[str]) -> Globs:
    return re.compile("|".join(map(fnmatch.translate, patterns)), re.IGNORECASE)


def _names(patterns: Sequence[str]) -> Globs | None:
    return None if "*" in patterns else _globs(patterns)
