"""A scripted upstream that stores objects, for the rules of `plan` and `migrate`.

It prunes by a CRD's schemas and checks resourceVersion, and validates nothing.
"""

import asyncio
import base64
import gzip
import json
from copy import deepcopy
from itertools import count

from yarl import URL

from kube_discovery_proxy.sandbox.apiserver import kubeconfig_text
from kube_discovery_proxy.traffic.request import classify
from tests.support.clients import cli
from tests.support.manifests import crd
from tests.support.scripted import Scripted

CRDS = ("apiextensions.k8s.io", "customresourcedefinitions")
LONG_AGO = "2020-01-01T00:00:00Z"


class Storing(Scripted):
    def __init__(self, folder, minor="34", served=None):
        super().__init__()
        self.folder = folder
        self.minor = minor
        self.served = deepcopy(served or {"": {"v1": ["configmaps"]}})
        # By group, resource, namespace and name.
        self.objects = {}
        # It is called before each write, dry runs too, and may give a status and a body instead.
        self.before_write = lambda exchange: None
        self._versions = count(1)

    async def __aenter__(self):
        await self.start()
        (self.folder / "ca.crt").write_bytes(self.authority.pem)
        cluster = {"server": self.url, "certificate-authority": "ca.crt"}
        self.kubeconfig = self.folder / "kubeconfig"
        self.kubeconfig.write_text(kubeconfig_text(cluster, {"token": "t"}, "prod"))
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def cli(self, *args, **options):
        flags = [f"--kubeconfig={self.kubeconfig}"]
        flags += [f"--state-dir={self.folder}/state"] if args[0] == "migrate" else []
        return await asyncio.to_thread(cli, *args, *flags, **options)

    async def json(self, *args, **options):
        return json.loads((await self.cli(*args, "-o", "json", **options)).stdout)

    def put(self, group, resource, item):
        metadata = item["metadata"]
        metadata["resourceVersion"] = str(next(self._versions))
        self.objects[group, resource, metadata.get("namespace", ""), metadata["name"]] = item
        return item

    def install(self, group, kind, *versions, stored=(), webhook=False):
        """Add a CRD that has been changed since it was made, though long ago."""
        document = crd(group, kind, *versions)
        spec = document["spec"]
        document["metadata"] |= {
            "uid": kind,
            "generation": 2,
            "managedFields": [{"time": LONG_AGO}],
        }
        document["status"] = {"storedVersions": [*stored, spec["versions"][0]["name"]]}
        if webhook:
            spec["conversion"] = {"strategy": "Webhook"}
        for name in sorted((v["name"] for v in spec["versions"] if v["served"]), key=len):
            self.served.setdefault(group, {}).setdefault(name, []).append(spec["names"]["plural"])
        return self.put(*CRDS, document)

    def add(self, api, name, *writers, owners=(), **fields):
        """Add an object that is stored as group/version/Kind. A writer is (manager, version)."""
        group, version, kind = api.split("/")
        entries = [
            {"manager": manager, "operation": "Apply", "apiVersion": f"{group}/{written}"}
            | {"time": LONG_AGO, "fieldsV1": {"f:spec": {}}}
            for manager, written in writers
        ]
        metadata = {"name": name, "namespace": "default", "managedFields": entries}
        metadata |= {"ownerReferences": list(owners)} if owners else {}
        item = {"apiVersion": f"{group}/{version}", "kind": kind, "metadata": metadata, **fields}
        return self.put(group, f"{kind.lower()}s", item)

    def add_application(self, item):
        group = item["apiVersion"].partition("/")
        resource = f"{item['kind'].lower()}s"
        self.served[group[0]] = {group[2]: [resource]}
        item["metadata"].setdefault("namespace", "default")
        return self.put(group[0], resource, item)

    def add_release(self, name, revision, manifest, status="deployed"):
        packed = gzip.compress(json.dumps({"manifest": manifest}).encode(), mtime=0)
        labels = {"owner": "helm", "name": name, "version": str(revision), "status": status}
        metadata = {"name": f"sh.helm.release.v1.{name}.v{revision}", "namespace": "default"}
        data = {"release": base64.b64encode(base64.b64encode(packed)).decode()}
        return self.put("", "secrets", {"metadata": metadata | {"labels": labels}, "data": data})

    def writes(self):
        """The paths of the writes that were no dry run."""
        real = (r for r in self.requests if r.method != "GET" and "dryRun" not in r.target)
        return [request.path for request in real]

    async def default(self, exchange):
        info = classify(exchange.method, exchange.target)
        if exchange.path == "/version":
            date = {"Date": "Wed, 01 Jan 2025 00:00:00 GMT"}
            return exchange.answer(200, {"major": "1", "minor": self.minor}, date)
        if not info.api:
            return await super().default(exchange)
        sent = await exchange.body()
        if info.verb == "list":
            return exchange.answer(
                200, {"metadata": {}, "items": self._list(info, exchange.target)}
            )
        exchange.sent = json.loads(sent) if sent else None
        if info.verb != "get" and (answer := self.before_write(exchange)):
            return exchange.answer(*answer)
        return exchange.answer(*self._one(info, exchange))

    def _list(self, info, target):
        selector = URL(target).query.get("labelSelector", "")
        labels = dict(part.split("=") for part in selector.split(",") if part)
        name = URL(target).query.get("fieldSelector", "").partition("=")[2]
        return [
            self._shown(info.api, item)
            for (group, resource, namespace, _), item in sorted(self.objects.items())
            if (group, resource) == (info.api.group, info.api.resource)
            and info.namespace in ("", namespace)
            and name in ("", item["metadata"]["name"])
            and labels.items() <= item["metadata"].get("labels", {}).items()
        ]

    def _one(self, info, exchange):
        api = info.api
        if info.verb == "create":
            return 201, exchange.sent
        item = self.objects.get((api.group, api.resource, info.namespace, info.name))
        if item is None:
            return 404, {"message": f'{api.resource} "{info.name}" not found'}
        if info.verb != "get":
            version = item["metadata"]["resourceVersion"]
            if exchange.sent.get("metadata", {}).get("resourceVersion", version) != version:
                return 409, {"message": "the object has been modified"}
            item = _merged(self._shown(api, item), exchange.sent)
            if definition := self._definition(api):
                (storage,) = (v for v in definition["spec"]["versions"] if v["storage"])
                item = self._shown(api._replace(version=storage["name"]), item)
            if (api.group, api.resource) == CRDS:
                (storage,) = (v["name"] for v in item["spec"]["versions"] if v["storage"])
                stored = dict.fromkeys([*item["status"]["storedVersions"], storage])
                item["status"] = item["status"] | {"storedVersions": list(stored)}
            if "dryRun" not in exchange.target:
                self.put(api.group, api.resource, item)
        return 200, self._shown(api, item)

    def _definition(self, api):
        return self.objects.get((*CRDS, "", f"{api.resource}.{api.group}"))

    def _shown(self, api, item):
        definition = self._definition(api)
        if not definition:
            return deepcopy(item)
        (version,) = (v for v in definition["spec"]["versions"] if v["name"] == api.version)
        own = {"apiVersion": f"{api.group}/{api.version}", "kind": item["kind"]}
        own["metadata"] = deepcopy(item["metadata"])
        return _pruned(item, version["schema"]["openAPIV3Schema"]) | own


def _pruned(value, schema):
    if schema.get("x-kubernetes-preserve-unknown-fields"):
        return deepcopy(value)
    if isinstance(value, list):
        return [_pruned(item, schema["items"]) for item in value]
    if not isinstance(value, dict):
        return value
    fields = schema.get("properties", {})
    defaults = {key: field["default"] for key, field in fields.items() if "default" in field}
    return defaults | {key: _pruned(value[key], fields[key]) for key in value if key in fields}


def _merged(value, patch):
    if not (isinstance(value, dict) and isinstance(patch, dict)):
        return patch
    merged = value | {key: _merged(value.get(key), patch[key]) for key in patch}
    return {key: item for key, item in merged.items() if item is not None}
