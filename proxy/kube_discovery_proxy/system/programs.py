"""Running the user's own git and helm."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kube_discovery_proxy.text import clip, without_passwords

TIMEOUT_SECONDS = 120


class ProgramError(Exception):
    """A program failed. The text ends a sentence: what it said, or why it did not run."""

    def __init__(self, message: str, said: bytes = b"") -> None:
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
    with process:
        try:
            stdout, stderr = process.communicate(stdin, TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise ProgramError(f"{command[0]} did not finish in {TIMEOUT_SECONDS} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        said = without_passwords(" ".join(stderr.decode(errors="replace").split()))
        raise ProgramError(f"{command[0]} says: {clip(said)}", stderr)
    return stdout
