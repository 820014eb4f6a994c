"""Random changes to a CRD. Some make one that the apiserver refuses, which is a case too."""

from copy import deepcopy
from random import Random

from tests.upgrades import schemas
from tests.upgrades.schemas import FORMATS, INT_OR_STRING, LIST_KEYS, LIST_TYPE, PRESERVE

RULES = "x-kubernetes-validations"
LIMITS = {
    "string": [
        {"enum": ["a", "b", "web"]},
        {"pattern": "^[a-z]+$"},
        {"pattern": "(?i)^[^{]*$"},
        {"maxLength": 3},
        {"minLength": 1},
        {"not": {"enum": ["a"]}},
    ],
    "integer": [
        {"minimum": 0},
        {"minimum": 0, "exclusiveMinimum": True},
        {"maximum": 5},
        {"multipleOf": 2},
        {"enum": [0, 1, 2]},
        {"format": "int64"},
        {"anyOf": [{"maximum": 1}, {"minimum": 10}]},
    ],
    "number": [{"maximum": 2.25, "exclusiveMaximum": True}, {"multipleOf": 0.5}],
    "boolean": [{"enum": [True]}],
    "array": [{"minItems": 1}, {"maxItems": 2}, {LIST_TYPE: "set"}, {LIST_TYPE: "atomic"}],
    "object": [
        {"minProperties": 1},
        {"maxProperties": 2},
        {"x-kubernetes-map-type": "atomic"},
        {"x-kubernetes-embedded-resource": True},
    ],
    None: [{"pattern": "^[0-9]+%$"}, {"maximum": 2}],
}
CEL = {
    "string": [
        "self.size() > 1",
        "self.contains('/')",
        "self.matches('^[a-z]*$')",
        "self.lowerAscii() == self",
        "self.find('[0-9]+') == ''",
        "!isIP(self)",
        "!isURL(self) || url(self).getScheme() == 'https'",
        "!isQuantity(self) || quantity(self).isLessThan(quantity('100Mi'))",
        "self == oldSelf",
    ],
    "duration": ["self < duration('2h')"],
    "date-time": ["self > timestamp('2024-01-01T12:00:00Z')"],
    "integer": ["self >= 1", "self % 2 == 0", "10 / self > 0", "self >= oldSelf", "self > oldSelf"],
    "number": ["self < 2.0", "self * 2.0 != 2.0"],
    "boolean": ["self"],
    "array": ["self.size() > 0", "self.all(x, self.exists_one(y, x == y))", "self[0] == self[0]"],
    None: ["type(self) == int ? self < 5 : self.endsWith('%')"],
}
ESCAPED = {"my-key": "my__dash__key", "namespace": "__namespace__", "$ref": "a"}


def change(rng, spec, conversion):
    """Change a CRD's spec in place, and say how."""
    if rng.random() < 0.25:
        chosen = rng.choice(OF_THE_CRD)
        chosen(rng, spec, conversion)
        return chosen.__name__
    versions = spec["versions"] if rng.random() < 0.6 else [rng.choice(spec["versions"])]
    roots = [version["schema"]["openAPIV3Schema"] for version in versions]
    # The trial edits `note`, so no change may limit it.
    path = rng.choice([path for path, _ in schemas.nodes(roots[0]) if path[-1] != "note"])
    chosen = rng.choice(OF_A_NODE)
    seed = rng.random()
    for root in roots:
        if node := dict(schemas.nodes(root)).get(path):
            is_field = path[-2:-1] == ("properties",) and len(path) > 2
            parent = dict(schemas.nodes(root)).get(path[:-2]) if is_field else None
            chosen(Random(seed), node, parent, path[-1])
    return f"{chosen.__name__} at {'.'.join(path)} in {[v['name'] for v in versions]}"


def drop(rng, node, parent, name):
    if parent:
        del parent["properties"][name]
        parent["required"] = [other for other in parent.get("required", ()) if other != name]


def add(rng, node, parent, name):
    if "properties" in node:
        new = rng.choice(["free", "more"])
        node["properties"][new] = schemas.field(rng, 1)
        if rng.random() < 0.25:
            node["required"] = sorted({*node.get("required", ()), new})


def require(rng, node, parent, name):
    if parent:
        parent["required"] = sorted({*parent.get("required", ())} ^ {name})
        if rng.random() < 0.5:
            node.pop("default", None)


