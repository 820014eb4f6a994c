"""Judging an object by a CRD's schema, as the apiserver would but for its CEL rules."""

import base64
import re
from collections.abc import Iterator
from datetime import datetime
from functools import cache, cached_property
from typing import Any, NamedTuple

from kube_discovery_proxy.apis.crds import PRESERVE, SchemaNode
from kube_discovery_proxy.manifests.edits import Cursor, Path
from kube_discovery_proxy.text import clip

# In a schema that has only what differs from another, this marks a field that it lacks.
GONE = "gone"
UNKNOWN = "unknown"
RULES = "x-kubernetes-validations"

_OWN_FIELDS = ("apiVersion", "kind", "metadata")
# What is the controller's to write, and what SOPS adds to a file.
_NOT_JUDGED = (*_OWN_FIELDS, "status", "sops")
_DURATION = re.compile(r"[-+]?0|([-+]?\s*[\d.]+\s*[a-zµμ]+\s*)+", re.IGNORECASE)


class Flaw(NamedTuple):
    """One thing that a schema refuses, or a field that it would prune. It quotes no value."""

    path: Path
    # The keyword of the schema, or `UNKNOWN`.
    keyword: str
    words: str

    @property
    def key(self) -> tuple[Path, str]:
        """What two judgements of the same flaw have in common."""
        return self.path, self.keyword

    def __str__(self) -> str:
        return clip(f"{str(Cursor(None, self.path)) or 'it'} {self.words}")


class Judged(NamedTuple):
    # The object as it would be stored.
    value: Any
    flaws: list[Flaw]
    # The defaults that it was given.
    defaults: dict[Path, Any]

    def beyond(self, *others: "Judged") -> list[Flaw]:
        """Give the flaws that not all of these other judgements have too."""
        known = [{flaw.key for flaw in other.flaws} for other in others] or [set()]
        return [flaw for flaw in self.flaws if not all(flaw.key in keys for keys in known)]


class Schema:
    """The schema of one version. If it `is_partial`, only a field that is marked is unknown."""

    def __init__(self, root: SchemaNode, *, is_partial: bool = False) -> None:
        self.root = root
        self._is_partial = is_partial

    @cached_property
    def has_rules(self) -> bool:
        """Whether it has CEL rules, which only an apiserver can judge."""
        return RULES in repr(self.root)

    def judge(self, item: dict[str, Any], *, with_status: bool = False) -> Judged:
        skipped = _OWN_FIELDS if with_status else _NOT_JUDGED
        own = {key: value for key, value in item.items() if key not in skipped}
        judged = Judged(None, [], {})
        value = self._prepared(own, self.root, (), judged, skipped)
        for error in self._validator.iter_errors(value):
            judged.flaws.extend(f for f in _flaws(error) if not (f.path and f.path[0] in skipped))
        return Judged(value, list(dict.fromkeys(judged.flaws)), judged.defaults)

    def _prepared(
        self, value: Any, node: SchemaNode, path: Path, judged: Judged, free: tuple[str, ...] = ()
    ) -> Any:
        """Prune and default a value, which the apiserver does before it validates."""
        if isinstance(value, list) and isinstance(node.get("items"), dict):
            inner = node["items"]
            items = [self._prepared(v, inner, (*path, n), judged) for n, v in enumerate(value)]
            if _has_duplicates(items, node):
                judged.flaws.append(Flaw(path, "unique", "has the same item twice"))
            return items
        if isinstance(value, dict):
            return self._prepared_mapping(value, node, path, judged, free)
        return value

    def _prepared_mapping(
        self, value: Any, node: SchemaNode, path: Path, judged: Judged, free: tuple[str, ...]
    ) -> Any:
        properties = node.get("properties", {})
        others = node.get("additionalProperties")
        free = _OWN_FIELDS if node.get("x-kubernetes-embedded-resource") else free
        keeps = self._is_partial or others is True or node.get(PRESERVE)
        result = {}
        for key, item in value.items():
            inner = properties.get(key, others if isinstance(others, dict) else None)
            if key in free or key.startswith("$") or (inner is None and keeps):
                result[key] = item
            elif inner is None or inner.get(GONE):
                if item is not None:
                    judged.flaws.append(Flaw((*path, key), UNKNOWN, "is not in the schema"))
            elif item is not None or inner.get("nullable"):
                result[key] = self._prepared(item, inner, (*path, key), judged)
        for key, inner in properties.items():
            if "default" in inner and key not in result and key not in free:
                default = self._prepared(inner["default"], inner, (), Judged(None, [], {}))
                result[key] = judged.defaults[*path, key] = default
        return result

    @cached_property
    def _validator(self) -> Any:
        validator, formats = _library()
        return validator(_draft_7(self.root), format_checker=formats)


