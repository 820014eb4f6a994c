"""Random schemas, and values that fit them."""

PRESERVE = "x-kubernetes-preserve-unknown-fields"
INT_OR_STRING = "x-kubernetes-int-or-string"
LIST_TYPE = "x-kubernetes-list-type"
LIST_KEYS = "x-kubernetes-list-map-keys"

# For each format, texts that fit it, and texts that nearly do.
FORMATS = {
    "bsonobjectid": ["507f1f77bcf86cd799439011", "507f1f77bcf86cd79943901"],
    "byte": ["aGk=", "aGk", "", "a-_k"],
    "cidr": ["10.0.0.0/8", "10.0.0.1/33", "010.0.0.0/08", "::1/128", "10.0.0.0"],
    "creditcard": ["4111 1111 1111 1111", "4111111111111112"],
    "date": ["2024-02-29", "2023-02-29", "20240229"],
    "date-time": ["2024-01-01T00:00:00Z", "2024-01-01t23:59:59.5+02:00", "2024-01-01T00:00:00"],
    "duration": ["1h30m", "3 days", "0", "1.5s", "7", "5 years", "x1w!"],
    "email": ["a@b", "Ann <a@b.c>", "a@", "a b@c", "a..b@c"],
    "hexcolor": ["#fff", "a0b1c2", "#ffff"],
    "hostname": ["a.example.com", "my-host", "a-b", "a.b", "a_b", "é.fr", "a.com."],
    "ipv4": ["10.0.0.1", "010.0.0.1", "10.0.0", "::ffff:1.2.3.4", "256.0.0.1"],
    "ipv6": ["::1", "fe80::1%eth0", "1:2:3", "0001::"],
    "isbn": ["0-306-40615-2", "978-0-306-40615-7", "0306406153"],
    "isbn10": ["080442957X", "0804429570"],
    "isbn13": ["9780306406157", "9780306406158"],
    "k8s-long-name": ["a.b-c", "a..b"],
    "k8s-short-name": ["a-1", "a.b", "-a"],
    "mac": ["00:1a:2b:3c:4d:5e", "001a.2b3c.4d5e", "00-1a-2b-3c-4d", "00:1a-2b:3c:4d:5e"],
    "password": ["x"],
    "rgbcolor": ["rgb(0, 128,255)", "rgb(0,0,256)"],
    "ssn": ["123-45-6789", "123456789"],
    "uri": ["https://a.b/c?d", "/a", "a/b", "mailto:a", "http://a b/", "http://a:b/", "/%zz"],
    "uuid": ["123e4567-e89b-12d3-a456-426614174000", "123e4567e89b12d3a456426614174000", "123"],
    "uuid3": ["a3bb189e-8bf9-3888-9912-ace4e6543002", "a3bb189e-8bf9-4888-9912-ace4e6543002"],
    "uuid4": ["57b73598-8764-4ad0-a76a-679bb6640eb1", "57b73598-8764-4ad0-c76a-679bb6640eb1"],
    "uuid5": ["987fbc97-4bed-5078-af07-9141ba07c9f3", "987fbc97-4bed-4078-af07-9141ba07c9f3"],
    "unheard-of": ["x"],
}
WORDS = ["a", "b", "web", "Web-1", "x/y", "{{ .name }}", "${A}", "é", "", "500Mi"]
NAMES = ["a", "b", "c", "d", "e", "my-key", "namespace", "$ref"]


def scalar(rng):
    kind = rng.choice(["string"] * 4 + ["integer"] * 3 + ["number", "boolean", "either", "timed"])
    if kind == "either":
        return {INT_OR_STRING: True}
    if kind == "timed":
        return {"type": "string", "maxLength": 64, "format": rng.choice(["duration", "date-time"])}
    if kind == "string":
        # Its title names the format that its values resemble.
        titled = {"title": rng.choice(list(FORMATS))} if rng.random() < 0.4 else {}
        return {"type": kind, "maxLength": 64, **titled}
    return {"type": kind}


def field(rng, depth):
    shape = rng.choice(["scalar"] * 5 + ["object", "object", "list", "keyed", "set", "map", "open"])
    if shape == "scalar" or not depth:
        node = scalar(rng)
    elif shape == "object":
        node = mapping(rng, depth - 1)
    elif shape == "map":
        node = {"type": "object", "maxProperties": 8, "additionalProperties": inner(rng, depth)}
    elif shape == "open":
        node = rng.choice([{}, {"type": "object"}, mapping(rng, 0)]) | {PRESERVE: True}
    else:
        node = sequence(rng, shape, depth)
    if rng.random() < 0.25:
        node["default"] = value(rng, node)
    elif rng.random() < 0.1:
        node["nullable"] = True
    return node


def inner(rng, depth):
    return mapping(rng, depth - 1) if rng.random() < 0.6 else scalar(rng)


def sequence(rng, shape, depth):
    node = {"type": "array", "maxItems": 8}
    if shape == "set":
        return node | {"items": {"type": "string", "maxLength": 64}, LIST_TYPE: "set"}
    if shape == "list":
        return node | {"items": inner(rng, depth)} | rng.choice([{}, {}, {}, {PRESERVE: True}])
    items = mapping(rng, depth - 1)
    items["properties"]["name"] = {"type": "string", "maxLength": 64}
    items["required"] = ["name"]
    return node | {"items": items, LIST_TYPE: "map", LIST_KEYS: ["name"]}


def mapping(rng, depth, most=3):
    names = rng.sample(NAMES, rng.randint(1, most))
    node = {"type": "object", "properties": {name: field(rng, depth) for name in names}}
    if rng.random() < 0.2:
        node["required"] = names[:1]
    return node


def value(rng, node):
    if "default" in node and rng.random() < 0.3:
        return node["default"]
    kind = node.get("type")
    if kind == "array":
        return _items(rng, node)
    if kind == "object" or PRESERVE in node:
        return _fields(rng, node)
    if "format" in node:
        return rng.choice(FORMATS[node["format"]][:2])
    choices = {
        "string": FORMATS.get(node.get("title"), WORDS),
        "integer": [0, 1, 2, 5, 10, -3, 1 << 33],
        "number": [0.5, 1, 2.25, 10],
        "boolean": [True, False],
        None: [3, "10%"],
    }
    return rng.choice(choices[kind])


def _items(rng, node):
    items = [value(rng, node["items"]) for _ in range(rng.randint(0, 3))]
    if node.get(LIST_TYPE) == "map":
        return [item | {"name": f"n{number}"} for number, item in enumerate(items)]
    return list(dict.fromkeys(items)) if node.get(LIST_TYPE) == "set" else items


def _fields(rng, node):
    if "additionalProperties" in node:
        keys = rng.sample(["x", "y.z", "$k"], rng.randint(0, 2))
        return {key: value(rng, node["additionalProperties"]) for key in keys}
    found = {"free": rng.choice([1, {"deep": "x"}])} if PRESERVE in node else {}
    for name, child in node.get("properties", {}).items():
        if name in node.get("required", ()) or rng.random() < 0.65:
            is_null = child.get("nullable") and rng.random() < 0.4
            found[name] = None if is_null else value(rng, child)
    return found


def nodes(node, path=()):
    """Give each node below this one, with the keys that lead to it."""
    children = {("properties", name): child for name, child in node.get("properties", {}).items()}
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            children[key,] = node[key]
    for keys, child in children.items():
        yield (*path, *keys), child
        yield from nodes(child, (*path, *keys))
