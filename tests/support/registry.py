"""As much of an OCI registry as `helm pull` needs, with one chart in it."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _described(content, kind):
    return {
        "mediaType": f"application/vnd.cncf.helm.{kind}",
        "digest": _digest(content),
        "size": len(content),
    }


@contextmanager
def registry(name, tag, archive):
    """Its address, and the chart's digest."""
    config = json.dumps(
        {"apiVersion": "v2", "name": name.rpartition("/")[2], "version": tag}
    ).encode()
    parts = {
        "config": _described(config, "config.v1+json"),
        "layers": [_described(archive, "chart.content.v1.tar+gzip")],
    }
    manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, **parts}).encode()
    contents = {_digest(each): each for each in (config, archive, manifest)} | {tag: manifest}
    contents["list"] = json.dumps({"name": name, "tags": [tag]}).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = contents.get(self.path.partition("?")[0].rpartition("/")[2], b"")
            self.send_response(200 if content else 404)
            self.send_header("Content-Type", MANIFEST)
            self.send_header("Content-Length", len(content))
            self.send_header("Docker-Content-Digest", _digest(content))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"127.0.0.1:{server.server_port}", _digest(manifest)
        finally:
            server.shutdown()