@cache
def _library() -> tuple[Any, Any]:
    """Import the libraries only once an object is judged, since most runs judge none."""
    import jsonschema
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False

    @cache
    def compiled(pattern: str) -> Any:
        try:
            return re2.compile(pattern, options)  # Go's dialect, which Python's own is not
        except re2.error:
            return None

    def pattern(_: Any, wanted: str, value: Any, __: Any) -> Iterator[Exception]:
        rule = compiled(wanted)
        if isinstance(value, str) and rule and not rule.search(value):
            yield jsonschema.ValidationError("")

    formats = jsonschema.FormatChecker(["ipv4", "ipv6"])
    for name, check in {
        "date-time": lambda text: datetime.fromisoformat(text.upper()).tzinfo,
        "byte": lambda text: base64.b64decode(text, validate=True) is not None,
        "duration": lambda text: len(text) < 100 and _DURATION.fullmatch(text),
    }.items():
        formats.checks(name, ValueError)(lambda v, c=check: not isinstance(v, str) or bool(c(v)))
    extend: Any = jsonschema.validators.extend
    return extend(jsonschema.Draft7Validator, {"pattern": pattern}), formats


def _draft_7(node: Any) -> Any:
    """Translate what OpenAPI and Kubernetes say in their own way."""
    if isinstance(node, list):
        return list(map(_draft_7, node))
    if not isinstance(node, dict):
        return node
    new = {key: value for key, value in node.items() if not key.startswith(("x-", "$"))}
    for key in new.keys() & {"items", "additionalProperties", "anyOf", "allOf", "oneOf", "not"}:
        new[key] = _draft_7(new[key])
    new["properties"] = {key: _draft_7(field) for key, field in node.get("properties", {}).items()}
    for limit in ("Minimum", "Maximum"):
        if new.pop(f"exclusive{limit}", False) and limit.lower() in new:
            new[f"exclusive{limit}"] = new.pop(limit.lower())
    types = (
        ["integer", "string"] if node.get("x-kubernetes-int-or-string") else [new.pop("type", "")]
    )
    if all(name in ("object", "array", "string", "integer", "number", "boolean") for name in types):
        new["type"] = [*types, "null"] if node.get("nullable") else types
    return new


def _flaws(error: Any) -> Iterator[Flaw]:
    path = tuple(error.absolute_path)
    keyword = error.validator
    wanted = error.validator_value
    if keyword == "required":
        missing = (key for key in wanted if key not in error.instance)
        yield from (Flaw((*path, key), keyword, "is required") for key in missing)
    elif isinstance(error.instance, str) and re.search(r"\$\{|\{\{|^ENC\[", error.instance):
        return  # a placeholder, which another tool fills in
    elif keyword in ("enum", "type"):
        yield Flaw(path, keyword, f"must be {' or '.join(map(str, wanted))}")
    else:
        rule = "" if isinstance(wanted, list | dict) else f" {wanted}"
        yield Flaw(path, keyword, f"breaks the schema's {keyword}{rule}")


def _has_duplicates(items: list[Any], node: SchemaNode) -> bool:
    keys = node.get("x-kubernetes-list-map-keys", ())
    kind = node.get("x-kubernetes-list-type")
    if kind == "map":
        items = [[item.get(key) for key in keys] for item in items if isinstance(item, dict)]
    return kind in ("map", "set") and len(set(map(repr, items))) < len(items)
