"""The policy file, and the flags that override it."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import StrEnum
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

_KEYS = ("mode", "targetVersion", "exclude", "keep", "keepInUse", "deny", "removals")
_ARGO_KEY = "resource.exclusions"
_ENTRY_KEYS = ("apiGroups", "versions", "kinds", "clusters")
_LOOKS_LIKE_YAML = re.compile(r"^\s*(- |-$|\[\s*[{\"'\]]|\{|#|\w+:)", re.MULTILINE)


def read(data: bytes, source: str, flags: Mapping[str, Sequence[str]] = {}) -> Policy:
    """The policy of a file and of flags, which are keyed like the file. Reports all mistakes."""
    if len(data) > MAX_BYTES:
        raise UserError(f"{source}: larger than {MAX_BYTES >> 20} MiB; use globs to shorten it")
    reader = Reader()
    fields = reader.fields(yamlfile.load(data, source), (*_KEYS, _ARGO_KEY))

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
        words = [word for text in flags.get(key, ()) for word in _words(text)]
        return (*in_file, *from_flag(key, words, Rule.parse))

    policy = Policy(
        mode=setting("mode", _choice(Mode)) or Mode.PREFERRED,
        target_version=setting("targetVersion", Release.parse),
        exclude=rule_list("exclude", _ARGO_KEY),
        keep=rule_list("keep"),
        keep_in_use=bool(setting("keepInUse", yamlfile.boolean)),
        deny=setting("deny", _choice(Deny)) or Deny.NONE,
        removals=tuple(_removals(reader, fields.get("removals"))),
    )
    if problems := reader.bad_keys + reader.bad_values:
        shown = problems[:MAX_PROBLEMS_SHOWN]
        shown += [f"and {len(problems) - len(shown)} more"] if len(problems) > len(shown) else []
        raise UserError("\n  ".join(["the policy has mistakes:", *shown]))
    return policy


def as_document(policy: Policy) -> dict[str, Any]:
    """The policy with the keys of its file."""

    def written(rule: Rule) -> Any:
        return json.loads(rule.text) if rule.text.startswith("{") else rule.text

    return {
        "mode": str(policy.mode),
        "targetVersion": str(policy.target_version) if policy.target_version else None,
        "exclude": [written(rule) for rule in policy.exclude],
        "keep": [written(rule) for rule in policy.keep],
        "keepInUse": policy.keep_in_use,
        "deny": str(policy.deny),
        "removals": [{"api": r.api.text, "replacement": r.replacement} for r in policy.removals],
    }


def write(policy: Policy) -> str:
    document = as_document(policy)
    return yaml.safe_dump({k: v for k, v in document.items() if v or k == "keep"}, sort_keys=False)


def _choice(options: type[E]) -> Callable[[str], E]:
    def parse(text: str) -> E:
        try:
            return options(text.lower())
        except ValueError:
            raise ValueError(f"unknown value {clip(text)!r}; {suggest(text, options)}") from None

    return parse


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _rules(reader: Reader, node: Node | None) -> Iterator[Rule]:
    if isinstance(node, ScalarNode) and _LOOKS_LIKE_YAML.search(node.value):
        # argocd-cm holds `resource.exclusions` as YAML inside a string. The padding makes the
        # places of mistakes those of the file.
        padded = "\n" * (node.start_mark.line + 1) + node.value
        node = yamlfile.load(padded.encode(), node.start_mark.name)
    for item in reader.items(node):
        try:
            if not isinstance(item, MappingNode):
                yield from [Rule.parse(word) for word in _words(reader.text(item))]
            elif (fields := reader.fields(item, _ENTRY_KEYS)) or not reader.bad_keys:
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
