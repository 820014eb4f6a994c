"""Programs that run in the background, with their output in a file."""

import atexit
import itertools
import os
import random
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self, TypeVar

from kube_discovery_proxy.errors import UserError

T = TypeVar("T")

# Far above what a start takes, for a slow and busy machine.
PATIENCE_SECONDS = 120
# Ports are taken from below those that the system hands out, so that none is gone before its use.
_turns = itertools.count(random.randrange(6000))
_claims = ExitStack()
atexit.register(_claims.close)


class Process:
    def __init__(
        self, command: Sequence[object], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **(env or {})},
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_for(self, condition: Callable[[], T | None]) -> T:
        """Wait for the first true value of `condition`, as long as the program runs."""
        started = time.monotonic()
        while not (value := condition()):
            waited = time.monotonic() - started
            if self.popen.poll() is not None or waited > PATIENCE_SECONDS:
                raise UserError(f"{self.log.stem} did not get there:\n{self.output()[-2000:]}")
            time.sleep(min(0.03 + waited / 10, 0.5))  # to look costs CPU that the program needs
        return value


def free_port() -> int:
    """One whose next port is free too, since a sidecar takes both.

    No other process is given it while this one lives, though nothing may listen on it for a while.
    The claim is the UDP port of the same number.
    """
    for _ in range(1000):
        port = 20_000 + next(_turns) * 2 % 12_000
        with suppress(OSError), ExitStack() as attempt:
            claim = attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            claim.bind(("127.0.0.1", port))
            for claimed in (port, port + 1):
                socket.create_server(("127.0.0.1", claimed)).close()
            _claims.push(attempt.pop_all())
            return port
    raise UserError("there is no free port on loopback")