def retype(rng, node, parent, name):
    if parent:
        parent["properties"][name] = schemas.field(rng, 1)


def widen(rng, node, parent, name):
    if node.get("type") == "integer" and rng.random() < 0.5:
        node["type"] = "number"
    elif node.get("type") in ("integer", "string"):
        del node["type"]
        node[INT_OR_STRING] = True


def limit(rng, node, parent, name):
    added = rng.choice(LIMITS[node.get("type")])
    if LIST_TYPE in added:
        node.pop(LIST_KEYS, None)
    node |= added
    if rng.random() < 0.8:
        node.pop("default", None)


def give_format(rng, node, parent, name):
    if node.get("type") == "string":
        node["format"] = node.get("title") or rng.choice(list(FORMATS))
        node.pop("default", None)


def redefault(rng, node, parent, name):
    if node.pop("default", None) is None or rng.random() < 0.5:
        node["default"] = schemas.value(rng, node)


def toggle(rng, node, parent, name):
    keyword = PRESERVE if node.get("type") in ("object", "array") else "nullable"
    if not node.pop(keyword, None):
        node[keyword] = True


def loosen_map(rng, node, parent, name):
    if node.get("type") == "object" and parent:
        node.pop("properties", None)
        node["additionalProperties"] = rng.choice([True, {"type": "string"}])


def key_by(rng, node, parent, name):
    if names := list(node.get("items", {}).get("properties", ())):
        key = rng.choice(names)
        node |= {LIST_TYPE: "map", LIST_KEYS: [key]}
        node["items"]["required"] = [key]


def choose(rng, node, parent, name):
    if names := list(node.get("properties", ())):
        node[rng.choice(["oneOf", "anyOf", "allOf"])] = [{"required": [n]} for n in names[:2]]


def rule(rng, node, parent, name):
    if node.get("type") != "object":
        text = rng.choice(CEL.get(node.get("format")) or CEL[node.get("type")])
    elif names := [ESCAPED.get(key, key) for key in node.get("properties", ())]:
        one = f"self.{rng.choice(names)}"
        other = f"self.{rng.choice(names)}"
        text = rng.choice([f"has({one})", f"!has({one}) || has({other})", f"{one} == {one}"])
    else:
        text = "self.all(key, key.size() == 1)"
    node.setdefault(RULES, []).append({"rule": text})
    if text == "self == oldSelf" and rng.random() < 0.5:
        node[RULES][-1] = {"rule": "oldSelf.hasValue() || self != 'a'", "optionalOldSelf": True}


def describe(rng, node, parent, name):
    node["description"] = "Now it has words."


def move_storage(rng, spec, conversion):
    chosen = rng.choice(spec["versions"])
    for version in spec["versions"]:
        version["storage"] = version is chosen


def add_version(rng, spec, conversion):
    if all(version["name"] != "v2" for version in spec["versions"]):
        spec["versions"].append(deepcopy(spec["versions"][0]) | {"name": "v2", "storage": False})
        move_storage(rng, spec, conversion)


def end_version(rng, spec, conversion):
    version = rng.choice(spec["versions"])
    if not version["storage"] and rng.random() < 0.5:
        spec["versions"].remove(version)
    elif not version["storage"]:
        version["served"] = False


def change_conversion(rng, spec, conversion):
    if not spec.pop("conversion", None) and rng.random() < 0.2:
        spec["conversion"] = conversion


def change_subresources(rng, spec, conversion):
    scale = {"specReplicasPath": ".spec.a", "statusReplicasPath": ".status.a"}
    chosen = rng.choice([{}, {"status": {}}, {"status": {}, "scale": scale}])
    for version in spec["versions"]:
        version["subresources"] = chosen


def change_names(rng, spec, conversion):
    if rng.random() < 0.3:
        spec["scope"] = "Cluster"
        return
    name = {"type": "string", "maxLength": rng.choice([3, 30])}
    for version in spec["versions"]:
        fields = version["schema"]["openAPIV3Schema"]["properties"]
        fields["metadata"] = {"type": "object", "properties": {"name": name}}


OF_A_NODE = [
    *(drop, add, require, limit, rule, give_format) * 2,
    *(retype, widen, redefault, toggle, loosen_map, key_by, choose, describe),
]
OF_THE_CRD = [
    *(move_storage, add_version, change_conversion) * 2,
    *(end_version, change_subresources, change_names),
]
