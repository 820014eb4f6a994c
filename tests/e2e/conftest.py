from contextlib import ExitStack
from itertools import count

import pytest

from kube_discovery_proxy.sandbox.proxy import ProxyProcess


@pytest.fixture
def serve(tmp_path):
    """Start `serve` before a sandbox, as its user `proxied`. It must log no fault of its own."""
    numbers, started = count(), []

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
