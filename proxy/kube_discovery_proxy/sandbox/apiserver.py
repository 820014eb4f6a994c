"""etcd and kube-apiserver on loopback, with an audit log that says what callers really did."""

import http.client
import json
import secrets
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.connector import IDLE_SECONDS
from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.pki import ClusterAuthority
from kube_discovery_proxy.sandbox.process import PATIENCE_SECONDS, Process, free_port

# Three cluster admins, so that the audit log tells them apart, and one user with no role.
USERS = {**dict.fromkeys(("admin", "direct", "proxied"), "system:masters"), "nobody": "strangers"}

_AUDIT_POLICY = """
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  - {level: None, users: ["system:apiserver"]}
  - {level: Metadata, verbs: [create, update, patch, delete, deletecollection]}
  - {level: Metadata, omitStages: [RequestReceived]}
"""
# A write that has had no answer for this long hangs, or its apiserver was killed.
_WRITE_SECONDS = 10

Event = dict[str, Any]


class Sandbox:
    def __init__(self, release: str, *flags: str, audit: bool = True) -> None:
        self.release = release
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.authority = ClusterAuthority()
        self._trust = tls.client_context(self.authority.pem)
        self._idle: list[tuple[http.client.HTTPSConnection, float]] = []
        self.tokens = {user: secrets.token_hex(16) for user in USERS}
        self.flags = flags
        self._audit = audit
        # The audit log's events by user and request, and how many of its bytes those cover.
        self._events: defaultdict[str, dict[str, Event]] = defaultdict(dict)
        self._audited_bytes = 0
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as self._cleanup:
            folder = tempfile.TemporaryDirectory(prefix="kube-sandbox-")
            self.directory = Path(self._cleanup.enter_context(folder))
            self._cleanup.callback(self._close_idle)
            self._write_files()
            self._start_etcd()
            self.start()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self, release: str | None = None) -> None:
        """Start the apiserver. After `stop`, with another release, that is an upgrade."""
        self.release = release or self.release
        flags = {
            "etcd-servers": self._etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",  # an Endpoints object may not hold loopback
            "service-cluster-ip-range": "10.0.0.0/24",
            "authorization-mode": "RBAC",
            "disable-admission-plugins": "ServiceAccount",  # no controller makes the default one
            "service-account-issuer": "sandbox",
        }
        files = {
            "tls-cert-file": "server.crt",
            "tls-private-key-file": "server.key",
            "client-ca-file": "ca.crt",
            "token-auth-file": "tokens.csv",
            "service-account-key-file": "server.key",
            "service-account-signing-key-file": "server.key",
        }
        if self._audit:
            files |= {"audit-policy-file": "audit.yaml", "audit-log-path": "audit.log"}
        flags |= {flag: self.directory / name for flag, name in files.items()}
        options = [*(f"--{flag}={value}" for flag, value in flags.items()), *self.flags]
        self.apiserver = self._run(binaries.kubernetes("kube-apiserver", self.release), *options)
        self.apiserver.wait_for(self._is_ready)

    def stop(self) -> None:
        self.apiserver.kill()
        self._close_idle()

    def kubeconfig(self, user: str = "admin") -> Path:
        return self.directory / f"{user}.kubeconfig"

    def request(self, method: str, path: str, body: object = None) -> tuple[int, bytes]:
        """Make a call as `admin`."""
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.tokens['admin']}", "Content-Type": form}
        connection = self._connection()
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            content = response.read()
        except BaseException:
            connection.close()
            raise
        self._idle.append((connection, time.monotonic()))
        return response.status, content

    def kubectl(
        self, *args: str, kubeconfig: Path | None = None, stdin: str = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run this release's kubectl, with an empty discovery cache."""
        with tempfile.TemporaryDirectory(dir=self.directory) as cache:
            command = [str(binaries.kubernetes("kubectl", self.release)), f"--cache-dir={cache}"]
            command += [f"--kubeconfig={kubeconfig or self.kubeconfig()}", *args]
            result = subprocess.run(
                command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_SECONDS
            )
        if check and result.returncode:
            raise UserError(f"kubectl {' '.join(args)} failed: {result.stderr}")
        return result

    def garbage_collector(self, kubeconfig: Path) -> Process:
        """Start the real one, which sweeps discovery as Argo CD does, and wait until it has."""
        process = self._run(
            binaries.kubernetes("kube-controller-manager", self.release),
            f"--kubeconfig={kubeconfig}",
            "--controllers=garbagecollector",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            *(["--port=0"] if self.release.startswith("1.21.") else []),
        )
        process.wait_for(lambda: "all resource monitors have synced" in process.output().lower())
        return process

    def audit(self, user: str) -> list[Event]:
        """One event per answered request of this user.

        Others can see a write before its answer is logged, so those under way are waited for.
        """
        self._read_audit_log()
        events = self._events[user]
        for key in [key for key, event in events.items() if _is_under_way(event)]:
            while _is_under_way(events[key]):
                time.sleep(0.02)
                self._read_audit_log()
        return [event for event in events.values() if event["stage"] != "RequestReceived"]

    def _read_audit_log(self) -> None:
        """Take in the new lines. A watch or a write has two, which are merged."""
        with (self.directory / "audit.log").open("rb") as log:
            log.seek(self._audited_bytes)
            lines = log.read().split(b"\n")[:-1]  # the last is not whole yet
        for line in lines:
            event = json.loads(line)
            events = self._events[event["user"].get("username", "")]
            events[event["auditID"]] = events.get(event["auditID"], {}) | event
            self._audited_bytes += len(line) + 1

    def _connection(self) -> http.client.HTTPSConnection:
        """Take one that was used lately, since a handshake costs ten times what a request does."""
        with suppress(IndexError):
            connection, used = self._idle.pop()
            if time.monotonic() < used + IDLE_SECONDS:
                return connection
            connection.close()
        return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=90, context=self._trust)

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    def _is_ready(self) -> bool:
        try:
            paths = ("/readyz", "/api/v1/namespaces/default")
            return all(self.request("GET", path)[0] == 200 for path in paths)
        except (OSError, http.client.HTTPException):
            return False

    def _start_etcd(self) -> None:
        self._etcd_url, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._run(
            binaries.program("etcd", binaries.ETCD),
            f"--data-dir={self.directory / 'etcd'}",
            *(f"--{use}-client-urls={self._etcd_url}" for use in ("listen", "advertise")),
            f"--listen-peer-urls={peers}",
            "--unsafe-no-fsync",
        )

    def _run(self, program: Path, *args: str) -> Process:
        log = self.directory / f"{program.name}.{secrets.token_hex(2)}.log"
        return self._cleanup.enter_context(Process([program, *args], log))

    def _write_files(self) -> None:
        certificate, key = self.authority.issue("CN=kube-apiserver")
        tokens = "".join(f"{self.tokens[u]},{u},{u},{group}\n" for u, group in USERS.items())
        files = {"ca.crt": self.authority.pem, "server.crt": certificate, "server.key": key}
        files |= {"tokens.csv": tokens.encode(), "audit.yaml": _AUDIT_POLICY.encode()}
        for name, content in files.items():
            (self.directory / name).write_bytes(content)
        cluster = {"server": self.url, "certificate-authority": str(self.directory / "ca.crt")}
        for user, token in self.tokens.items():
            self.kubeconfig(user).write_text(kubeconfig_text(cluster, {"token": token}, user))


def kubeconfig_text(cluster: dict[str, Any], user: dict[str, Any], name: str = "sandbox") -> str:
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    }
    return json.dumps(document, indent=2)


def _is_under_way(event: Event) -> bool:
    if event["stage"] != "RequestReceived":
        return False
    began = datetime.fromisoformat(event["requestReceivedTimestamp"])
    return time.time() < began.timestamp() + _WRITE_SECONDS


def api_of(event: Event) -> Api:
    reference = event.get("objectRef", {})
    return Api(*(reference.get(key, "") for key in ("apiGroup", "apiVersion", "resource")))


def removed_release(event: Event) -> str:
    """Give the release that removes the API of this call, as the apiserver itself noted it."""
    return str(event.get("annotations", {}).get("k8s.io/removed-release", ""))
