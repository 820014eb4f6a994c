"""One generated upgrade: a CRD, the writers of one object, and the next CRD."""

from copy import deepcopy
from dataclasses import dataclass
from random import Random

from tests.support.manifests import crd
from tests.upgrades import changes, schemas

# The webhook gives one field another name in v1.
RENAMED = {"v1": "after"}


@dataclass
class Writer:
    name: str
    # "server" or "client" for the two kinds of apply, and "plain" for a create or a patch.
    way: str
    version: str
    fields: dict
    subresource: str = ""


@dataclass
class Case:
    seed: int
    now: dict
    coming: dict
    writers: list
    changes: list
    # Whether the storage version has moved since the object was made.
    first: dict

    @property
    def group(self):
        return self.now["spec"]["group"]


def generate(seed, conversion):
    rng = Random(seed)
    names = rng.sample(["v1", "v1beta1", "v1alpha1"], rng.choice([1, 1, 2, 2, 3]))
    has_webhook = len(names) > 1 and rng.random() < 0.3
    parts = {"spec": schemas.mapping(rng, 3, most=5), "status": schemas.mapping(rng, 1)}
    parts["spec"]["properties"]["note"] = {"type": "integer"}
    subresources = {"status": {}} if rng.random() < 0.8 else {}
    versions = [_version(rng, name, deepcopy(parts), has_webhook) for name in names]
    now = crd(f"g{seed}.test", "Thing", *(v | {"subresources": subresources} for v in versions))
    if has_webhook:
        now["spec"]["conversion"] = conversion
    first = deepcopy(now)
    if rng.random() < 0.15:
        changes.move_storage(rng, first["spec"], conversion)
    coming = deepcopy(now)
    said = [
        changes.change(rng, coming["spec"], conversion) for _ in range(rng.choice([1, 1, 2, 3]))
    ]
    return Case(seed, now, coming, _writers(rng, now["spec"]["versions"]), said, first)


def _version(rng, name, parts, has_webhook):
    fields = parts["spec"]["properties"]
    if has_webhook:
        fields[RENAMED.get(name, "before")] = {"type": "integer"}
    if rng.random() < 0.15:
        fields[f"only-{name}"] = schemas.field(rng, 0)
    return {"name": name, "schema": {"openAPIV3Schema": {"type": "object", "properties": parts}}}


def _spec_of(version):
    return version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]


def _writers(rng, versions):
    def part(version, name):
        return schemas.value(rng, version["schema"]["openAPIV3Schema"]["properties"][name])

    own = rng.choice(versions)
    spec = part(own, "spec") | {"note": 0}
    way = rng.choice(["server"] * 5 + ["client"] * 4 + ["plain"])
    writers = [Writer("gitops", way, own["name"], {"spec": spec})]
    other = rng.choice(versions)
    taken = {*spec, "before", "after"}
    more = [(key, item) for key, item in part(other, "spec").items() if key not in taken]
    if more and rng.random() < 0.5:
        # A patch that only repeats a default leaves no trace, so nothing could tell of it.
        has_default = any("'default'" in str(_spec_of(v).get(more[0][0])) for v in versions)
        way = "server" if has_default else rng.choice(["server", "plain"])
        writers.append(Writer("tuner", way, other["name"], {"spec": dict(more[:1])}))
    if rng.random() < 0.5:
        other = rng.choice(versions)
        subresource = "status" if other["subresources"] else ""
        status = {"status": part(other, "status")}
        way = rng.choice(["server", "plain"])
        writers.append(Writer("controller", way, other["name"], status, subresource))
    return writers
