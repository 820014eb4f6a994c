"""Mentions: the places at which any text names an old API, whatever its language.

They are the net under the objects and the references that are understood. So they are found in the
text itself, by the keys that stand side by side in YAML, JSON, Terraform, jsonnet and templates.
"""

import re
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import cache, cached_property, partial
from itertools import product
from typing import NamedTuple

import yaml

from kube_discovery_proxy.apis import lifecycle, vendors
from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.system import yamltext

# How many lines apart the keys of one mapping may be, and how many characters on one line.
MAX_LINES = 60
MAX_WIDTH = 300

_VERSION = re.compile(r"v\d{1,3}(?:alpha|beta)\d{1,3}\b")
# A selector that names only a group, for a kind that has since moved to another.
_OLD_GROUP = re.compile(r"""group["']?[ \t]*[:=][ \t]*["']?(extensions)\b(?![./])""")
_QUOTED = re.compile(r"""[:=\[,-][ \t]*+("(?:[^"\\]|\\.)*+")""", re.DOTALL)
_GROUP_BEFORE = re.compile(r"(?<![\w.-])([a-z][a-z0-9.-]*)\\?/$")
_NAME_AFTER = re.compile(r"(?:/namespaces/[^/\s]+)?/([A-Za-z]\w*)")
_KEY_BEFORE = re.compile(r"""(\w+)\\?["']?\s*(?::=|[:=])\s*(?:\[[^]]*?)?\\?["']?$""")
_ENTRY = re.compile(r"""\\?["']?(\w+)\\?["']?[ \t]*[:=][ \t]*(\[[^]]*\]|[^,\n]*)""")
_WORD = re.compile(r"[\w*][\w.*/-]*")
_HELPER = re.compile(r'\{\{-? *define +"([^"\n]*)"')
_COMMENT = re.compile(r"(?:^|\s)(?:#|//)|^\s*\*\s")
_PROSE = re.compile(
    r"(\.(md|markdown|rst|txt|adoc|html?|svg|log|lock|sum|diff|patch)(\.gotmpl)?|/Chart\.yaml)$"
    r"|/(readme|change(log|s)|license|notice)[^/]*$",
    re.IGNORECASE,
)
# Flux's healthCheckExprs have one of these keys.
_OF_A_KIND = {"current", "inprogress", "failed"}
# Beside one of these keys, a version only records how an object was once written.
_RECORDS = {"fieldstype", "manager"}


class Role(Enum):
    # Prose, a comment, or a text that only speaks of the API.
    PROSE = auto()
    # It would make an object, or call the API.
    MAKES = auto()
    # It picks out objects, and would silently miss them in another version.
    SELECTS = auto()


class Mention(NamedTuple):
    kind: Kind
    line: int
    role: Role
    # The object that it names, if it names one.
    name: str = ""


def find(text: Text, file: str, wanted: Callable[[Kind], bool]) -> Iterator[Mention]:
    """Find the mentions of the wanted kinds, in alpha and beta versions."""
    if not (_VERSION.search(text.text) or "extensions" in text.text):
        return
    text = Text(text.with_line_feeds, may_ignore=text.may_ignore)
    search = _Search(text, file, wanted)
    starts = [0]
    ends = [0]
    # A text inside a quoted string has its line breaks and its quotes escaped.
    for quoted in _QUOTED.finditer(text.text) if "\\" in text.text else ():
        if re.search(r'\\[n"]', quoted[1]) and not search.is_recorded(quoted.start()):
            with suppress(yaml.YAMLError):
                inner = Text(yamltext.value(quoted[1]))
                starts.append(quoted.start())
                ends.append(quoted.end())
                line = text.line_at(quoted.start(1))
                if not text.is_marked(line, line):
                    yield from (
                        mention._replace(line=line) for mention in find(inner, file, wanted)
                    )
    spans = [match.span() for match in _VERSION.finditer(text.text)]
    spans += (match.span(1) for match in _OLD_GROUP.finditer(text.text))
    for start, end in spans:
        if start >= ends[bisect(starts, start) - 1]:
            yield from search.at(start, end)


