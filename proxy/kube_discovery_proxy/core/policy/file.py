"""The policy file, and the flags that override it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import StrEnum
from itertools import chain
from typing import Any, TypeVar

import yaml
from yaml import MappingNode, Node, ScalarNode

from kube_discovery_proxy.core import yamlfile
from kube_discovery_proxy.core.errors import UserError
from kube_discovery_proxy.core.policy import Deny, Mode, Policy, Removal, rules
from kube_discovery_proxy.core.policy.rules import Rule
from kube_discovery_proxy.core.release import Release
from kube_discovery_proxy.core.text import clip, suggest
from kube_discovery_proxy.core.yamlfile import Reader

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)

# Argo CD's default exclusions take 3 KiB, and a ConfigMap holds no more than this.
MAX_BYTES = 1 << 20
MAX_PROBLEMS_SHOWN = 50

_KEYS = (
    "mode",
    "targetVersion",
    "exclude",
    "keep",
    "keepInUse",
    "protectCharts",
    "deny",
    "removals",
    "remoteClusters",
    "conversionFallback",
)
_ARGO_KEY = "resource.exclusions"
_ENTRY_KEYS = ("apiGroups", "versions", "kinds", "clusters")
_INCLUSIONS = "resource.inclusions"
_LOOKS_LIKE_YAML = re.compile(r"^[ \t]*+(- |-$|\[\s*+[{\"'\]]|\{|#|\w++:)", re.MULTILINE)
# 1.9 and before removed nothing that matters. Such a target is 1.30, after YAML made it a number.
_OLDEST_TARGET = Release(1, 10)


class PolicyError(UserError):
    def __init__(self, mistakes: Sequence[str]) -> None:
        self.mistakes = list(mistakes[:MAX_PROBLEMS_SHOWN])
        if more := len(mistakes) - len(self.mistakes):
            self.mistakes.append(f"and {more} more")
        super().__init__("\n  ".join(["the policy has mistakes:", *self.mistakes]))


def read(data: bytes, source: str, flags: Mapping[str, Sequence[str]] = {}) -> Policy:
    """The policy of a file and of flags, which are keyed like the file. Reports all mistakes."""
    if len(data) > MAX_BYTES:
        raise UserError(f"{source}: larger than {MAX_BYTES >> 20} MiB; use globs to shorten it")
    reader = Reader()
    fields = _settings(reader, yamlfile.load(data, source))

    def from_flag(key: str, texts: Sequence[str], parse: Callable[[str], T]) -> Iterator[T]:
        for text in texts:
            try:
                yield parse(text.strip())
            except ValueError as error:
                flag = re.sub("[A-Z]", r"-\g<0>", key).lower()
                reader.bad_values.append(f"--{flag}: {error}")

    def setting(key: str, parse: Callable[[str], T]) -> T | None:
        in_file = reader.parsed(fields.get(key), parse)
        return next(from_flag(key, flags.get(key, ()), parse), in_file)

    def rule_list(key: str, *aliases: str) -> tuple[Rule, ...]:
        in_file = [rule for name in (key, *aliases) for rule in _rules(reader, fields.get(name))]
        in_flags = from_flag(key, flags.get(key, ()), _parse_rules)
        return (*in_file, *chain.from_iterable(in_flags))

    policy = Policy(
        mode=setting("mode", _choice(Mode)) or Mode.PREFERRED,
        target_version=setting("targetVersion", _target),
        exclude=rule_list("exclude", _ARGO_KEY),
        keep=rule_list("keep"),
        keep_in_use=setting("keepInUse", yamlfile.boolean) is not False,
        deny=setting("deny", _choice(Deny)) or Deny.NONE,
        removals=tuple(_removals(reader, fields.get("removals"))),
        protect_charts=setting("protectCharts", yamlfile.boolean) is not False,
        conversion_fallback=setting("conversionFallback", yamlfile.boolean) is not False,
        remote_clusters=tuple(
            glob
            for text in (
                *reader.texts(fields.get("remoteClusters")),
                *flags.get("remoteClusters", ()),
            )
            for glob in filter(None, map(str.strip, re.split("[,\n]", text)))
        ),
    )
    if problems := reader.bad_keys + reader.bad_values:
        raise PolicyError(problems)
    return policy


def as_document(policy: Policy) -> dict[str, Any]:
    """The policy with the keys of its file."""
    return {
        "mode": str(policy.mode),
        "targetVersion": str(policy.target_version) if policy.target_version else None,
        "exclude": [rule.entry or rule.text for rule in policy.exclude],
        "keep": [rule.entry or rule.text for rule in policy.keep],
        "keepInUse": policy.keep_in_use,
        "protectCharts": policy.protect_charts,
        "deny": str(policy.deny),
        "removals": [{"api": r.api.text, "replacement": r.replacement} for r in policy.removals],
        "remoteClusters": list(policy.remote_clusters),
        "conversionFallback": policy.conversion_fallback,
    }


def write(policy: Policy) -> str:
    defaults = as_document(Policy())
    shown = {
        key: value
        for key, value in as_document(policy).items()
        if value != defaults[key] or key in ("mode", "keep", "keepInUse", "deny")
    }
    return yaml.safe_dump(shown, sort_keys=False)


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
    """The policy's keys. Of a whole argocd-cm, only the exclusions are a policy."""
    known = (*_KEYS, _ARGO_KEY)
    if reader.text(yamlfile.child(node, "kind")) == "ConfigMap":
        data = yamlfile.child(node, "data")
        fields = {key: v for key in (_ARGO_KEY, _INCLUSIONS) if (v := yamlfile.child(data, key))}
        if node and not fields:
            reader.complain(node, f"a ConfigMap with no {_ARGO_KEY}; pass the policy itself")
    else:
        fields = reader.fields(node, known, also=[_INCLUSIONS])
    if (inclusions := fields.get(_INCLUSIONS)) and inclusions.value:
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
            elif (fields := reader.fields(item, _ENTRY_KEYS)) or not reader.bad_keys:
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
