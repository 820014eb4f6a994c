"""Fetching programs. A channel on loopback stands in for conda-forge where it must misbehave."""

import hashlib
import io
import json
import random
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.sandbox import binaries

pytestmark = pytest.mark.extended

INDEX = "/noarch/repodata.json"
PACKAGE = "/noarch/tool-1-0.tar.bz2"
PROGRAM = random.Random(0).randbytes(3_000_000)  # several bzip2 blocks, so that half of it unpacks


def channel_files():
    record = {"name": "tool", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch"}
    members = {"info/index.json": json.dumps(record).encode(), "info/files": b"bin/tool\n"}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:bz2") as archive:
        for name, content in (members | {"bin/tool": PROGRAM}).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    record["sha256"] = hashlib.sha256(packed.getvalue()).hexdigest()
    index = {"packages": {"tool-1-0.tar.bz2": record}}
    return {INDEX: json.dumps(index).encode(), PACKAGE: packed.getvalue()}


@pytest.fixture
def faults(tmp_path, monkeypatch):
    """For each path of the channel, what goes wrong with its next requests."""
    files = channel_files()
    faults = {}
    over = threading.Event()

    class Channel(BaseHTTPRequestHandler):
        def do_GET(self):
            fault = faults[self.path].pop(0) if faults.get(self.path) else None
            if fault == "silence":
                over.wait()
            elif fault == "refusal" or self.path not in files:
                self.send_error(403 if fault else 404)
            else:
                body = files[self.path]
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body[: len(body) // 2] if fault == "half" else body)
                if fault == "half":
                    over.wait()

        def do_HEAD(self):
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Channel) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setattr(binaries, "CHANNEL", f"http://127.0.0.1:{server.server_port}")
        yield faults
        over.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "fault"),
    [(INDEX, "silence"), (INDEX, "refusal"), (PACKAGE, "silence"), (PACKAGE, "half")],
)
def test_a_download_that_stalls_or_fails_is_tried_again(faults, monkeypatch, capfd, path, fault):
    monkeypatch.setattr(binaries, "TRIES", (3, 6, 12, 60))
    faults[path] = [fault]
    assert binaries.program("tool", "tool==1").read_bytes() == PROGRAM
    assert faults[path] == []
    assert "Trying again: " in capfd.readouterr().err


def test_a_channel_that_stays_silent_is_given_up_and_can_be_asked_later(faults, monkeypatch):
    monkeypatch.setattr(binaries, "TRIES", (1, 2))
    faults[INDEX] = ["silence"] * 2
    with pytest.raises(UserError, match=r"cannot fetch tool==1: .* within 2 s; check the network"):
        binaries.program("tool", "tool==1")
    faults.clear()
    monkeypatch.setattr(binaries, "TRIES", (60,))
    assert binaries.program("tool", "tool==1").read_bytes() == PROGRAM


def test_binaries_that_do_not_exist_for_this_platform_are_named():
    with pytest.raises(UserError, match=f"(?i)^conda-forge has no .*1.0.0 for {sys.platform}"):
        binaries.kubernetes("kubectl", "1.0.0")
