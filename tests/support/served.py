"""Small clusters, written as {group: {version: [plural, ...]}}, in each form that code takes."""

import json

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Resource, Version, api_version
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.policy import file as policyfile
from kube_discovery_proxy.policy.aggregated import AggregatedDocument
from kube_discovery_proxy.policy.verdicts import PolicyView

AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
VERBS = ["create", "get", "list", "watch"]
KINDS = {api.resource: row.kind for api, row in lifecycle.TABLE.items()}

# What matters of 1.21, and a group of custom resources.
OLD = {
    "": {"v1": ["pods", "endpoints"]},
    "extensions": {"v1beta1": ["ingresses"]},
    "networking.k8s.io": {"v1": ["ingresses", "networkpolicies"], "v1beta1": ["ingresses"]},
    "policy": {
        "v1": ["poddisruptionbudgets"],
        "v1beta1": ["poddisruptionbudgets", "podsecuritypolicies"],
    },
    "ex.io": {"v1": ["widgets"], "v1beta1": ["widgets"], "v1alpha2": ["gadgets"]},
}


def kind_of(plural):
    return KINDS.get(plural) or plural.removesuffix("s").capitalize()


def policy(text=""):
    """Most tests have no applications, so keepInUse is off unless the text has it."""
    flags = {} if "keepInUse" in text else {"keepInUse": ["false"]}
    return policyfile.read(text.encode(), "policy.yaml", flags)


def view(text="", served=OLD, server="1.21", in_use=None):
    catalog = {
        group: tuple(
            Version(name, None if names is None else {n: Resource(kind_of(n), True) for n in names})
            for name, names in versions.items()
        )
        for group, versions in served.items()
    }
    settings = policy(text)
    release = Release.parse(server)
    return PolicyView(settings, catalog, release, settings.target_version or release.next(), in_use)


def aggregated(served):
    def version(name, plurals):
        if plurals is None:
            return {"version": name, "freshness": "Stale"}
        resources = [
            {
                "resource": plural,
                "responseKind": {"group": "", "version": "", "kind": kind_of(plural)},
                "verbs": VERBS,
                "subresources": [{"subresource": "status", "verbs": ["get"]}],
            }
            for plural in plurals
        ]
        return {"version": name, "resources": resources, "freshness": "Current"}

    items = [
        {
            "metadata": {"name": group} if group else {},
            "versions": [version(*entry) for entry in versions.items()],
        }
        for group, versions in served.items()
    ]
    return {"kind": "APIGroupDiscoveryList", "items": items}


def group_list(served):
    return {"kind": "APIGroupList", "groups": [group(served, name) for name in served if name]}


def group(served, name):
    versions = [{"groupVersion": f"{name}/{v}", "version": v} for v in served[name]]
    return {"name": name, "versions": versions, "preferredVersion": versions[0]}


def resource_list(served, name, version):
    resources = [
        {"name": plural + suffix, "kind": kind_of(plural), "verbs": verbs}
        for plural in served[name][version]
        for suffix, verbs in (("", VERBS), ("/status", ["get"]))
    ]
    return {"groupVersion": api_version(name, version), "resources": resources}


def offered(document):
    """{group/version/plural: whether a sweep takes it}, from an aggregated document."""
    return {
        f"{api_version(item['metadata'].get('name', ''), v['version'])}/{r['resource']}": "watch"
        in r["verbs"]
        for item in document["items"]
        for v in item["versions"]
        for r in v.get("resources", ())
    }


def encode(document):
    return json.dumps(document).encode()


def filter_aggregated(document, seen, *, charts=False):
    """Filter a document as the proxy does."""
    return json.loads(AggregatedDocument(encode(document)).filtered(seen, charts=charts))
