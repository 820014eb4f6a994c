"""Rules, which name APIs: `group`, `group/version` or `group/version/name`, each part a glob."""

import fnmatch
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import is_ranked
from kube_discovery_proxy.text import clip

# Braces multiply, so a short glob could stand for billions.
MAX_ALTERNATIVES = 256

_GLOB = re.compile(r"[\w.*?\[\]!-]{1,253}", re.ASCII)
_BRACES = re.compile(r"\{([^{}]*)\}")
_FORMS = "write group, group/version or group/version/name, where each part may be a glob"
# As the apiserver's warnings spell it: `policy/v1beta1 PodSecurityPolicy`.
_VERSION_AND_KIND = re.compile(r"((?:[^\s/]+/[^\s/]+)|v\d\w*)[ \t]+([A-Z][A-Za-z0-9]*)")
# The built-in groups whose names have no dot, and so could be taken for a resource or a kind.
_BARE_GROUPS = frozenset({"core", *(group for group in lifecycle.GROUPS if "." not in group)})

Globs = re.Pattern[str]


@dataclass(frozen=True, slots=True)
class Rule:
    # As the user wrote it: a string, or the JSON of an entry in Argo CD's shape.
    text: str
    _apis: tuple[tuple[Globs, Globs], ...] = field(repr=False)
    _names: Globs | None = field(default=None, repr=False)
    _clusters: Globs | None = field(default=None, repr=False)
    # Its lists, if it was written in Argo CD's shape.
    entry: dict[str, list[str]] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip()
        group, version, name = split(text)
        return cls(text, ((_globs([group]), _globs([version])),), _names([name]))

    @classmethod
    def from_entry(cls, entry: Mapping[str, Sequence[str]]) -> Self:
        """Read an entry of Argo CD's `resource.exclusions`, in which an empty list matches all."""
        if not any(values for key, values in entry.items() if key != "clusters"):
            raise ValueError("this entry would match every API; give it apiGroups or kinds")
        for part in (*entry.get("versions", ()), *entry.get("kinds", ())):
            _check(part, part)
        apis = []
        for text in _expanded(entry.get("apiGroups") or ["*"]):
            group, version, name = split(text or "core")
            if name != "*":
                raise ValueError(f"{text!r} is no API group; put {name} under kinds")
            if version != "*" and entry.get("versions"):
                raise ValueError(f"{text!r} names a version, and so does `versions`; keep one")
            apis.append((_globs([group]), _globs(entry.get("versions") or [version])))
        clusters = [url.rstrip("/") for url in _expanded(entry.get("clusters", ()))]
        names = _names(entry.get("kinds") or ["*"])
        lists = {key: list(values) for key, values in entry.items()}
        where = _globs(clusters) if clusters else None
        return cls(json.dumps(lists), tuple(apis), names, where, lists)

    @property
    def names_kinds(self) -> bool:
        return self._names is not None

    def applies_to(self, urls: Iterable[str]) -> bool:
        return self._clusters is None or any(map(self._clusters.match, urls))

    def names_group(self, group: str) -> bool:
        return any(glob.match(group) for glob, _ in self._apis)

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
    """Give the group, version and name of a rule, with `*` for what it leaves out."""
    if spelled := _VERSION_AND_KIND.fullmatch(text):
        parts = "/".join(spelled.groups()).split("/")
    else:
        # A path, as GKE prints it: /apis/extensions/v1beta1/ingresses, or /api/v1/endpoints.
        parts = re.sub(r"^/apis?/", "", text).split("/")
    if is_ranked(parts[0].lower()):
        parts.insert(0, "core")
    if len(parts) > 3:
        raise ValueError(f"{clip(text)!r} has too many parts; {_FORMS}")
    if text.startswith("/") and parts[-1] == "watch":
        raise ValueError(f"{clip(text)!r} names no resource; {_FORMS}")
    for part in parts:
        _check(part, text)
    group, version, name = [*parts, "*", "*"][:3]
    return "" if group.lower() == "core" else group, version, name


def separate(text: str) -> Iterator[str]:
    """Split a string into rules, at commas, line breaks and, where that is clear, spaces."""
    for line in text.splitlines():
        previous = ""
        for phrase in filter(None, map(str.strip, line.split(","))):
            for number, word in enumerate(_words(phrase)):
                if previous and _could_continue(word, after_comma=number == 0):
                    raise ValueError(
                        f"{clip(previous)!r} and {clip(word)!r} could be one rule or two; "
                        "join them with a slash, or give each an item of its own"
                    )
                previous = word
                yield previous


def _words(phrase: str) -> Iterator[str]:
    words = phrase.split()[::-1]
    while words:
        word = words.pop()
        if words and _VERSION_AND_KIND.fullmatch(f"{word} {words[-1]}") and _is_name(words[-1]):
            word = f"{word} {words.pop()}"
        yield word


def _could_continue(word: str, *, after_comma: bool) -> bool:
    """Whether a word may be meant as the version or the name of the rule before it."""
    if is_ranked(word.partition("/")[0].lower()):
        return not after_comma
    return _is_name(word) and (not after_comma or word[0].isupper())


def _is_name(word: str) -> bool:
    return not ("." in word or "/" in word or word.lower() in _BARE_GROUPS)


def _expanded(globs: Iterable[str]) -> list[str]:
    """Argo CD's globs have `{a,b}`, which fnmatch lacks."""
    expanded = []
    for glob in globs:
        too_long = glob.count("{") > 16
        alternatives = [] if too_long else list(islice(_alternatives(glob), MAX_ALTERNATIVES + 1))
        if too_long or len(alternatives) > MAX_ALTERNATIVES:
            raise ValueError(f"{clip(glob)!r} has too many alternatives; split it")
        expanded += alternatives
    return expanded


def _alternatives(glob: str) -> Iterator[str]:
    if match := _BRACES.search(glob):
        for choice in match[1].split(","):
            yield from _alternatives(glob[: match.start()] + choice + glob[match.end() :])
    else:
        yield glob


def _check(part: str, text: str) -> None:
    if not _GLOB.fullmatch(part):
        raise ValueError(f"{clip(text)!r} is not a rule; {_FORMS}")


def _globs(patterns: Iterable[str]) -> Globs:
    return re.compile("|".join(map(fnmatch.translate, patterns)), re.IGNORECASE)


def _names(patterns: Sequence[str]) -> Globs | None:
    return None if "*" in patterns else _globs(patterns)
