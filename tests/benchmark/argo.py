"""What a user feels: how long a real Argo CD takes, directly and through the proxy."""

import json
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from statistics import median

from tests.benchmark import discovery, routes, table
from tests.benchmark.routes import RELEASE
from tests.support.argo import GROUP, installed
from tests.support.clients import SHIPPED
from tests.support.manifests import CRDS, config_map, crd, create
from tests.support.webhook import Webhook, widget

ROUNDS = 5
NAMES = [f"app-{number}" for number in range(50)]
# As Argo CD's own default. The tests' ten seconds would add work of their own.
CALM = {"app-resync": 180}


def _all_synced(argo):
    items = json.loads(argo.sandbox.request("GET", f"{GROUP}/applications")[1])["items"]
    states = [item.get("status", {}).get("sync", {}) for item in items]
    return all(
        (each.get("status"), each.get("revision")) == ("Synced", argo.revision) for each in states
    )


@contextmanager
def _adding_crds(cluster):
    """Argo CD reloads OpenAPI for each. At one a second it never catches up, proxy or none."""
    stop = threading.Event()

    def add():
        for _ in range(6):
            if stop.wait(5):
                return
            create(cluster, CRDS, crd(f"late{time.time_ns()}.ex.io", "Thing", "v1", "v1beta1"))

    thread = threading.Thread(target=add)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


async def _start(what, meanwhile, rounds):
    with installed(RELEASE) as argo:
        cluster = argo.sandbox
        seconds = defaultdict(list)
        discovery.add(cluster, range(500))
        for turn in range(2 * rounds + 2):  # a first turn each, and then in both orders alike
            is_direct = turn % 4 in (0, 3)
            argo.clear()
            argo.push({f"{name}/map.json": config_map(name, str(time.time())) for name in NAMES})
            argo.add(*NAMES)
            await discovery.settle(cluster)
            with nullcontext() if is_direct else routes.proxy(cluster, SHIPPED) as ours:
                config = ours.process.kubeconfig if ours else cluster.kubeconfig("direct")
                started = time.perf_counter()
                with meanwhile(cluster), argo.controller(config, **CALM):
                    argo.until(lambda: time.sleep(0.1) or _all_synced(argo))
                    seconds[is_direct].append(time.perf_counter() - started)
    direct, proxied = (median(seconds[way][1:]) for way in (True, False))
    table.against_direct(
        f"Argo CD from its start to 50 Applications Synced, {what}, s", direct, proxied, 1.1
    )


async def argo_start():
    await _start("with 500 CRDs", nullcontext, ROUNDS)


async def argo_start_with_new_crds():
    await _start("while CRDs are added", _adding_crds, 3)


async def hanging_webhook():
    """One Application needs the webhook, and is compared again just before each sync of another."""
    with installed(RELEASE) as argo, Webhook(argo.sandbox) as webhook:
        cluster = argo.sandbox
        seconds = defaultdict(list)
        webhook.install()
        argo.push({"needy/a.json": widget("a", "v1"), "plain/map.json": config_map("a")})
        argo.add("needy", "plain")
        with routes.proxy(cluster, SHIPPED) as ours:
            for state in ("up", "hanging"):
                webhook.set(state)
                webhook.forget_caches()
                with argo.controller(ours.process.kubeconfig):
                    argo.sync("plain")
                    for _ in range(ROUNDS):
                        argo.push({"plain/map.json": config_map("a", str(time.time()))})
                        argo.refresh("needy")
                        started = time.perf_counter()
                        argo.sync("plain")
                        seconds[state].append(time.perf_counter() - started)
                    if state == "hanging":
                        webhook.set("up")
                        started = time.perf_counter()
                        argo.until(lambda: ours.process.events("list_failing_ended"))
                        recovery = time.perf_counter() - started
    added = max(seconds["hanging"]) - median(seconds["up"])
    table.limited(
        "A hanging conversion webhook: the most that another sync takes longer, s", None, added, 10
    )
    table.limited(
        "Time from the webhook's recovery until Argo CD lists the preferred version, s",
        None,
        recovery,
        15,
    )
