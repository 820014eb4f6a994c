"""A conversion webhook that can be broken. Its CRDs store v1beta1, and prefer v1."""

import json
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.sandbox.process import free_port
from tests.support.fleet import b64
from tests.support.manifests import CRDS, crd, create, custom


def widget(name, version="v1beta1", group="hook.test", **spec):
    return custom(f"{group}/{version}/Widget", name, spec=spec)


class Webhook:
    """Its `state` is up, down, hanging or failing. `convert` may change an object in place."""

    def __init__(self, sandbox, group="hook.test", convert=lambda item: None):
        self.sandbox = sandbox
        self.group = group
        self.convert = convert
        self.state = "down"
        self._port = free_port()
        # The name of the one object for which it hangs or fails, if it does not for all.
        self.only = ""
        self.path = f"{CRDS}/widgets.{group}"

    def __enter__(self):
        self.set("up")
        return self

    def __exit__(self, *_):
        self.set("down")

    @property
    def conversion(self):
        client = {
            "url": f"https://127.0.0.1:{self._port}",
            "caBundle": b64(self.sandbox.authority.pem),
        }
        return {
            "strategy": "Webhook",
            "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]},
        }

    def install(self, definition=None):
        definition = definition or crd(self.group, "Widget", "v1beta1", "v1")
        definition["spec"]["conversion"] = self.conversion
        create(self.sandbox, CRDS, definition)
        self.sandbox.apiserver.wait_for(
            lambda: b"Widget" in self.sandbox.request("GET", f"/apis/{self.group}/v1")[1]
        )

    def set(self, state):
        before, self.state = self.state, state
        if before == "down" and state != "down":
            self._listen()
        elif state == "down" and before != "down":
            self._server.shutdown()
            self._server.server_close()

    def forget_caches(self):
        """A change to its CRD does to a kind what a restart of the apiserver does to all."""
        change = {"spec": {"names": {"shortNames": [f"w{time.time_ns()}"]}}}
        assert self.sandbox.request("PATCH", self.path, change)[0] == 200
        time.sleep(1)

    def _listen(self):
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                names = {item["metadata"]["name"] for item in review["request"]["objects"]}
                is_spared = webhook.only and webhook.only not in names
                while webhook.state == "hanging" and not is_spared:
                    time.sleep(0.1)
                with suppress(OSError):
                    self.send_response(200 if webhook.state == "up" or is_spared else 500)
                    self.send_header("Content-Type", "application/json")
                    self.end_headers()
                    self.wfile.write(webhook.answer(review))

            def log_message(self, *_):
                pass

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_keypair(context, b"".join(self.sandbox.authority.issue("CN=webhook")))
        server = self._server = ThreadingHTTPServer(("127.0.0.1", self._port), Handler)
        server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def answer(self, review):
        request = review.pop("request")
        for item in request["objects"]:
            item["apiVersion"] = request["desiredAPIVersion"]
            self.convert(item)
        response = {"uid": request["uid"], "convertedObjects": request["objects"]}
        return json.dumps(
            review | {"response": response | {"result": {"status": "Success"}}}
        ).encode()


def renaming(old, new):
    """A conversion that gives one field of `spec` another name in v1."""

    def convert(item):
        spec = item.get("spec", {})
        source, target = (old, new) if item["apiVersion"].endswith("/v1") else (new, old)
        if source in spec:
            spec[target] = spec.pop(source)

    return convert
