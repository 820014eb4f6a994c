"""Which user of this machine holds the other end of a TCP connection on loopback."""

import ipaddress
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

Address = tuple[str, int]


def user_of(peer: Address, local: Address) -> int | None:
    """Give the peer's user id, or None if that cannot be told. It blocks."""
    return (_from_proc if sys.platform == "linux" else _among_own_processes)(peer, local)


def _from_proc(peer: Address, local: Address) -> int | None:
    """Find a socket's user in Linux's table, which also has those of the pod's other containers."""
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), Path("/proc/net", table).open() as lines:
            for fields in map(str.split, lines):
                # A socket that no process holds any more has no inode, and is listed as root's.
                is_held = fields[1].endswith(f":{peer[1]:04X}") and fields[9] != "0"
                if is_held and (_address(fields[1]), _address(fields[2])) == (peer, local):
                    return int(fields[7])
    return None


def _address(field: str) -> Address:
    words, _, port = field.partition(":")
    numbers = [int(words[at : at + 8], 16) for at in range(0, len(words), 8)]
    address = ipaddress.ip_address(struct.pack(f"={len(numbers)}I", *numbers))
    return str(getattr(address, "ipv4_mapped", None) or address), int(port, 16)


def _among_own_processes(peer: Address, local: Address) -> int | None:
    """macOS shows a user only the sockets of that user's own processes."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            own = process.net_connections("tcp") if process.uids().effective == os.geteuid() else ()
            if any((connection.laddr, connection.raddr) == (peer, local) for connection in own):
                return os.geteuid()
    return None
