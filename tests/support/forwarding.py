"""What lies between the proxy and its upstream: HTTP and SOCKS proxies, and a faulty network."""

import asyncio
import base64
import socket
import ssl
import threading
from contextlib import asynccontextmanager, suppress

from kube_discovery_proxy.kube.credentials import tls


async def _connect_request(reader, writer):
    head = (await reader.readuntil(b"\r\n\r\n")).decode()
    assert base64.b64encode(b"user:pass").decode() in head
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return head.split()[1].partition(":")[0]


async def _socks_request(reader, writer):
    await reader.read(100)
    writer.write(b"\5\2")
    assert await reader.read(100) == b"\1\4user\4pass"
    writer.write(b"\1\0")
    request = await reader.read(100)
    writer.write(b"\5\0\0\1" + bytes(6))
    return request[5:-2].decode()


@asynccontextmanager
async def forward_proxy(rig, scheme):
    """Notes the host that it is asked for, and connects to the scripted upstream."""
    asked = []
    tasks = []

    async def copy(reader, writer):
        with suppress(OSError):
            while piece := await reader.read(1 << 16):
                writer.write(piece)
        writer.transport.abort()

    async def serve(reader, writer):
        tasks.append(asyncio.current_task())
        greet = _socks_request if scheme == "socks5" else _connect_request
        asked.append(await greet(reader, writer))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", rig.upstream.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_keypair(context, b"".join(rig.upstream.authority.issue("CN=proxy")))
    options = {"ssl": context} if scheme == "https" else {}
    server = await asyncio.start_server(serve, "127.0.0.1", 0, **options)
    try:
        yield f"{scheme}://user:pass@127.0.0.1:{server.sockets[0].getsockname()[1]}", asked
    finally:
        await rig.stop()
        server.close()
        await asyncio.gather(*tasks)


class Wire:
    """The network on the way to a sandbox. `kubeconfig` leads through it."""

    def __init__(self, sandbox, folder):
        self.refusing = False
        self.kubeconfig = folder / "wired.kubeconfig"
        self._sandbox = sandbox
        self._silent = set()
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        config = sandbox.kubeconfig("proxied").read_text()
        self.kubeconfig.write_text(config.replace(sandbox.url, url))

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for sock in (self._listener, *self._sockets):
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            sock.close()

    def silence(self):
        """The open connections carry nothing more, and do not end. New ones work."""
        self._silent.update(self._sockets)

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if self.refusing:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._sandbox.port))
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while (piece := source.recv(1 << 16)) and source not in self._silent:
                sink.sendall(piece)
            if source not in self._silent:
                sink.shutdown(socket.SHUT_RDWR)
