"""client/main.go as a process. It needs Go 1.22 or later on the PATH."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.clients import run


@contextmanager
def started():
    """A function that gives the client an order, and returns its answer."""

    def order(do, *ways, **details):
        routes = [
            {"url": w.url, "token": w.token, "ca": w.authority.decode(), "proxy": w.proxy}
            for w in ways
        ]
        print(json.dumps({"do": do, "routes": routes, **details}), file=client.stdin, flush=True)
        return json.loads(client.stdout.readline())

    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "client")
        run("go", "build", "-o", program, Path(__file__).with_name("client") / "main.go")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(program, **pipes) as client:
            yield order
