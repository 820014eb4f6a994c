"""Every keyword of a CRD, sorted into those that are judged and those that cannot harm an object.

A keyword that is in neither is not understood, and so is a gap once an object reaches it.
"""

from collections.abc import Mapping
from typing import Any

from kube_discovery_proxy.text import clip

SchemaNode = dict[str, Any]

PRESERVE = "x-kubernetes-preserve-unknown-fields"
EMBEDDED = "x-kubernetes-embedded-resource"
INT_OR_STRING = "x-kubernetes-int-or-string"
LIST_TYPE = "x-kubernetes-list-type"
LIST_KEYS = "x-kubernetes-list-map-keys"
MAP_TYPE = "x-kubernetes-map-type"
RULES = "x-kubernetes-validations"
JUNCTORS = ("allOf", "anyOf", "oneOf")

_Types = tuple[type, ...]
_TEXT = (str,)
_FLAG = (bool,)
_COUNT = (int,)
_NUMBER = (int, float)
_LIST = (list,)
_MAPPING = (dict,)
_ANY = ()
_NAMES: Mapping[type, str] = {
    str: "a string",
    bool: "true or false",
    int: "a whole number",
    float: "a fraction",
    list: "a list",
    dict: "a mapping",
}


class MalformedError(Exception):
    """A CRD has the wrong type of value somewhere. The text names the place."""


class Keywords:
    """The keywords of one part of a CRD. Each that is judged comes with the types of its value."""

    def __init__(self, judged: Mapping[str, _Types], harmless: tuple[str, ...] = ()) -> None:
        self.judged = judged
        self.harmless = harmless

    def read(self, part: Any, place: str) -> dict[str, Any]:
        """Check the types in a part, and leave out what is null or cannot harm."""
        _expect(part, _MAPPING, place)
        kept = {k: v for k, v in part.items() if k not in self.harmless and v is not None}
        for keyword, value in kept.items():
            _expect(value, self.judged.get(keyword, _ANY), f"{place}.{keyword}")
        return kept

    def unknown(self, part: Mapping[str, Any]) -> dict[str, Any]:
        """Pick what is not understood from a part that was read."""
        return {keyword: value for keyword, value in part.items() if keyword not in self.judged}


METADATA = Keywords({"name": _TEXT, "labels": _MAPPING, "annotations": _MAPPING})
SPEC = Keywords(
    {
        "group": _TEXT,
        "names": _MAPPING,
        "scope": _TEXT,
        "versions": _LIST,
        "conversion": _MAPPING,
        "preserveUnknownFields": _FLAG,
    }
)
NAMES = Keywords(
    {"kind": _TEXT, "plural": _TEXT}, ("singular", "listKind", "shortNames", "categories")
)
CONVERSION = Keywords({"strategy": _TEXT, "webhook": _MAPPING})
WEBHOOK = Keywords({"clientConfig": _MAPPING}, ("conversionReviewVersions",))
# The installer or an injector fills in the certificate.
CLIENT = Keywords({"url": _TEXT, "service": _MAPPING}, ("caBundle",))
VERSION = Keywords(
    {
        "name": _TEXT,
        "served": _FLAG,
        "storage": _FLAG,
        "schema": _MAPPING,
        "subresources": _MAPPING,
    },
    ("deprecated", "deprecationWarning", "additionalPrinterColumns", "selectableFields"),
)
HOLDER = Keywords({"openAPIV3Schema": _MAPPING})
SUBRESOURCES = Keywords({"status": _MAPPING, "scale": _MAPPING})
SCALE = Keywords(
    {"specReplicasPath": _TEXT, "statusReplicasPath": _TEXT, "labelSelectorPath": _TEXT}
)
SCHEMA = Keywords(
    {
        "type": _TEXT,
        "format": _TEXT,
        "nullable": _FLAG,
        "default": _ANY,
        "enum": _LIST,
        "pattern": _TEXT,
        "minLength": _COUNT,
        "maxLength": _COUNT,
        "minimum": _NUMBER,
        "maximum": _NUMBER,
        "exclusiveMinimum": _FLAG,
        "exclusiveMaximum": _FLAG,
        "multipleOf": _NUMBER,
        "items": _MAPPING,
        "minItems": _COUNT,
        "maxItems": _COUNT,
        "properties": _MAPPING,
        "additionalProperties": (dict, bool),
        "required": _LIST,
        "minProperties": _COUNT,
        "maxProperties": _COUNT,
        **dict.fromkeys(JUNCTORS, _LIST),
        "not": _MAPPING,
        PRESERVE: _FLAG,
        EMBEDDED: _FLAG,
        INT_OR_STRING: _FLAG,
        LIST_TYPE: _TEXT,
        LIST_KEYS: _LIST,
        MAP_TYPE: _TEXT,
        RULES: _LIST,
    },
    ("description", "title", "example", "externalDocs"),
)
RULE = Keywords(
    {"rule": _TEXT, "message": _TEXT, "optionalOldSelf": _FLAG},
    ("messageExpression", "reason", "fieldPath"),
)
# The apiserver knows these keywords of a schema, and refuses any CRD that has one.
REFUSED = (
    "id",
    "$schema",
    "$ref",
    "definitions",
    "dependencies",
    "patternProperties",
    "additionalItems",
    "uniqueItems",
)
# False or empty, any other keyword says nothing, and the apiserver does not store it.
_SAY_SOMETHING_WHEN_EMPTY = ("default", "additionalProperties")


def read_schema(schema: Any, place: str) -> SchemaNode:
    """Check a schema, and leave out its descriptions, which are most of its size."""
    node = {
        keyword: value
        for keyword, value in SCHEMA.read(schema, place).items()
        if keyword in _SAY_SOMETHING_WHEN_EMPTY or not (value is False or value in ([], ""))
    }
    for keyword, value in node.items():
        inner = f"{place}.{keyword}"
        if keyword == "properties":
            node[keyword] = {
                name: read_schema({} if field is None else field, f"{inner}.{name}")
                for name, field in value.items()
            }
        elif keyword in ("items", "additionalProperties", "not") and isinstance(value, dict):
            node[keyword] = read_schema(value, inner)
        elif keyword in JUNCTORS:
            node[keyword] = [read_schema(item, f"{inner}[{n}]") for n, item in enumerate(value)]
        elif keyword == RULES:
            node[keyword] = [RULE.read(item, f"{inner}[{n}]") for n, item in enumerate(value)]
        elif keyword in ("required", LIST_KEYS):
            for number, name in enumerate(value):
                _expect(name, _TEXT, f"{inner}[{number}]")
    return node


def _expect(value: Any, types: _Types, place: str) -> None:
    is_whole = types is _COUNT and isinstance(value, float) and value.is_integer()
    if types and type(value) not in types and not is_whole:
        wanted = " or ".join(_NAMES[name] for name in types)
        raise MalformedError(f"{clip(place, 400)} must be {wanted}")
