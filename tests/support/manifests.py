"""Objects for a real apiserver."""

import json

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

OLD_INGRESS = """
apiVersion: extensions/v1beta1
kind: Ingress
metadata: {name: shop}
spec: {backend: {serviceName: shop, servicePort: 80}}
"""
NEW_INGRESS = """
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: shop}
spec: {defaultBackend: {service: {name: shop, port: {number: 80}}}}
"""


def config_map(name, value="1", **metadata):
    metadata = {"name": name, **metadata}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"key": value}}


def create(sandbox, path, body):
    status, answer = sandbox.request("POST", path, body)
    assert status == 201, answer
    return json.loads(answer)


def crd(group, kind, *versions, plural=""):
    """A version is a name, or a mapping with its further fields."""
    plural = plural or f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    entries = [
        {"served": True, "storage": n == 0, "schema": schema}
        | ({"name": version} if isinstance(version, str) else version)
        for n, version in enumerate(versions)
    ]
    names = {"kind": kind, "plural": plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": entries},
    }


def install(sandbox, group, kind, *versions, plural=""):
    """Create a CRD, and wait until the apiserver's own discovery lists it."""
    spec = create(sandbox, CRDS, crd(group, kind, *versions, plural=plural))["spec"]
    paths = [f"/apis/{group}/{version['name']}" for version in spec["versions"]]

    def listed():
        groups = sandbox.request("GET", "/apis")[1].decode()
        return all(
            path.removeprefix("/apis/") in groups
            and f'"{kind}"'.encode() in sandbox.request("GET", path)[1]
            for path in paths
        )

    sandbox.apiserver.wait_for(listed)


def _resources(objects, **more):
    keys = ("group", "version", "kind", "name")
    return [
        dict(zip(keys, text.split("/"), strict=True), namespace="default", **more)
        for text in objects
    ]


def application(name, *objects, source="Directory", error="", last_sync=(), destination=None):
    """An Argo CD Application with its status as 3.6 writes it. Objects are group/version/Kind/name.

    During an error the source's type is absent, and the objects are the live ones, as watched.
    """
    status = {"resources": _resources(objects), "controllerNamespace": "default"}
    if error:
        status |= {"sync": {"status": "Unknown"}, "conditions": [{"type": error, "message": "git"}]}
    else:
        status |= {"sync": {"status": "Synced"}, "sourceType": source}
    if last_sync:
        status["operationState"] = {"syncResult": {"resources": _resources(last_sync)}}
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": name},
        "spec": {"destination": destination or {"server": "https://kubernetes.default.svc"}},
        "status": status,
    }


def flux(kind, name, *entries):
    """A Kustomization or a HelmRelease. An entry is a pair of an id and a version."""
    group = "helm" if kind == "HelmRelease" else "kustomize"
    return {
        "apiVersion": f"{group}.toolkit.fluxcd.io/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": "default"},
        "status": {"inventory": {"entries": [{"id": key, "v": v} for key, v in entries]}},
    }


def apply(sandbox, manifest, *flags, **options):
    text = manifest if isinstance(manifest, str) else json.dumps(manifest)
    return sandbox.kubectl("apply", "-f", "-", *flags, stdin=text, **options)


def custom(api, name, **fields):
    """An object of a kind that is written as group/version/Kind."""
    version, _, kind = api.rpartition("/")
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


def gated(api, manifest):
    """A template that renders this only if the chart is offered the API."""
    text = manifest if isinstance(manifest, str) else json.dumps(manifest, indent=1)
    return f'{{{{ if .Capabilities.APIVersions.Has "{api}" }}}}\n{text}\n{{{{ end }}}}'


def backdate(cluster, name):
    """Make a CRD's last change look old, or `migrate crds` would wait for older writes.

    The apiserver ignores a patch that changes only these times, so one entry comes or goes too.
    """
    path = f"{CRDS}/{name}"
    entries = json.loads(cluster.request("GET", path)[1])["metadata"]["managedFields"]
    others = [entry for entry in entries if entry["manager"] != "backdating"]
    if others == entries:
        owned = {"operation": "Update", "fieldsV1": {"f:spec": {"f:group": {}}}}
        others.append(entries[0] | owned | {"manager": "backdating", "subresource": ""})
    change = {"managedFields": [entry | {"time": "2020-01-01T00:00:00Z"} for entry in others]}
    status, answer = cluster.request("PATCH", path, {"metadata": change})
    times = {entry["time"] for entry in json.loads(answer)["metadata"]["managedFields"]}
    assert (status, times) == (200, {"2020-01-01T00:00:00Z"})