def _names_a_served_version(
    text: str, wanted: Callable[[Kind], bool], kind: Kind, suffix: str = ""
) -> bool:
    """Whether the text also names a version of a kind that is served, and so adapts."""
    new = _replacement(kind) or kind
    versions = re.findall(rf"{re.escape(new.group)}/(v\d\w*){suffix}", text)
    return any(not wanted(new._replace(version=version)) for version in set(versions))


class _Search:
    def __init__(self, text: Text, file: str, wanted: Callable[[Kind], bool]) -> None:
        self._text = text
        self._file = file
        self._wanted = wanted
        self._adapts = cache(partial(_names_a_served_version, text.text, wanted))
        self._has = cache(lambda pattern: bool(re.search(pattern, text.text)))

    def at(self, start: int, end: int) -> Iterator[Mention]:
        text = self._text.text
        before = text[max(start - MAX_WIDTH, 0) : start].rpartition("\n")[2]
        version = text[start:end]
        after = text[end : end + MAX_WIDTH].partition("\n")[0]
        if group := _GROUP_BEFORE.search(before[-100:]):
            before = before[: -len(group[0])]
            found = self._spelled(group[1], version, before, after, start)
        else:
            found = self._split(version, before, start)
        for kind, role, name in found:
            if self._is_comment(before, start) or self._is_prose:
                role = Role.PROSE
            line = self._text.line_at(start)
            if not self._text.is_marked(line, line):
                yield Mention(kind, line, role, name)

    def is_recorded(self, at: int) -> bool:
        return "last-applied-configuration" in self._text.text[max(at - 150, 0) : at]

    def _is_guarded(self, kind: Kind) -> bool:
        """Whether a template asks first. Helm offers a built-in version even where it is gone."""
        tested = str(kind) if kind in lifecycle.BY_KIND else f"{kind.group}/{kind.version}"
        return self._has(rf"semverCompare.*KubeVersion|APIVersions\.Has\s+\W{re.escape(tested)}")

    def _spelled(
        self, group: str, version: str, before: str, after: str, at: int
    ) -> Iterator[tuple[Kind, Role, str]]:
        """Read `group/version`, with a kind or a resource after it, or a kind beside it."""
        if not (_known(group, version) or "." in group):
            return
        is_test = self._is_template and bool(re.search(r"Has\b|\b(has|eq|ne|contains)\b", before))
        if named := _NAME_AFTER.match(after):
            kind = _known(group, version).get(named[1]) or Kind(group, version, named[1])
            if self._wanted(kind) and not (is_test or self._adapts(kind, f"/{kind.kind}")):
                is_selector = kind.kind == named[1] and not self._is_template
                is_call = before.endswith("/apis/")
                yield (
                    kind,
                    Role.SELECTS if is_selector else Role.MAKES if is_call else Role.PROSE,
                    "",
                )
            return
        key = _KEY_BEFORE.search(before[-80:])
        is_set = bool(key and re.search(r"api_?version", key[1], re.IGNORECASE))
        beside = self._beside(at) if is_set else {}
        if is_test or self.is_recorded(at) or not _RECORDS.isdisjoint(beside):
            return
        written = _literal(beside.get("kind", ""))
        kind = Kind(group, version, written) if written else self._guess(group, version, at)
        if self._wanted(kind) and not (
            self._is_template and (self._adapts(kind) or self._is_guarded(kind))
        ):
            is_printed = self._is_template and "{{" in before
            name = _literal(beside.get("name", "")) or _name_in(beside.get("metadata", ""))
            # With a name it may be a merge patch, and a health check picks out a whole kind.
            is_kind = written and not self._is_template and beside.keys() & _OF_A_KIND
            role = Role.SELECTS if is_kind or (name and "uid" not in beside) else Role.MAKES
            yield kind, role if is_set or is_printed else Role.PROSE, name

    def _split(self, version: str, before: str, at: int) -> Iterator[tuple[Kind, Role, str]]:
        """Read a selector or an admission rule, which has each part under a key of its own."""
        key = _KEY_BEFORE.search(before[-80:])
        if not key and before.strip(" '\"") == "-":  # an item of a list, whose key is above it
            above = self._text.text[max(at - MAX_WIDTH, 0) : at]
            key = re.search(r"(apiVersions):(?:\s*\n *-[^\n:]*)+$", above)
            if not key:
                return
            at += key.start() - len(above)
        if not key or key[1] not in ("version", "group", "apiVersions"):
            return
        beside = {name: _WORD.findall(value) for name, value in self._beside(at).items()}
        if key[1] == "apiVersions":
            if all(_VERSION.fullmatch(version) for version in beside.get("apiversions", ())):
                parts = product(beside.get("apigroups", ()), beside.get("resources", ()))
                kinds = (_known(group, version).get(name) for group, name in parts)
                yield from ((k, Role.SELECTS, "") for k in kinds if k and self._wanted(k))
            return
        group, kind, name = ("".join(beside.get(key, ())[:1]) for key in ("group", "kind", "name"))
        if key[1] == "group" and "version" in beside:
            return
        version = "v1beta1" if key[1] == "group" else version
        known = [Kind(group, version, kind)] if group else _by_version().get((version, kind), [])
        for mention in filter(self._wanted, known if kind else ()):
            # One that names only the group is harmless beside the same entry for the new group.
            named = rf"group\W+{re.escape((_replacement(mention) or mention).group)}\b"
            twin = rf"{named}\W+kind\W+{kind}\b|kind\W+{kind}\W+{named}"
            if not (key[1] == "group" and self._has(twin)):
                is_schema = self._has("x-kubernetes-group-version-kind")
                yield mention, Role.PROSE if is_schema else Role.SELECTS, name
                return

    def _beside(self, at: int) -> dict[str, str]:
        """Read the mapping around a place: its keys in lower case, each with its value's text."""
        text = self._text.text
        number = self._text.line_at(at) - 1
        window = text[max(at - MAX_WIDTH, 0) : at].rpartition("\n")[2]
        left = re.sub(r"\{\{.*?\}\}|\{[^{}]*\}", "", window)
        if "{" in left and "{{" not in left:  # all on one line
            right = text[at : at + MAX_WIDTH].partition("\n")[0]
            inner = re.match(r"(?:[^{}]|\{[^{}]*\})*", right)
            assert inner
            own = left.rpartition("{")[2] + re.sub(r"(?<=\{)[^{}]*(?=\})", _on_one, inner[0])
            return {key.lower(): value for key, value in reversed(_ENTRY.findall(own))}
        lines = self._lines
        column = _column(self._lines[number])
        first = last = number
        while first > max(number - MAX_LINES, 0) and not _opens(lines[first], column):
            if _is_outside(lines[first - 1], column):
                break
            first -= 1
        while last + 1 < min(number + MAX_LINES, len(lines)):
            if _is_outside(lines[last + 1], column) or _opens(lines[last + 1], column):
                break
            last += 1
        entries = dict[str, str]()
        key = ""
        for line in lines[first : last + 1]:
            entry = _ENTRY.match(line, column) if _column(line) == column else None
            if entry:
                key = entry[1].lower()
                entries.setdefault(key, entry[2])
            elif key:
                entries[key] += f"\n{line[:MAX_WIDTH]}"
        return entries

    def _guess(self, group: str, version: str, at: int) -> Kind:
        """Choose a kind for a bare version: one that is named near it, or else the last to go."""
        kinds = sorted(set(_known(group, version).values()), key=_last_first)
        earlier = self._text.text[max(at - 1000, 0) : at].lower()
        # The name of the Helm helper that it is in says more than the lines around it.
        helper = "".join(_HELPER.findall(earlier)[-1:])
        for near in (helper, f"{self._file.rpartition('/')[2].lower()} {earlier[-200:]}"):
            if named := [kind for kind in kinds if kind.kind.lower() in near]:
                return max(named, key=lambda kind: len(kind.kind))
        return (kinds or [Kind(group, version, "*")])[0]

    def _is_comment(self, before: str, at: int) -> bool:
        earlier = self._text.text[max(at - 3000, 0) : at]
        in_block = re.search(r"(?:^|[\s{-])/\*", earlier.rpartition("*/")[2], re.MULTILINE)
        is_yaml = self._file.endswith((".yaml", ".yml")) and not self._is_template
        return bool(_COMMENT.search(before) or (in_block and not is_yaml))

    @cached_property
    def _lines(self) -> list[str]:
        """The start of each line, so that a long one is not read again for each mention near it."""
        return [line[: 2 * MAX_WIDTH] for line in self._text.text.split("\n")]

    @cached_property
    def _is_template(self) -> bool:
        return "{{" in self._text.text and bool(re.search(r"templates/|\.\w*tm?pl$", self._file))

    @cached_property
    def _is_prose(self) -> bool:
        return bool(_PROSE.search(f"/{self._file}"))


