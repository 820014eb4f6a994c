"""The policy file, and the flags that override it."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import Field
from enum import EnumType, StrEnum
from itertools import chain
from typing import Any, TypeVar

from yaml import MappingNode, Node, ScalarNode

from kube_discovery_proxy.apis import rules
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.apis.removals import Removal
from kube_discovery_proxy.apis.rules import Rule
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.policy import Policy
from kube_discovery_proxy.system import yamlfile, yamltext
from kube_discovery_proxy.system.yamlfile import Reader
from kube_discovery_proxy.text import clip, suggest

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)

# Argo CD's default exclusions take 3 KiB, and a ConfigMap holds no more than this.
MAX_BYTES = 1 << 20
MAX_PROBLEMS_SHOWN = 50

# The fields of `Policy` that a file may set, by their keys.
KEYS = {
    re.sub("_(.)", lambda match: match[1].upper(), setting.name): setting
    for setting in dataclasses.fields(Policy)
    if setting.metadata
}
_ARGO_KEY = "resource.exclusions"
_ENTRY_KEYS = ("apiGroups", "versions", "kinds", "clusters")
_INCLUSIONS = "resource.inclusions"
_LOOKS_LIKE_YAML = re.compile(r"^[ \t]*+(- |-$|\[\s*+[{\"'\]]|\{|#|\w++:)", re.MULTILINE)
# The key remoteClusters, or a typo of it, outside a comment.
_NAMES_REMOTE_CLUSTERS = re.compile(
    rb"^[^#\n]*?(remote|\wclusters?\W?:)", re.IGNORECASE | re.MULTILINE
)
# 1.9 and before removed nothing that matters. Such a target is 1.30, after YAML made it a number.
_OLDEST_TARGET = Release(1, 10)


class PolicyError(UserError):
    def __init__(self, mistakes: Sequence[str], remote_clusters: Sequence[str]) -> None:
        self.mistakes = list(mistakes[:MAX_PROBLEMS_SHOWN])
        if more := len(mistakes) - len(self.mistakes):
            self.mistakes.append(f"and {more} more")
        # The remote clusters that the policy may have meant to cover.
        self.remote_clusters = remote_clusters
        text = "\n  ".join(["the policy has mistakes:", *self.mistakes])
        super().__init__(text)


def read(data: bytes, source: str, flags: Mapping[str, Sequence[str]] = {}) -> Policy:
    """Read a policy from a file and from flags that are keyed like it. Report all mistakes."""
    try:
        return _read(data, source, flags)
    except PolicyError:
        raise
    except UserError as error:
        raise PolicyError([str(error)], _any_remote_cluster(data)) from None


def split_names(text: str) -> list[str]:
    names = (name.strip() for name in re.split("[,\n]", text))
    return [name for name in names if name]


def _any_remote_cluster(data: bytes) -> list[str]:
    """Take all remote clusters, if a policy that cannot be read seems to name some."""
    return ["*"] if _NAMES_REMOTE_CLUSTERS.search(data.replace(b"\0", b"")[:MAX_BYTES]) else []


def _read(data: bytes, source: str, flags: Mapping[str, Sequence[str]]) -> Policy:
    if len(data) > MAX_BYTES:
        raise UserError(f"{source}: larger than {MAX_BYTES >> 20} MiB; use globs to shorten it")
    reader = Reader()
    fields = _settings(reader, yamlfile.load(data, source))

    values: dict[str, Any] = {}
    for key, setting in KEYS.items():
        parse = _parser(setting.type)
        node = fields.get(key)
        in_flags = list(_from_flag(reader, setting, flags.get(key, ()), parse))
        if setting.default != ():
            given = [*in_flags, reader.parsed(node, parse), setting.default]
            values[setting.name] = next((value for value in given if value is not None), None)
            continue
        in_file: Iterable[Any]
        if setting.type == tuple[Rule, ...]:
            nodes = [node, fields.get(_ARGO_KEY)] if key == "exclude" else [node]
            in_file = [rule for one in nodes for rule in _rules(reader, one)]
        elif setting.type == tuple[Removal, ...]:
            in_file = _removals(reader, node)
        else:
            in_file = chain.from_iterable(map(parse, reader.texts(node)))
        values[setting.name] = (*in_file, *chain.from_iterable(in_flags))
    if problems := reader.bad_keys + reader.bad_values:
        named = [
            name
            for text in Reader().texts(fields.get("remoteClusters"))
            for name in split_names(text)
        ]
        is_known = named or ("remoteClusters" in fields and not fields["remoteClusters"].value)
        raise PolicyError(problems, named if is_known else _any_remote_cluster(data))
    return Policy(**values)


def flag_of(setting: Field[Any]) -> str:
    """Name the flag of a key, without its dashes."""
    return str(setting.metadata["flag"] or setting.name.replace("_", "-"))


def as_document(policy: Policy) -> dict[str, Any]:
    """Spell a policy with the keys and the values of its file."""
    return {key: _spelled(getattr(policy, setting.name)) for key, setting in KEYS.items()}


def _spelled(value: object) -> Any:
    if isinstance(value, Rule):
        return value.entry or value.text
    if isinstance(value, Removal):
        return {"api": value.api.text, "replacement": value.replacement}
    if isinstance(value, Release | StrEnum):
        return str(value)
    return list(map(_spelled, value)) if isinstance(value, tuple) else value


def _parser(of: Any) -> Callable[[str], Any]:
    """Choose the reader of one text, by the type of its field."""
    if isinstance(of, EnumType):
        return _choice(of)
    readers: dict[Any, Callable[[str], Any]] = {
        bool: yamlfile.boolean,
        Release | None: _target,
        tuple[str, ...]: split_names,
    }
    return readers.get(of, _parse_rules)


def _from_flag(
    reader: Reader, setting: Field[Any], texts: Sequence[str], parse: Callable[[str], T]
) -> Iterator[T]:
    for text in texts:
        try:
            yield parse(text.strip())
        except ValueError as error:
            reader.bad_values.append(f"--{flag_of(setting)}: {error}")


def write(policy: Policy) -> str:
    defaults = as_document(Policy())
    shown = {
        key: value
        for key, value in as_document(policy).items()
        if value != defaults[key] or key in ("mode", "keep", "keepInUse", "deny")
    }
    return yamltext.dump(shown)


def _choice(options: type[E]) -> Callable[[str], E]:
    def parse(text: str) -> E:
        try:
            return options(text.lower())
        except ValueError:
            raise ValueError(f"unknown value {clip(text)!r}; {suggest(text, options)}") from None

    return parse


def _target(text: str) -> Release:
    release = Release.parse(text)
    if release < _OLDEST_TARGET:
        raise ValueError(
            f"{release} is too old to be a target; if you meant {release}0, put it in quotes, "
            "since YAML drops the zero of a number"
        )
    return release


def _settings(reader: Reader, node: Node | None) -> dict[str, Node]:
    """Give the policy's keys. Of a whole argocd-cm, only the exclusions are a policy."""
    known = (*KEYS, _ARGO_KEY)
    if reader.text(yamlfile.child(node, "kind")) == "ConfigMap":
        data = yamlfile.child(node, "data")
        fields = {key: v for key in (_ARGO_KEY, _INCLUSIONS) if (v := yamlfile.child(data, key))}
        if node and not fields:
            reader.complain(node, f"a ConfigMap with no {_ARGO_KEY}; pass the policy itself")
    else:
        fields = reader.fields(node, known, also=[_INCLUSIONS])
    inclusions = fields.get(_INCLUSIONS)
    if inclusions and inclusions.value:
        reader.complain(
            inclusions,
            f"{_INCLUSIONS} lists all that Argo CD may watch, and a policy has no such list; "
            "leave it to Argo CD, and remove it here",
        )
    return fields


