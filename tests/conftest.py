import asyncio
import os
import signal
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import hypothesis
import pytest
import structlog

from kube_discovery_proxy.sandbox.proxy import ProxyProcess
from kube_discovery_proxy.system import loop
from tests.support.clients import with_helm
from tests.support.rig import Rig

MIXES = ("h1-h1", "h1-h2", "h2-h1", "h2-h2")

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure():
    loop.raise_open_file_limit()
    # A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    # The long files start first, so that the workers end together.
    items.sort(key=lambda item: _folder(item) not in ("argo", "deploy", "e2e", "serve"))
    for item in items:
        if (
            _folder(item) in ("argo", "commands", "deploy", "e2e")
            or item.path.stem == "test_coverage"
        ):
            item.add_marker("slow")
        elif marker := item.get_closest_marker("protocols"):
            mixes = marker.args or MIXES
            own = getattr(item, "callspec", None)
            if own and own.params.get("protocols", mixes[-1]) != mixes[-1]:
                # What is slow by itself is left to `make test-all` in all but the last mix.
                item.add_marker("extended" if item.get_closest_marker("slow") else "slow")


def _folder(item):
    return item.path.relative_to(Path(__file__).parent).parts[0]


def pytest_asyncio_loop_factories(config, item):
    return {"loop": loop.new_loop}


@pytest.fixture(autouse=True, scope="session")
def _no_real_cluster(tmp_path_factory):
    """No test can find the kubeconfig, the pod or the settings of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or f"{Path.home()}/.cache")
        patch.setenv("REAL_HOME", str(Path.home()))  # for pip's settings
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("PATH", with_helm()["PATH"])
        patch.setenv("COLUMNS", "80")
        patch.setenv("GOGC", "400")  # the Go programs live for seconds, so trade memory for CPU
        for name in list(os.environ):
            if name.startswith(("KUBE", "HELM_", "XDG_STATE", "XDG_CONFIG", "FORCE_COLOR")):
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def _log_is_left_alone():
    """A command sets the log's level for good, which would hide events from the later tests."""
    before = structlog.get_config()["wrapper_class"]
    yield
    assert structlog.get_config()["wrapper_class"] is before, "run a command through `cli`"


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("protocols")
    if (marker) and "protocols" in metafunc.fixturenames:
        metafunc.parametrize("protocols", marker.args or MIXES)


@pytest.fixture
def protocols():
    """What the rig's callers and its upstream speak."""
    return "h2-h2"


@pytest.fixture
def logged():
    with structlog.testing.capture_logs() as events:
        yield events


@pytest.fixture
async def rig(tmp_path, logged, protocols):
    """A proxy in this process, before a scripted upstream. It must leave no task or error."""
    async with Rig(tmp_path, logged, protocols) as rig:
        yield rig
    for _ in range(200):
        leaked = asyncio.all_tasks() - {asyncio.current_task()}
        if not leaked:
            break
        await asyncio.sleep(0.01)
    assert not leaked
    faults = [e for e in logged if e["event"] in ("internal_error", "event_loop_error")]
    assert not [event for event in faults if event["log_level"] == "error"]


@pytest.fixture
def serve(tmp_path):
    """Start `serve` before a sandbox, as its user `proxied`. It must log no fault of its own."""
    numbers = count()
    started = []

    def serve(sandbox, *flags, kubeconfig=None):
        upstream = f"--kubeconfig={kubeconfig or sandbox.kubeconfig('proxied')}"
        proxy = ProxyProcess(tmp_path / f"proxy-{next(numbers)}", upstream, *flags)
        started.append(stack.enter_context(proxy))
        return proxy

    with ExitStack() as stack:
        yield serve
    for proxy in started:
        for fault in ("Traceback", "internal_error", "event_loop_error", "library_warning"):
            assert fault not in proxy.output()
