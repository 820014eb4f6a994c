"""What a proxy remembers over a restart."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager

import pytest

from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.serve.cluster import record, saved_counts
from kube_discovery_proxy.system import files
from kube_discovery_proxy.traffic import flagging
from kube_discovery_proxy.traffic.ledger import Caller
from kube_discovery_proxy.traffic.request import classify
from tests.support.served import view
from tests.support.wire import until

INGRESSES = "/apis/extensions/v1beta1/ingresses"


@asynccontextmanager
async def proxy(folder, name):
    async with saved_counts.opened(folder, "https://cluster.example", name) as counts:
        yield counts.record("")


def call(saved):
    info = classify("GET", INGRESSES)
    saved.ledger.record(info.api, info, flagging.flag(view(), info.api), Caller("me", "curl"), 1)


def blocks(saved):
    return bool(saved.ledger.report(Release(1, 21), Release(1, 22), 2).blockers)


@pytest.mark.parametrize(("other", "a_blocks"), [("b", False), ("a", True)])
async def test_of_two_proxies_with_one_folder_neither_loses_a_call(tmp_path, other, a_blocks):
    """If nothing tells them apart, both get the calls of both."""
    async with proxy(tmp_path, "a"), proxy(tmp_path, other) as b:
        call(b)
    async with proxy(tmp_path, other) as b, proxy(tmp_path, "a") as a:
        assert (blocks(a), blocks(b)) == (a_blocks, True)


async def test_a_proxy_that_moves_to_another_port_keeps_its_calls(tmp_path):
    async with proxy(tmp_path, "a") as before:
        call(before)
    async with proxy(tmp_path, "b") as after:
        assert blocks(after)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace("{", '{"deep":' + "[" * 100_000 + "]" * 100_000 + ",", 1),
        lambda text: text.replace('"first_seen":1', '"first_seen":1e300'),
        lambda text: text.replace('"since":', '"since":-'),
        lambda text: text.replace('01Z"', '01"'),
        lambda text: text.replace("curl", "\udcff"),
    ],
    ids=["deep", "far", "negative", "no zone", "not UTF-8"],
)
async def test_a_damaged_file_is_set_aside(tmp_path, logged, damage):
    async with proxy(tmp_path, "a") as before:
        call(before)
    before.path.write_text(damage(before.path.read_text()), errors="surrogateescape")
    async with proxy(tmp_path, "a") as after:
        assert not blocks(after)
    assert [event["event"] for event in logged] == ["state_replaced"]
    assert len(list(tmp_path.glob("*.old"))) == 1


async def test_the_draft_of_a_killed_proxy_is_removed(tmp_path):
    async with proxy(tmp_path, "a") as before:
        draft = tmp_path / f".{before.path.name}.x1y2"
        draft.touch()
    async with proxy(tmp_path, "a"):
        assert not draft.exists()


async def test_a_new_api_saves_its_own_cluster_alone_and_off_the_loop(rig, monkeypatch):
    written = []

    def write(path, content):
        written.append((json.loads(content)["ledgers"], threading.current_thread()))

    monkeypatch.setattr(saved_counts, "FLAGGED_SECONDS", 60)
    monkeypatch.setattr(record, "PATIENCE_SECONDS", 60)
    await rig.start()
    rig.proxy.counts.record("remote")
    monkeypatch.setattr(record, "write_atomically", write)
    for _ in range(3):
        await rig.get(INGRESSES)
    ((ledgers, thread),) = written
    assert list(ledgers) == [""]
    assert thread is not threading.current_thread()


async def test_a_stalled_disk_delays_only_a_first_call_and_only_briefly(rig, monkeypatch):
    freed = threading.Event()
    monkeypatch.setattr(record, "PATIENCE_SECONDS", 0.01)
    await rig.start()
    monkeypatch.setattr(record, "write_atomically", lambda *_: freed.wait(60))
    assert (await asyncio.wait_for(rig.get(INGRESSES), 30)).status == 200
    freed.set()


async def test_a_save_that_fails_is_tried_again(rig, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(saved_counts, "FLAGGED_SECONDS", 0.01)
    monkeypatch.setattr(record, "write_atomically", full)
    await rig.start()
    await rig.get(INGRESSES)
    await until(lambda: rig.events("counts_not_saved"))
    monkeypatch.setattr(record, "write_atomically", files.write_atomically)
    path = rig.proxy.cluster.record.path
    await until(lambda: path.exists() and "ingresses" in path.read_text())


async def test_the_target_of_deny_does_not_move_at_the_restart_after_an_upgrade(rig):
    targets = []
    for minor, policy in (("21", "deny: removed"), ("22", "deny: removed"), ("22", "")):
        rig.upstream.minor = minor
        await rig.start(policy)
        targets.append(rig.proxy.cluster.report().target)
        await rig.stop()
    await rig.start("deny: removed")
    assert [*targets, rig.proxy.cluster.report().target] == ["1.22", "1.22", "1.23", "1.23"]
