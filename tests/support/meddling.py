"""A relay before a real apiserver, which lets a test step in at any request."""

import itertools
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kube_discovery_proxy import NAME
from kube_discovery_proxy.sandbox.apiserver import kubeconfig_text
from kube_discovery_proxy.sandbox.process import Process
from tests.support.argo import service_account
from tests.support.clients import PROXY, connection


@contextmanager
def meddling(sandbox, folder, step):
    """Gives a kubeconfig. `step` gets each method and target first, and may return an answer."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = step(self.command, self.path)
            if answer is None:
                headers = {
                    name: self.headers[name]
                    for name in ("Accept", "Content-Type")
                    if name in self.headers
                }
                with connection(sandbox.kubeconfig("direct")) as (link, token):
                    link.request(self.command, self.path, body, headers | token)
                    response = link.getresponse()
                    answer = response.status, response.read(), response.headers["Content-Type"]
            with suppress(OSError):
                self.send_response(answer[0])
                self.send_header("Content-Type", [*answer, "application/json"][2])
                self.send_header("Content-Length", str(len(answer[1])))
                self.end_headers()
                self.wfile.write(answer[1])

        do_GET = do_PUT = do_PATCH = relay  # noqa: N815

    with _serving(Handler, folder) as config:
        yield config


def killed_at(sandbox, folder, write, *args):
    """Run the product, and kill it as its nth write is on its way. False if it makes fewer."""
    writes = itertools.count(1)

    def step(method, target):
        if method != "GET" and next(writes) == write:
            process.kill()

    with meddling(sandbox, folder, step) as config:
        process = Process([PROXY, *args, f"--kubeconfig={config}"], folder / "killed.log")
        return process.popen.wait() < 0


@contextmanager
def failing_reads(sandbox, folder, paths):
    """Gives a kubeconfig by which the proxy's own reads of `paths` get a 500. All else streams."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            is_own = self.headers["User-Agent"].startswith(NAME)
            if is_own and self.path.partition("?")[0] in paths:
                return self.send_error(500)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with connection(service_account(sandbox)) as (link, token):
                link.request(self.command, self.path, body, dict(self.headers) | token)
                response = link.getresponse()
                self.send_response(response.status)
                for name, value in response.headers.items():
                    if name.lower() != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                while piece := response.read1():
                    self.wfile.write(piece)
            return None

        do_GET = do_PUT = do_PATCH = do_POST = do_DELETE = relay  # noqa: N815

    service_account(sandbox)
    with _serving(Handler, folder) as config:
        yield config


@contextmanager
def _serving(handler, folder):
    class Quiet(handler):
        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Quiet) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        config = folder / "meddled.kubeconfig"
        config.write_text(kubeconfig_text({"server": f"http://127.0.0.1:{server.server_port}"}, {}))
        try:
            yield config
        finally:
            server.shutdown()
