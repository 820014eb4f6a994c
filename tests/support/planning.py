"""Plans for a cluster that exists only as values."""

import asyncio
import json
from types import SimpleNamespace

import msgspec

from kube_discovery_proxy.apis.crds import Crd
from kube_discovery_proxy.coverage import Coverage
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.gitops.applications import Application
from kube_discovery_proxy.gitops.destination import ClusterNames
from kube_discovery_proxy.inventory.applications import Gathering
from kube_discovery_proxy.inventory.cluster import Inventory, Scope
from kube_discovery_proxy.kube.client import Answer
from kube_discovery_proxy.output import answer as answers
from kube_discovery_proxy.output import findings_table
from kube_discovery_proxy.output.remedies import Invocation
from kube_discovery_proxy.output.screen import Screen, progress
from kube_discovery_proxy.plan import planning
from kube_discovery_proxy.wire.headers import Headers

URL = "https://cluster.example"


def inventory(view, *items, crds=(), metrics="apiserver_up 1"):
    """An item is an application, or the JSON of one of Argo CD's. Every other list is empty."""

    async def get(path, *_, **__):
        named = (crd for crd in crds if path.endswith(f"/{crd['metadata']['name']}"))
        body = json.dumps(next(named, {"metadata": {}, "items": []}))
        return Answer(200, Headers(), (metrics if path == "/metrics" else body).encode())

    gathering = Gathering(ClusterNames.local(URL), lambda kind: True, keeps_charted=False)
    for item in items:
        gathering.add(msgspec.convert(item, Application) if isinstance(item, dict) else item)
    applications = gathering.result(is_complete=True)
    upstream = SimpleNamespace(get=get, read=get)
    return Inventory(
        upstream=upstream,
        hub=upstream,
        scope=Scope(uses.may_be_found),
        progress=progress,
        view=view,
        crds=[msgspec.convert(crd, Crd) for crd in crds],
        applications=applications,
        releases={},
        groups=frozenset(kind.group for kind in applications.kinds),
        coverage=Coverage({"applications": applications.read}),
    )


async def answer_for(read):
    read = planning.as_the_proxy_sees(read)
    return answers.Answer(await planning.make(read, planning.Asker()), read.view, Invocation(URL))


def answered(view, *items, **more):
    return asyncio.run(answer_for(inventory(view, *items, **more)))


def planned(view, *items, **more):
    return answered(view, *items, **more).result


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


def show(answer):
    findings_table.show(Screen(), answer, with_changes=True)
