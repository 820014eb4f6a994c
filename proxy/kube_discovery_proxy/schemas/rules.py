"""A schema's CEL rules. One that cannot be evaluated is never taken to pass."""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

from kube_discovery_proxy.apis.keywords import RULES
from kube_discovery_proxy.manifests.edits import Path
from kube_discovery_proxy.schemas import formats
from kube_discovery_proxy.schemas.flaw import ERROR, RULE, TRANSITION, UNSURE, Flaw
from kube_discovery_proxy.schemas.node import Node, steps

_ESCAPES = {"__": "__underscores__", ".": "__dot__", "-": "__dash__", "/": "__slash__"}
_RESERVED = re.compile(
    "true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package"
    "|namespace|return|var|void|while"
)


def broken(value: Any, root: Node, wrong: Sequence[Path]) -> list[Flaw]:
    """Evaluate each rule on a value that is pruned and defaulted, but none above a `wrong` path."""
    skipped = {path[:end] for path in wrong for end in range(len(path) + 1)}
    metadata = value.get("metadata")
    names = {key: name for key, name in steps(metadata) if key in ("name", "generateName")}
    value = value | {"metadata": names}
    return list(_broken(value, root, (), skipped))


def _broken(value: Any, node: Node, path: Path, skipped: set[Path]) -> Iterator[Flaw]:
    if RULES in node.raw and value is not None and path not in skipped:
        typed = _typed(value, node)
        for rule in node.raw[RULES]:
            yield from _of_rule(rule, typed, path)
    for step, item in steps(value):
        inner = node.child(step)
        if inner and inner.has_rules:
            yield from _broken(item, inner, (*path, step), skipped)


def _of_rule(rule: dict[str, Any], typed: Any, path: Path) -> Iterator[Flaw]:
    text = rule.get("rule", "")
    said = " ".join((rule.get("message") or text).split())
    for keyword, expression in _expressions(text, is_optional=bool(rule.get("optionalOldSelf"))):
        engine = _engine()
        result = engine.evaluate(expression, typed) if engine else None
        if result is None:
            # The same rule on the same value does what it did before, whatever that is.
            digest = hashlib.sha256(repr(typed).encode(errors="replace")).hexdigest()
            lacks = "" if engine else " without cel-expr-python"
            yield Flaw(
                path, UNSURE, f"has a rule that cannot be evaluated{lacks}: {said}", text + digest
            )
        elif result is not True:
            yield Flaw(path, keyword if result is False else ERROR, f"is refused: {said}", text)


@lru_cache(maxsize=4096)
def _expressions(text: str, *, is_optional: bool) -> list[tuple[str, str]]:
    """Spell a rule as a create evaluates it, and as an update does that changes nothing."""
    code = re.sub(r"'[^'\n]*'|\"[^\"\n]*\"|//.*", "", text)
    if not re.search(r"(?<![.\w])oldSelf\b", code):
        return [(RULE, text)]
    earlier = {TRANSITION: "self"}
    if is_optional:
        earlier = {RULE: "optional.none()", TRANSITION: "optional.of(self)"}
    return [(keyword, f"cel.bind(oldSelf, {old}, {text}\n)") for keyword, old in earlier.items()]


@cache
def _engine() -> ModuleType | None:
    """Load the evaluator once a rule is reached. It has no wheel for some platforms."""
    try:
        from kube_discovery_proxy.schemas import cel
    except ImportError:
        return None
    return cel


def _typed(value: Any, node: Node | None) -> Any:
    """Give a value the types and the field names that it has in CEL."""
    if node is None or (isinstance(value, str) and "format" not in node.raw):
        return value
    if isinstance(value, list):
        return [_typed(item, node.items) for item in value]
    if isinstance(value, dict):
        return _typed_mapping(value, node)
    if type(value) in (int, float):
        kind = node.raw.get("type")
        return float(value) if kind == "number" else int(value) if kind == "integer" else value
    if isinstance(value, str):
        with suppress(ValueError, OverflowError):
            return _formatted(value, node.raw["format"])
    return value


def _typed_mapping(value: dict[str, Any], node: Node) -> dict[str, Any]:
    typed = {}
    for key, item in value.items():
        if key not in node.properties:
            typed[key] = _typed(item, node.others)
        elif item is not None:
            typed[key] = typed[_escaped(key)] = _typed(item, node.properties[key])
    return typed


@lru_cache(maxsize=4096)
def _escaped(name: str) -> str:
    if _RESERVED.fullmatch(name):
        return f"__{name}__"
    return re.sub(r"__|[-./]", lambda found: _ESCAPES[found[0]], name)


def _formatted(text: str, name: str) -> Any:
    engine = _engine()
    if name == "byte":
        return base64.urlsafe_b64decode(text)
    if engine and name == "duration" and formats.fits(name, text):
        return engine.duration(formats.seconds(text))
    if name == "date-time" and text != text.upper():
        # The format allows a small t or z, but a rule that touches it fails. No rule can be
        # evaluated on a value that has this, so each is a doubt.
        return NotImplemented
    if engine and name in ("date", "date-time"):
        time = datetime.fromisoformat(text)
        return engine.timestamp(time if time.tzinfo else time.replace(tzinfo=UTC))
    return text
