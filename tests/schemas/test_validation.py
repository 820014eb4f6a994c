"""Judging objects by a schema. tests/e2e/test_vendor_upgrade.py has a real apiserver's word."""

import pytest
import yaml

from kube_discovery_proxy.schemas import differences
from kube_discovery_proxy.schemas.validation import Schema

OPEN = "type: object, x-kubernetes-preserve-unknown-fields: true"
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
        ("type: object, x-kubernetes-embedded-resource: true", {"kind": "A", "metadata": {}}, ""),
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
        ("type: string, format: email", "anything", ""),
        ("type: string, $ref: 'http://127.0.0.1:1/'", "a", ""),
    ],
)
def test_what_a_schema_says_of_a_value(field, value, flaw):
    item = {"apiVersion": "v1", "kind": "A", "metadata": {}, "status": 1, "a": value}
    assert list(map(str, Schema(root(field)).judge(item).flaws)) == [flaw] * bool(flaw)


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