def _parse_rules(text: str) -> list[Rule]:
    return [Rule.parse(word) for word in rules.separate(text)]


def _rules(reader: Reader, node: Node | None) -> Iterator[Rule]:
    if isinstance(node, ScalarNode) and _LOOKS_LIKE_YAML.search(node.value):
        # argocd-cm holds `resource.exclusions` as YAML inside a string. The padding makes the
        # places of mistakes those of the file.
        padded = "\n" * (node.start_mark.line + 1) + node.value
        node = yamlfile.load(padded.encode(), node.start_mark.name)
    for item in reader.items(node):
        try:
            if not isinstance(item, MappingNode):
                yield from _parse_rules(reader.text(item))
                continue
            fields = reader.fields(item, _ENTRY_KEYS)
            if fields or not reader.bad_keys:
                if any(map(yamlfile.has_empty_item, fields.values())):
                    raise ValueError('a list here has an empty item; the core group is ""')
                entry = {key: [t.strip() for t in reader.texts(v)] for key, v in fields.items()}
                yield Rule.from_entry(entry)
        except ValueError as error:
            reader.complain(item, str(error))


def _removals(reader: Reader, node: Node | None) -> Iterator[Removal]:
    for item in reader.items(node):
        is_entry = isinstance(item, MappingNode)
        fields = reader.fields(item, ("api", "replacement")) if is_entry else {"api": item}
        if "api" not in fields or fields["api"].value == "":
            reader.complain(item, "a removal needs an api, such as external-secrets.io/v1beta1")
        replacement = reader.parsed(fields.get("replacement"), _replacement)
        if rule := reader.parsed(fields.get("api"), Rule.parse):
            yield Removal(rule, replacement or "")


def _replacement(text: str) -> str:
    if re.search(r"[*?\[]", text) or rules.split(text)[1] == "*":
        raise ValueError(f"{clip(text)!r} is no replacement; write group/version, with no glob")
    return text
