"""Plans for a cluster that exists only as values."""

import asyncio
import json
from types import SimpleNamespace

import msgspec

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.check import plan
from kube_discovery_proxy.gitops.applications import Application
from kube_discovery_proxy.gitops.destination import ClusterNames
from kube_discovery_proxy.inventory.applications import Applications
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.kube.client import Answer
from kube_discovery_proxy.output import findings_table
from kube_discovery_proxy.output.screen import Screen
from kube_discovery_proxy.wire.headers import Headers

URL = "https://cluster.example"


def inventory(view, *items, crds=(), metrics="apiserver_up 1"):
    """An item is an application, or the JSON of one of Argo CD's. Every other list is empty."""

    async def get(path, *_):
        named = (each for each in crds if path.endswith(f"/{each['metadata']['name']}"))
        body = json.dumps(next(named, {"metadata": {}, "items": []}))
        return Answer(200, Headers(), (metrics if path == "/metrics" else body).encode())

    applications = Applications(ClusterNames.local(URL), lambda kind: True)
    applications.add(msgspec.convert(i, Application) if isinstance(i, dict) else i for i in items)
    upstream = SimpleNamespace(get=get)
    made = Inventory(upstream, upstream, view, applications)
    made.crds = [msgspec.convert(each, Crd) for each in crds]
    made.coverage.count("applications", applications.read)
    return made


def planned(view, *items, **more):
    return asyncio.run(plan.make(inventory(view, *items, **more)))


def found_by(result, source):
    """The findings of one source, in a result or in its JSON."""
    if isinstance(result, dict):
        return [each for each in result["findings"] if each["source"] == source]
    return [each for each in result.findings if each.source == source]


def gaps_of(document):
    return [gap["message"] for gap in document["coverage"]["gaps"]]


def excluded_by(advice):
    """The rules that the advice on a sweep says to add."""
    return list(filter(None, advice.partition("`exclude: [")[2].partition("]`")[0].split(", ")))


def show(result):
    findings_table.show(Screen(), result, with_changes=True)
