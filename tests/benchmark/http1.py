"""With --no-http2, and a client that speaks HTTP/1.1."""

import asyncio
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.benchmark import routes, table
from tests.benchmark.routes import MIB, RELEASE
from tests.support.manifests import config_map, create

ROUNDS = 9
CONFIG_MAPS = "/api/v1/namespaces/{}/configmaps"
SMALL = CONFIG_MAPS.format("default") + "/small"
EVENTS = 5


def proxy(cluster):
    return routes.proxy(cluster, "--no-http2")


def fill(cluster, namespace, objects):
    create(cluster, "/api/v1/namespaces", {"metadata": {"name": namespace}})
    for number in range(objects):
        create(cluster, CONFIG_MAPS.format(namespace), config_map(f"c{number}", "x" * 500_000))
    return CONFIG_MAPS.format(namespace)


async def latencies(connection, target, number, headers=None):
    times = []
    for _ in range(number):
        started = time.perf_counter()
        await connection.get(target, headers)
        times.append(time.perf_counter() - started)
    return times


async def http1_requests():
    with Sandbox(RELEASE, audit=False) as cluster:
        create(cluster, CONFIG_MAPS.format("default"), config_map("small"))
        with routes.kubectl(cluster) as theirs, proxy(cluster) as ours:
            for width in (1, 32):
                cpu, p50 = await _rounds([routes.direct(cluster), theirs, ours], width)
                where = "1 connection" if width == 1 else f"{width} connections"
                table.beside(f"HTTP/1.1: CPU per small GET, {where}, µs", *cpu, 2.25)
                if width == 1:
                    added = (through - p50[0] for through in p50[1:])
                    table.beside(f"HTTP/1.1: p50 added to {p50[0]:.0f} µs direct, µs", *added, 2)


async def _rounds(ways, width):
    """Short turns, so that a machine whose speed drifts treats all ways alike."""
    rounds, requests = (50, 200) if width == 1 else (9, 1600)
    cpu = defaultdict(list)
    p50 = defaultdict(list)
    pools = [[await way.connect() for _ in range(width)] for way in ways]
    for _ in range(1 + rounds):
        for way, pool in zip(ways, pools, strict=True):
            before = way.process and way.cpu()
            runs = await asyncio.gather(*(latencies(c, SMALL, requests // width) for c in pool))
            p50[way.url].append(median(seconds for run in runs for seconds in run))
            if way.process:
                cpu[way.url].append((way.cpu() - before) / requests)
    for pool in pools:
        for connection in pool:
            connection.close()
    # The first round only warms up.
    return ([median(values[1:]) * 1e6 for values in each.values()] for each in (cpu, p50))


async def http1_list():
    with Sandbox(RELEASE, audit=False) as cluster:
        target = fill(cluster, "large", 100)
        with routes.kubectl(cluster) as theirs, proxy(cluster) as ours:
            ways = (theirs, ours)
            cpu = defaultdict(list)
            idle = [way.rss() for way in ways]
            for way in ways:
                Path(f"/proc/{way.process.popen.pid}/clear_refs").write_text("5")  # resets the peak
            for pace in [None] * ROUNDS + [5 * MIB]:
                for way in ways:
                    connection = await way.connect()
                    before = way.cpu()
                    size = await connection.get(target, bytes_per_second=pace)
                    assert size > 50e6
                    cpu[pace, way.url].append((way.cpu() - before) / size * 1e9)
                    connection.close()
            fast = (median(cpu[None, way.url]) for way in ways)
            table.beside("HTTP/1.1: CPU per MB of a 50 MB list, ms", *fast, 1.2)
            slow = (cpu[5 * MIB, way.url][0] for way in ways)
            table.beside("HTTP/1.1: the same, read at 5 MiB/s, ms", *slow, 1.2)
            peaks = (routes.peak_rss(way.process.popen.pid) for way in ways)
            grown = ((peak - rss) / MIB for peak, rss in zip(peaks, idle, strict=True))
            table.limited("HTTP/1.1: peak RSS growth over those lists, MiB", *grown, 10)


async def http1_watches():
    with Sandbox(RELEASE, audit=False) as cluster:
        listed = fill(cluster, "listed", 1)
        create(cluster, CONFIG_MAPS.format("default"), config_map("small"))
        for number in (500,):
            results = []
            for start in (routes.kubectl, proxy):
                with start(cluster) as way:
                    results.append(await _hold(cluster, way, listed, number))
            memory, opening, lost, answer = zip(*results, strict=True)
            table.limited(f"HTTP/1.1, {number:,} watches: RSS for each, KiB", *memory, 256)
            table.limited(
                f"HTTP/1.1, {number:,} watches: CPU for each, with its list, ms", *opening
            )
            table.limited(
                f"HTTP/1.1, {number:,} watches: events lost of {number * EVENTS:,}", *lost, 0
            )
            table.limited(f"HTTP/1.1, {number:,} watches: p50 of a GET meanwhile, ms", *answer)


async def _hold(cluster, way, listed, number):
    watched = CONFIG_MAPS.format("default")
    version = create(cluster, watched, config_map(name := f"w{time.time_ns()}"))["metadata"]
    at_once = asyncio.Semaphore(50)  # as many lists as Argo CD makes at a time

    async def start():
        async with at_once:
            connection = await way.connect()
            await connection.get(listed)
            await connection.open(f"{watched}?watch=1&resourceVersion={version['resourceVersion']}")
            return connection

    async def hear(connection, heard):
        while heard.count(b"\n") < EVENTS:
            heard += await connection.chunk()

    rss = way.rss()
    cpu = way.cpu()
    connections = await asyncio.gather(*(start() for _ in range(number)))
    cpu = way.cpu() - cpu
    for value in range(EVENTS):
        cluster.request("PUT", f"{watched}/{name}", config_map(name, f"v{value}"))
    heard = [bytearray() for _ in connections]
    await asyncio.wait(list(map(asyncio.create_task, map(hear, connections, heard))), timeout=120)
    lost = sum(b'"v%d"' % value not in events for events in heard for value in range(EVENTS))
    connections.append(await way.connect())
    p50 = median(await latencies(connections[-1], SMALL, 200))
    grown = way.rss() - rss
    for connection in connections:
        connection.close()
    return grown / number / 1024, cpu / number * 1e3, lost, p50 * 1e3
