"""The ways to the apiserver, and a client that costs little on any of them."""

import asyncio
import re
import secrets
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import yaml
from yarl import URL

from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.process import Process, free_port
from kube_discovery_proxy.sandbox.proxy import ProxyProcess
from tests.support.clients import answers, run

MIB = 1 << 20
RELEASE = "1.34.3"


@dataclass
class Route:
    url: str
    token: str = ""
    authority: bytes = b""
    process: Process | None = None
    proxy: str = ""

    async def connect(self):
        """In HTTP/1.1."""
        url = URL(self.url)
        trust = tls.client_context(self.authority) if self.authority else None
        streams = await asyncio.open_connection(url.host, url.port, ssl=trust, limit=MIB)
        return Connection(*streams, self.token)

    def cpu(self):
        """Seconds on a CPU, of all threads, to the nanosecond."""
        threads = Path(f"/proc/{self.process.popen.pid}/task").glob("*/schedstat")
        return sum(int(file.read_text().split()[0]) for file in threads) / 1e9

    def connections_to(self, port):
        connections = psutil.Process(self.process.popen.pid).net_connections()
        return sum(bool(each.raddr) and each.raddr.port == port for each in connections)

    def rss(self):
        return psutil.Process(self.process.popen.pid).memory_info().rss


def measured(command, log, env=None):
    """Run a command. Its exit code, its seconds, and its peak RSS in MiB."""
    started = time.perf_counter()
    peak = 0
    with Process(command, log, env) as process:
        while process.popen.poll() is None:
            peak = max(peak, peak_rss(process.popen.pid))
            time.sleep(0.01)
    return process.popen.returncode, time.perf_counter() - started, peak / MIB


def peak_rss(pid):
    """Zero once the process has ended."""
    match = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) << 10 if match else 0


class Connection:
    def __init__(self, reader, writer, token):
        self.reader = reader
        self.writer = writer
        self._headers = {"Host": "127.0.0.1", "User-Agent": "benchmark"}
        # Or kubectl proxy would ask for gzip, and be charged for inflating it.
        self._headers["Accept-Encoding"] = "identity"
        self._headers |= {"Authorization": f"Bearer {token}"} if token else {}

    async def open(self, target, headers=None, expect=200):
        fields = "".join(f"{n}: {v}\r\n" for n, v in (self._headers | (headers or {})).items())
        self.writer.write(f"GET {target} HTTP/1.1\r\n{fields}\r\n".encode())
        head = await self.reader.readuntil(b"\r\n\r\n")
        assert int(head[9:12]) == expect, head
        return head

    async def chunk(self):
        size = int(await self.reader.readline(), 16)
        return (await self.reader.readexactly(size + 2))[:-2]

    async def get(self, target, headers=None, expect=200, bytes_per_second=None):
        """The size of the body."""
        head = await self.open(target, headers, expect)
        if length := re.search(rb"(?i)content-length: (\d+)", head):
            return len(await self.reader.readexactly(int(length[1])))
        size = 0
        while piece := await self.chunk():
            size += len(piece)
            if bytes_per_second and size // MIB != (size - len(piece)) // MIB:
                await asyncio.sleep(MIB / bytes_per_second)
        return size

    def close(self):
        self.writer.transport.abort()


def direct(cluster):
    return Route(cluster.url, cluster.tokens["direct"], cluster.authority.pem)


@contextmanager
def kubectl(cluster):
    port = free_port()
    command = [binaries.kubernetes("kubectl", cluster.release), "proxy", f"--port={port}"]
    command.append(f"--kubeconfig={cluster.kubeconfig('direct')}")
    with Process(command, cluster.directory / "kubectl.log") as process:
        process.wait_for(lambda: answers(f"http://127.0.0.1:{port}/version"))
        yield Route(f"http://127.0.0.1:{port}", process=process)


@contextmanager
def go_proxy(cluster):
    """peer/main.go, which unlike kubectl proxy also encrypts to its client."""
    program = cluster.directory / "peer"
    port = free_port()
    if not program.exists():
        run("go", "build", "-o", program, Path(__file__).with_name("peer") / "main.go")
    command = [program, f"127.0.0.1:{port}", cluster.url, cluster.directory]
    with Process(command, cluster.directory / "peer.log") as process:
        process.wait_for(lambda: psutil.Process(process.popen.pid).net_connections())
        yield replace(direct(cluster), url=f"https://127.0.0.1:{port}", process=process)


@contextmanager
def proxy(cluster, *flags, env=None):
    """From the cluster's kubeconfig, or with `env`, as in a pod."""
    directory = cluster.directory / secrets.token_hex(4)
    upstream = [] if env else [f"--kubeconfig={cluster.kubeconfig('proxied')}"]
    with ProxyProcess(directory, *upstream, *flags, env=env) as process:
        process.wait_for(lambda: answers(f"{process.metrics_url}/readyz"))
        user = yaml.safe_load(process.kubeconfig.read_text())["users"][0]["user"]
        trust = (directory / "state/ca.crt").read_bytes()
        yield Route(process.url, user.get("token", ""), trust, process)
