"""`serve` as a process, before a scripted upstream."""

import asyncio
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from kube_discovery_proxy.sandbox.apiserver import kubeconfig_text
from kube_discovery_proxy.sandbox.process import free_port
from kube_discovery_proxy.system.logs import MAX_QUEUED_LINES
from tests.support import clients
from tests.support.rig import UPSTREAM_TOKEN

INGRESSES = "/apis/extensions/v1beta1/ingresses"
EVIL = 'a\x1b[31m"\n[bold]\x9b\u202e'
EVIL_PATH = f"{INGRESSES}/a%1b[31m%22%0a[bold]%c2%9b%e2%80%ae"


@contextmanager
def serving(rig, *flags, env=None, prefix=()):
    cluster = {"server": rig.upstream.url, "certificate-authority": "ca.crt"}
    (rig.directory / "up").write_text(kubeconfig_text(cluster, {"token": UPSTREAM_TOKEN}))
    port = free_port()
    command = [*prefix, clients.PROXY, "serve", "--kubeconfig=up", "--port=0", "--state-dir=state"]
    command += [f"--metrics-port={port}", "--write-kubeconfig=down", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=rig.directory, env=os.environ | (env or {}), **pipes) as p:
        try:
            greeting = "".join(p.stdout.readline() for _ in range(3))
            assert f"export KUBECONFIG={rig.directory / 'down'}" in greeting
            yield SimpleNamespace(
                process=p, config=rig.directory / "down", metrics_url=f"http://127.0.0.1:{port}"
            )
        finally:
            p.kill()


def stopped(proxy):
    proxy.process.terminate()
    _, log = proxy.process.communicate(timeout=60)
    assert proxy.process.returncode == 0
    return log


async def test_a_flag_beats_a_variable_which_beats_the_file(rig):
    (rig.directory / "policy").write_text("{mode: strict, targetVersion: 1.23, exclude: [a.io]}")
    settings = {"MODE": "observe", "TARGET_VERSION": "1.24", "CONFIG": "policy", "EXCLUDE": "b.io"}
    env = {f"KUBE_DISCOVERY_PROXY_{name}": value for name, value in settings.items()}

    def scenario():
        with serving(rig, "-t", "1.25", "--no-keep-in-use", env=env) as proxy:
            clients.call(proxy.config, "GET", "/version")
            return list(map(json.loads, stopped(proxy).splitlines()))

    events = await asyncio.to_thread(scenario)
    values = [e.get("mode") or e.get("target") or e.get("rule") or e["event"] for e in events]
    assert values == ["observe", "1.25", "a.io", "b.io", "stopping"]


@pytest.mark.parametrize("log_format", ["json", "console"])
async def test_a_callers_text_stays_text_in_logs_and_tables(rig, log_format):
    def scenario():
        with serving(rig, f"--log-format={log_format}", "--no-keep-in-use") as proxy:
            clients.call(proxy.config, "GET", EVIL_PATH, {"User-Agent": "[red]x[/]\xc2\x9b"})
            report = ("report", "--url", proxy.metrics_url, "-o")
            forms = [
                clients.cli(*report, form, code=3).stdout for form in ("table", "json", "yaml")
            ]
            return stopped(proxy), *forms

    log, table, as_json, as_yaml = await asyncio.to_thread(scenario)
    assert (log + table + as_json + as_yaml).replace("\n", "").isprintable()
    assert len(log.splitlines()) == 4
    assert "[red]x[/]" in table
    assert json.loads(as_json)["apis"][0]["objects"][0]["name"] == EVIL
    assert UPSTREAM_TOKEN not in log


@pytest.mark.extended
async def test_traffic_goes_on_when_nobody_reads_stderr(rig):
    def scenario():
        with serving(rig) as proxy, clients.connection(proxy.config) as (link, headers):
            for _ in range(MAX_QUEUED_LINES + 500):
                link.request("GET", INGRESSES, headers=headers)
                assert link.getresponse().read() == b"{}"
            assert clients.metric(proxy, "dropped_log_lines_total") > 0
            proxy.process.terminate()
            assert proxy.process.wait(60) == 0

    await asyncio.to_thread(scenario)


