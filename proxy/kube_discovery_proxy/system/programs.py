"""Running the user's own git, helm and kustomize."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

TIMEOUT_SECONDS = 120

_running: set[subprocess.Popen[bytes]] = set()


class ProgramError(Exception):
    """A program failed. What it `said` can quote a value or a token, so it is never shown."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


def run(*command: str | Path, stdin: bytes = b"", env: Mapping[str, str] = {}) -> bytes:
    """Run a program with no terminal, and give its output. End its process group if it hangs."""
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **env},
            start_new_session=True,
        )
    except OSError as error:
        raise ProgramError(f"cannot run {command[0]} ({error.strerror}); install it") from None
    except ValueError:
        raise ProgramError(f"an argument for {command[0]} is no text") from None
    with process:
        _running.add(process)
        try:
            stdout, stderr = process.communicate(stdin, TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise ProgramError(f"{command[0]} did not finish in {TIMEOUT_SECONDS} s") from None
        finally:
            _running.discard(process)
            _end(process)
    if process.returncode:
        raise ProgramError(f"{command[0]} fails", stderr.decode(errors="replace"))
    return stdout


def end_all() -> None:
    """End the programs that other threads wait for. Ctrl-C does not reach them by itself."""
    for process in list(_running):
        _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