def _column(line: str) -> int:
    """Find where a line's key begins. A plain item of a list counts as inside its key."""
    return len(line) - len(line.lstrip(" \t-")) + bool(re.match(r"\s*- [^:]*$", line))


def _opens(line: str, column: int) -> bool:
    """Whether a line begins an item of a list with its keys at this column."""
    return _column(line) == column and "-" in line[:column]


def _is_outside(line: str, column: int) -> bool:
    is_blank = not line.strip() or line.lstrip().startswith(("{{", "#"))
    return line.startswith("---") or (_column(line) < column and not is_blank)


def _on_one(inner: re.Match[str]) -> str:
    """Keep of a nested mapping only its name, so that its other keys pass for nobody's."""
    name = _name_in(inner[0])
    return f"name {name}" if name else ""


def _literal(value: str) -> str:
    match = re.match(r"""\s*\\?["']?([A-Za-z][\w.-]*)\\?["']?[ \t\r]*(?:$|[#}\n])""", value)
    return match[1] if match else ""


def _name_in(metadata: str) -> str:
    match = re.search(r"""\bname\\?["']?\s*[:= ]([^,\n]*)""", metadata)
    return _literal(match[1]) if match else ""


def _replacement(kind: Kind) -> Kind | None:
    api = lifecycle.BY_KIND.get(kind)
    return (
        lifecycle.TABLE[api].replacement if api else next((k for _, k in vendors.hops(kind)), None)
    )


def _last_first(kind: Kind) -> tuple[int, Kind]:
    api = lifecycle.BY_KIND.get(kind)
    release = lifecycle.removed_in(api) if api else None
    return -release.minor if release else -999, kind


@cache
def _table() -> list[tuple[Kind, str]]:
    """List each kind that a table knows to go, with its resource."""
    own = [(kind, api.resource) for kind, api in lifecycle.BY_KIND.items()]
    return own + [(parse_kind(row.api), row.resource) for row in vendors.TABLE]


@cache
def _by_group() -> dict[tuple[str, str], dict[str, Kind]]:
    found: dict[tuple[str, str], dict[str, Kind]] = {}
    for kind, resource in _table():
        found.setdefault(kind.group_version, {}).update({kind.kind: kind, resource: kind})
    return found


def _known(group: str, version: str) -> dict[str, Kind]:
    """Give the old kinds of one version, by their names and by their resources."""
    return _by_group().get((group, version), {})


@cache
def _by_version() -> dict[tuple[str, str], list[Kind]]:
    found: dict[tuple[str, str], list[Kind]] = {}
    for kind, _ in _table():
        found.setdefault((kind.version, kind.kind), []).append(kind)
    return found