async def test_the_limit_on_open_files_is_raised(rig):
    with serving(rig, prefix=("sh", "-c", 'ulimit -Sn 256; exec "$@"', "sh")) as proxy:
        soft, hard = resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)
    assert soft == hard > 256


async def test_at_the_limit_on_open_files_it_stays_quiet_and_recovers(rig):
    def scenario():
        with serving(rig, prefix=("sh", "-c", 'ulimit -n 64; exec "$@"', "sh")) as proxy:
            address = "127.0.0.1", int(proxy.metrics_url.rpartition(":")[2])
            with ExitStack() as stack:
                for _ in range(100):
                    stack.enter_context(socket.create_connection(address))
                time.sleep(2)
            assert clients.answers(f"{proxy.metrics_url}/livez")
            return stopped(proxy)

    log = await asyncio.to_thread(scenario)
    assert 1 <= log.count("out of open files") <= 10
    assert "AttributeError" not in log


async def test_a_variable_is_not_split_before_the_policy_reads_it(rig):
    def scenario():
        env = {"KUBE_DISCOVERY_PROXY_EXCLUDE": "v1 Endpoints"}
        with serving(
            rig, env=env | {"KUBE_DISCOVERY_PROXY_ADDRESS": "tcp://10.0.0.1:7080"}
        ) as proxy:
            return clients.call(proxy.config, "GET", "/api/v1").json()["resources"]

    assert [entry["name"] for entry in await asyncio.to_thread(scenario)] == ["pods", "pods/status"]


async def test_it_keeps_serving_through_the_shutdown_delay_until_a_second_signal(rig):
    def scenario():
        with serving(rig, "--shutdown-delay=600") as proxy:
            proxy.process.terminate()
            while "stopping" not in proxy.process.stderr.readline():
                assert proxy.process.poll() is None
            assert clients.call(proxy.config, "GET", "/version").status == 200
            proxy.process.send_signal(signal.SIGINT)
            assert proxy.process.wait(60) == 130

    await asyncio.to_thread(scenario)


def python_with(statement):
    """A prefix that runs the program in a Python that this statement has changed."""
    script = f"import runpy, sys; {statement}; runpy.run_path(sys.argv.pop(1), None, '__main__')"
    return sys.executable, "-c", script


@pytest.mark.parametrize(
    "statement",
    [
        pytest.param("import tempfile; tempfile.tempdir = '/nonexistent'", id="read-only root"),
        pytest.param("import _ssl; vars(_ssl).pop('__file__', 0)", id="OpenSSL linked in"),
    ],
)
async def test_it_relays_in_any_python_and_with_no_temporary_folder(rig, statement):
    content = os.urandom(32 << 20)  # enough that reading from upstream has to pause

    async def listing(exchange):
        exchange.answer(200, content)

    def scenario():
        with serving(rig, "--log-level=warning", prefix=python_with(statement)) as proxy:
            assert clients.call(proxy.config, "GET", "/api/v1/pods").body == content
            assert stopped(proxy) == ""

    rig.upstream.routes["/api/v1/pods"] = listing
    await asyncio.to_thread(scenario)


async def test_it_issues_its_certificate_with_no_library_left_in_its_memory(rig):
    (rig.directory / "state").mkdir()
    (rig.directory / "state/ca.crt").write_text("damaged")

    def scenario():
        with serving(rig) as proxy:
            assert clients.call(proxy.config, "GET", "/version").status == 200
            return Path(f"/proc/{proxy.process.pid}/maps").read_text(), stopped(proxy)

    libraries, log = await asyncio.to_thread(scenario)
    assert "uvloop" in libraries
    assert "cryptography" not in libraries
    assert "state_replaced" in log
