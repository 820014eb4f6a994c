"""TCP sockets, for both sides."""

import asyncio
import errno
import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from kube_discovery_proxy.errors import UserError

# A controller opens all its watches at once.
BACKLOG = 4096
# A watch may be silent for minutes, so only these find a dead peer: in 30 + 3 * 10 seconds.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


def bind(addresses: Sequence[str], port: int, flag_prefix: str = "--") -> list[socket.socket]:
    """Take the port on each address. Connections queue up until a `Listener` starts."""
    sockets: list[socket.socket] = []
    for address in addresses:
        try:
            host = "127.0.0.1" if address == "localhost" else address
            family, *_, where = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            # Accepted sockets inherit the keep-alive.
            sockets.append(keep_alive(socket.create_server(where, family=family, backlog=BACKLOG)))
        except (OSError, UnicodeError, OverflowError) as error:
            for sock in sockets:
                sock.close()
            code = getattr(error, "errno", None) or 0
            cause = os.strerror(code) if code > 0 else "no such host"
            flag = "port" if code in (errno.EADDRINUSE, errno.EACCES) else "address"
            raise UserError(
                f"cannot listen on {address} port {port}: {cause}; "
                f"choose another with {flag_prefix}{flag}"
            ) from None
        port = sockets[0].getsockname()[1]
    return sockets


def keep_alive(sock: socket.socket) -> socket.socket:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock


async def accept_each(
    listener: socket.socket, take: Callable[[socket.socket], Awaitable[None]]
) -> None:
    """Accept until cancelled. Each socket is closed after `take`, unless it is detached."""

    async def serve(sock: socket.socket) -> None:
        with sock, suppress(OSError):
            await take(sock)

    listener.setblocking(False)  # noqa: FBT003 (it takes no keyword)
    async with asyncio.TaskGroup() as tasks:
        while True:
            try:
                sock, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # out of open files, or the peer has already left
                await asyncio.sleep(0.1)
            else:
                tasks.create_task(serve(sock))


async def peek(sock: socket.socket) -> bytes:
    """Give the first byte, which stays there to be read."""
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(sock.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(sock.fileno())
    return sock.recv(1, socket.MSG_PEEK)
