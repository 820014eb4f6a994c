"""The prune guard under a real Argo CD that is a service account, among 3,000 Applications."""

import asyncio
import tempfile
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from statistics import median

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.gitops.applications import SKIP_RECONCILE
from kube_discovery_proxy.serve.cluster import saved_counts
from kube_discovery_proxy.traffic.flagging import Flag, Status
from kube_discovery_proxy.traffic.ledger import Caller
from kube_discovery_proxy.traffic.request import RequestInfo
from tests.benchmark import routes, table
from tests.benchmark.argo import CALM
from tests.support.argo import CONTROLLER, GROUP, Calls, installed, service_account
from tests.support.clients import SHIPPED, metric
from tests.support.gated import App
from tests.support.guarded import TRACKING
from tests.support.manifests import application, create, custom

OBJECTS = 1000
BYSTANDERS = 3000
ROUNDS = 5


def _application_with_objects_to_prune(argo, name, version):
    app = App(argo, name).add(template="# nothing")
    argo.change(name, {"spec": {"syncPolicy": {"retry": {"limit": 0}, "automated": None}}})
    path = f"/apis/{app.group}/{version}/namespaces/default/things?fieldManager=argocd-controller"
    for number in range(OBJECTS):
        thing = custom(f"{app.group}/{version}/Thing", f"t{number}")
        thing["metadata"]["annotations"] = {TRACKING: f"{name}:{app.group}/Thing:default/t{number}"}
        create(argo.sandbox, path, thing)
    return app


def _prune(argo, app, flag):
    """Sync, and give the seconds from the first request for an object to the last answer."""
    cluster = argo.sandbox
    flags = SHIPPED, flag, f"--kubeconfig={service_account(cluster)}"
    with routes.proxy(cluster, *flags) as ours, argo.controller(ours.process.kubeconfig, **CALM):
        argo.compare(app.name)
        calls = Calls(cluster, CONTROLLER)
        argo.sync_by_hand(app.name)
        refused = metric(ours.process, "refused_deletes_total", rule="prune")
        finished = datetime.fromisoformat(app.status()["operationState"]["finishedAt"])
    events = [
        event
        for event in calls.events()
        if event.get("objectRef", {}).get("apiGroup") == app.group
        and event["verb"] in ("get", "delete")
    ]
    began = min(datetime.fromisoformat(event["requestReceivedTimestamp"]) for event in events)
    ended = max(datetime.fromisoformat(event["stageTimestamp"]) for event in events)
    deleted = sum(name.startswith("things/") for name in calls.deleted())
    argo.change(app.name, {"metadata": {"finalizers": None}})
    argo.forget(app.name)
    return ((finished if refused else ended) - began).total_seconds(), deleted, refused


async def pruning():
    with installed(routes.RELEASE) as argo:
        objects = [f"apps/v1/Deployment/d{number}" for number in range(20)]
        for number in range(BYSTANDERS):
            item = application(f"bystander-{number}", *objects)
            item["metadata"]["annotations"] = {SKIP_RECONCILE: "true"}
            create(argo.sandbox, f"{GROUP}/applications", item)

        seconds = defaultdict(list)
        for turn, flag in enumerate(["--no-prune-guard", "--prune-guard"] * ROUNDS):
            app = _application_with_objects_to_prune(argo, f"wanted-{turn}", "v1")
            taken, deleted, _ = _prune(argo, app, flag)
            assert deleted == OBJECTS
            seconds[flag].append(taken)
        off, on = (median(times) for times in seconds.values())
        table.beside("A wanted prune of 1,000 objects, s", off, on, 1.3, "no guard")

        app = _application_with_objects_to_prune(argo, "refused", "v1beta1")
        app.drop()
        taken, deleted, refused = _prune(argo, app, "--prune-guard")
        assert (deleted, refused) == (0, OBJECTS)
        table.limited("Refusing 1,000, until the sync has failed, s", None, taken, 30)


async def _save(clusters):
    """Flag 20 APIs on each cluster. Give the seconds, and the longest hold of the event loop."""
    held = 0

    async def tick():
        nonlocal held
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.001)
            held = max(held, time.perf_counter() - before)

    ticking = asyncio.create_task(tick())
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        async with saved_counts.opened(Path(folder), "https://hub.example", "a") as counts:
            for cluster in range(clusters):
                record = counts.record(str(cluster))
                for number in range(20):
                    api = Api("ex.io", "v1", f"kind{number}")
                    flag = Flag(Status.REMOVED, "")
                    record.ledger.record(api, RequestInfo("list"), flag, Caller("a", "b"), 1)
                    record.save_news()
                    await record.news_saved()
        ticking.cancel()
    return time.perf_counter() - began, held


async def saving_counts():
    few, _ = await _save(10)
    many, held = await _save(100)
    what = "Saving 20 new APIs on each of 100 clusters"
    table.limited(f"{what} in {many:.1f} s, as a multiple of 10 clusters", None, many / few, 12)
    table.limited(f"{what}: the longest hold of the event loop, ms", None, held * 1000, 20)
