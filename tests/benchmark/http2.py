"""Small requests, a large list, and many watches, with a client that connects as client-go does."""

import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.benchmark import goclient, routes, table
from tests.benchmark.http1 import CONFIG_MAPS, EVENTS, ROUNDS, SMALL, fill
from tests.benchmark.routes import MIB, RELEASE
from tests.support.manifests import config_map, create

DEFAULT = CONFIG_MAPS.format("default")


async def small_requests():
    with (
        Sandbox(RELEASE, audit=False) as cluster,
        routes.kubectl(cluster) as theirs,
        routes.proxy(cluster) as ours,
        goclient.started() as order,
    ):
        create(cluster, DEFAULT, config_map("small"))
        for width, rounds, requests, target in ((1, 50, 200, 0.9), (32, 11, 1600, 0.5)):
            cpu = defaultdict(list)
            p50 = defaultdict(list)
            for _ in range(1 + rounds):  # short turns, so that drift treats all ways alike
                for way in (routes.direct(cluster), theirs, ours):
                    before = way.process and way.cpu()
                    p50[way.url].append(
                        order("get", way, target=SMALL, count=requests, width=width)
                    )
                    if way.process:
                        cpu[way.url].append((way.cpu() - before) / requests)
            cpu, p50 = (
                [median(values[1:]) * 1e6 for values in each.values()] for each in (cpu, p50)
            )
            table.beside(f"CPU per small GET, {width} in flight, µs", *cpu, target)
            if width == 1:
                table.beside(
                    f"p50 added to {p50[0]:.0f} µs direct, µs", *(p - p50[0] for p in p50[1:]), 1.2
                )


async def large_list():
    with (
        Sandbox(RELEASE, audit=False) as cluster,
        routes.kubectl(cluster) as theirs,
        routes.go_proxy(cluster) as go,
        routes.proxy(cluster) as ours,
        goclient.started() as order,
    ):
        target = fill(cluster, "large", 100)
        ways = (theirs, ours)
        cpu = defaultdict(list)
        idle = [way.rss() for way in ways]
        for way in ways:
            Path(f"/proc/{way.process.popen.pid}/clear_refs").write_text("5")  # resets the peak
        for pace in [0] * ROUNDS + [5 * MIB] * 3:
            for way in (go, ours) if pace else ways:
                before = way.cpu()
                size = order("list", way, target=target, bytesPerSecond=pace)
                assert size > 50e6
                cpu[pace, way.url].append((way.cpu() - before) / size * 1e9)
        table.beside("CPU per MB of a 50 MB list, ms", *(median(cpu[0, w.url]) for w in ways), 1.3)
        slow = (median(cpu[5 * MIB, way.url]) for way in (go, ours))
        table.beside("The same, read at 5 MiB/s, ms", *slow, 0.8, "Go proxy")
        grown = (
            (routes.peak_rss(w.process.popen.pid) - rss) / MIB
            for w, rss in zip(ways, idle, strict=True)
        )
        table.limited("Peak RSS growth over those lists, MiB", *grown, 10)


async def watches():
    with Sandbox(RELEASE, audit=False) as cluster, goclient.started() as order:
        listed = fill(cluster, "listed", 1)
        for number in (200, 2000):
            results = []
            for start in (routes.kubectl, routes.proxy):
                with start(cluster) as way:
                    results.append(hold(cluster, order, way, number, listed))
            total, memory, opening, event, lost, _ = zip(*results, strict=True)
            what = f"{number:,} watches"
            table.beside(f"{what}: total RSS, MiB", *total, 1)
            if number == 2000:
                table.limited(f"{what}: RSS for each, KiB", *memory, 16)
                table.beside(f"{what}: CPU for each, with its list, ms", *opening, 1.5)
                table.beside(f"{what}: CPU per event, µs", *event, 1)
                table.limited(f"{what}: events lost of {number * EVENTS:,}", *lost, 0)
        with routes.proxy(cluster) as ours:
            total, _, _, _, lost, connections = hold(cluster, order, ours, 20_000)
        table.limited("20,000 watches: total RSS, MiB", None, total, 200)
        table.limited(f"20,000 watches: events lost of {20_000 * EVENTS:,}", None, lost, 0)
        table.limited("20,000 watches: connections upstream", None, connections, 202)


async def churn():
    """Argo CD ends each of its watches after ten minutes, and opens it again."""
    with (
        Sandbox(RELEASE, audit=False) as cluster,
        routes.proxy(cluster) as ours,
        goclient.started() as order,
    ):
        listed = fill(cluster, "listed", 1)
        levels = [hold(cluster, order, ours, 500, listed)[0] for _ in range(12)]
    what = "500 watches, reopened 11 times: RSS, MiB (target: as after one, +25%)"
    table.limited(what, None, levels[-1], levels[1] * 1.25)


def hold(cluster, order, way, number, listed="", through=()):
    """Watches on `way`, or on each of `through`, which all pass its process."""
    version = create(cluster, DEFAULT, config_map(name := f"w{time.time_ns()}"))["metadata"][
        "resourceVersion"
    ]
    rss = way.rss()
    cpu = way.cpu()
    ways = through or [way]
    target = f"{DEFAULT}?watch=1&resourceVersion={version}"
    order("watch", *ways, target=target, listed=listed, count=number)
    opening = way.cpu() - cpu
    cpu = way.cpu()
    number = number * len(ways)
    for value in range(1, EVENTS + 1):
        cluster.request("PUT", f"{DEFAULT}/{name}", config_map(name, f"v{value}"))
        lost = order("events", count=number * value)
    event = (way.cpu() - cpu) / number / EVENTS
    total = way.rss()
    connections = way.connections_to(cluster.port)
    order("close")
    return (
        total / MIB,
        (total - rss) / number / 1024,
        opening / number * 1e3,
        event * 1e6,
        lost,
        connections,
    )
