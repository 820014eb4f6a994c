"""Judging objects by a schema. tests/e2e/test_generated_upgrades.py has a real apiserver's word."""

import pytest
import yaml

from kube_discovery_proxy.schemas import differences, rules
from kube_discovery_proxy.schemas.validation import Schema

KEEPS = "x-kubernetes-preserve-unknown-fields: true"
OPEN = f"type: object, {KEEPS}"
EMBEDDED = "type: object, x-kubernetes-embedded-resource: true"
NOT_UNDERSTOOD = "a has a setting of {} that is not understood"
SET = "type: array, x-kubernetes-list-type: set"
KEYED = "type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [k]"


def root(field):
    return {"type": "object", "properties": {"a": yaml.safe_load(f"{{{field}}}")}}


@pytest.mark.parametrize(
    ("field", "value", "flaw"),
    [
        ("type: object", {"b": 1}, "a.b is not in the schema"),
        (OPEN, {"b": {"c": 1}}, ""),
        (
            f"{OPEN}, properties: {{b: {{type: object}}}}",
            {"b": {"c": 1}},
            "a.b.c is not in the schema",
        ),
        (EMBEDDED, {"apiVersion": "v1", "kind": "A", "metadata": {}}, ""),
        (EMBEDDED, {"kind": "A"}, "a.apiVersion is required"),
        ("type: object, additionalProperties: true", {"b": {"c": 1}}, "a.b.c is not in the schema"),
        (f"type: array, items: {{type: object}}, {KEEPS}", [{"b": 1}], ""),
        ("type: integer, enum: [1]", True, "a must be integer"),
        ("type: integer", 1 << 63, "a must be integer"),
        ("type: number, multipleOf: 0.1", 0.3, ""),
        ("type: number, multipleOf: 0.5", 1, "a breaks the schema's multipleOf 0.5"),
        ("type: integer, oneOf: [{minimum: 1}, {minimum: 2}]", 2, "a breaks the schema's oneOf"),
        ("type: object, additionalProperties: {type: string}", {"b": 1}, "a.b must be string"),
        ("type: string", None, ""),
        ("type: array, items: {type: string, nullable: true}", [None], ""),
        (
            "type: object, required: [b], properties: {b: {type: string}}",
            {"b": None},
            "a.b is required",
        ),
        ("type: object, required: [b], properties: {b: {type: string, default: x}}", {}, ""),
        (
            f"{KEYED}, items: {{type: object, properties: {{k: {{default: 1}}}}}}",
            [{}, {"k": 1}],
            "a has the same item twice",
        ),
        (f"{SET}, items: {{type: string}}", ["x", "y", "x"], "a has the same item twice"),
        (f"{SET}, items: {{type: string}}", ["x", "y"], ""),
        ("x-kubernetes-int-or-string: true", "10%", ""),
        ("x-kubernetes-int-or-string: true", 1.5, "a must be integer or string"),
        ("type: integer", 3.0, ""),
        ("type: integer", "${SIZE}", ""),
        (
            "type: integer, minimum: 1, exclusiveMinimum: true",
            1,
            "a breaks the schema's exclusiveMinimum 1",
        ),
        ("type: string, pattern: '^a$'", "a\n", "a breaks the schema's pattern ^a$"),
        ("type: string, pattern: '^(?i)a$'", "A", ""),
        ("type: string, pattern: '^\\d$'", "\u0663", "a breaks the schema's pattern ^\\d$"),
        ("type: string, format: date-time", "2026-01-01", "a breaks the schema's format date-time"),
        ("type: string, format: date-time", "2026-01-01T00:00:00Z", ""),
        ("type: string, format: byte", "s3cret!", "a breaks the schema's format byte"),
        ("type: string, format: duration", "1h30m", ""),
        ("type: string, format: email", "anything", "a breaks the schema's format email"),
        ("type: string, format: duration", "1h " * 10_000 + "!", ""),
        (
            "type: string, pattern: '^(a+)+$'",
            "a" * 10_000 + "!",
            "a breaks the schema's pattern ^(a+)+$",
        ),
        ("type: string, $ref: 'http://127.0.0.1:1/'", "a", NOT_UNDERSTOOD.format("$ref")),
        ("type: string, pattern: '('", "a", NOT_UNDERSTOOD.format("pattern")),
        (
            "type: object, patternProperties: {'(a+)+$': {}}",
            {},
            NOT_UNDERSTOOD.format("patternProperties"),
        ),
        ("type: string, x-kubernetes-later: true", None, ""),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_what_a_schema_says_of_a_value(field, value, flaw):
    item = {"apiVersion": "v1", "kind": "A", "metadata": {}, "status": 1, "a": value}
    judged = Schema(root(field), for_files=True).judge(item)
    assert list(map(str, judged.flaws)) == [flaw] * bool(flaw)


@pytest.mark.parametrize(
    "fields",
    [{"a": "{{ size }}"}, {"a": "${SIZE}"}, {"$patch": "merge"}, {"status": 1}, {"a": None}],
)
def test_what_a_file_may_have_a_live_object_may_not(fields):
    assert not Schema(root("type: integer"), for_files=True).judge(fields).flaws
    assert Schema(root("type: integer")).judge(fields).flaws


@pytest.mark.parametrize(
    ("field", "rule", "value", "keyword"),
    [
        ("type: integer", "self > 0", 1, None),
        ("type: integer", "self > 0", 0, "rule"),
        ("type: number", "self / 2.0 == 0.5", 1, None),
        (OPEN, "self.b == 1", {}, "error"),
        ("type: object, properties: {b-c: {}}", "self.b__dash__c == 1", {"b-c": 1}, None),
        ("type: object, properties: {b: {nullable: true}}", "!has(self.b)", {"b": None}, None),
        ("type: object, properties: {b: {default: 1}}", "self.b == 1", {}, None),
        ("type: string, format: duration", "self > duration('1h')", "2 days", None),
        ("type: string, format: date-time", "self == self", "2024-01-01t00:00:00z", "unsure"),
        ("type: string", "self == oldSelf", "a", None),
        ("type: string", "self != 'oldSelf'", "oldSelf", "rule"),
        ("type: integer", "self > oldSelf", 1, "transition"),
        ("type: integer", "self > 0", "a", "type"),
        ("type: string", "isFromALaterRelease(self)", "a", "unsure"),
        ("type: array", "self.all(x, self.all(y, x + y >= 0))", list(range(200)), "unsure"),
    ],
)
def test_what_a_rule_says_of_a_value(field, rule, value, keyword):
    schema = root(field)
    schema["properties"]["a"]["x-kubernetes-validations"] = [{"rule": rule}]
    flaws = Schema(schema).judge({"a": value}).flaws
    assert [flaw.keyword for flaw in flaws] == [keyword] * bool(keyword)


def test_with_no_evaluator_a_rule_is_never_taken_to_pass(monkeypatch):
    monkeypatch.setattr(rules, "_engine", lambda: None)
    schema = Schema(root("type: integer, x-kubernetes-validations: [{rule: 'true'}]"))
    (flaw,) = schema.judge({"a": 1}).flaws
    assert str(flaw) == "a has a rule that cannot be evaluated without cel-expr-python: true"


@pytest.mark.parametrize(
    ("old", "new", "value", "is_flawed"),
    [
        (
            "type: object, properties: {b: {}, c: {}}",
            "type: object, properties: {c: {}}",
            {"b": 1},
            True,
        ),
        (
            "type: object, properties: {b: {}, c: {}}",
            "type: object, properties: {c: {}}",
            {"c": 1},
            False,
        ),
        ("type: array, items: {enum: [a, b]}", "type: array, items: {enum: [b]}", ["a"], True),
        (
            "additionalProperties: {type: string}",
            "additionalProperties: {type: integer}",
            {"b": "x"},
            True,
        ),
        ("properties: {b: {}}", "required: [b], properties: {b: {}}", {}, True),
        ("properties: {c: {}}", "required: [b], properties: {b: {default: 1}, c: {}}", {}, False),
        (OPEN, "type: object, properties: {c: {}}", {"b": 1}, True),
    ],
)
def test_the_differences_alone_judge_as_the_whole_schemas_do(old, new, value, is_flawed):
    whole = Schema(root(old)), Schema(root(new))
    for before, after in (whole, differences.schemas(differences.between(root(old), root(new)))):
        assert bool(after.judge({"a": value}).beyond(before.judge({"a": value}))) is is_flawed
