"""Credential plugins (client.authentication.k8s.io), as GKE, EKS and AKS use them."""

import asyncio
import json
import math
import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from subprocess import DEVNULL, PIPE
from typing import Any

import msgspec

from kube_discovery_proxy.core.errors import UpstreamError
from kube_discovery_proxy.core.text import clip
from kube_discovery_proxy.credentials.endpoint import Credential, bearer

# Under kubectl's 32 s for discovery, so that it shows this module's message and not its own.
TIMEOUT_SECONDS = 30
# Long enough for a person to log in with a browser.
INTERACTIVE_TIMEOUT_SECONDS = 300
RENEW_EARLY_SECONDS = 10


class _Status(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status


@dataclass(frozen=True, repr=False)
class ExecPlugin:
    command: tuple[str, ...]
    api_version: str
    env: Mapping[str, str]
    interactive_mode: str = ""
    install_hint: str = ""
    # For provideClusterInfo.
    cluster: Mapping[str, Any] | None = None

    async def __call__(self) -> Credential:
        try:
            answer = msgspec.json.decode(await self._run(), type=_ExecCredential)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._failure("printed no ExecCredential") from None
        status = answer.status
        if answer.api_version != self.api_version:
            raise self._failure(f"did not answer in {self.api_version}, as the kubeconfig expects")
        keypair = (status.client_certificate_data, status.client_key_data)
        if not (status.token or all(keypair)):
            raise self._failure("gave neither a token nor a certificate with its key")
        expires = status.expiration_timestamp
        return Credential(
            bearer(status.token, self.command[0]),
            "\n".join(keypair).encode() if all(keypair) else b"",
            renewal(expires.timestamp()) if expires else math.inf,
        )

    async def _run(self) -> bytes:
        interactive = self.interactive_mode != "never" and owns_terminal()
        if self.interactive_mode == "always" and not interactive:
            raise self._failure("needs a terminal (interactiveMode: Always)")
        spec = {"interactive": interactive} | ({"cluster": self.cluster} if self.cluster else {})
        info = {"kind": "ExecCredential", "apiVersion": self.api_version, "spec": spec}
        try:
            process = await asyncio.create_subprocess_exec(
                *self.command,
                env={
                    **os.environ,
                    **self.env,
                    "KUBERNETES_EXEC_INFO": json.dumps(info, default=str),
                },
                stdin=None if interactive else DEVNULL,
                stdout=PIPE,
                stderr=None if interactive else PIPE,
                start_new_session=not interactive,
            )
        except OSError as error:
            remedy = (
                self.install_hint.strip() or "install it, or correct its path in the kubeconfig"
            )
            raise self._failure(f"could not be started ({error.strerror})", remedy) from None

        seconds = INTERACTIVE_TIMEOUT_SECONDS if interactive else TIMEOUT_SECONDS
        try:
            stdout, stderr = await asyncio.wait_for(process.communicate(), seconds)
        except BaseException as error:
            with suppress(ProcessLookupError):
                # Plugins are often shell scripts, whose children would live on.
                (os.kill if interactive else os.killpg)(process.pid, signal.SIGKILL)
            await process.wait()
            if isinstance(error, TimeoutError):
                raise self._failure(f"did not finish in {seconds} s") from None
            raise
        if process.returncode:
            said = clip(" ".join((stderr or b"").decode(errors="replace").split()))
            raise self._failure(f"exited with {process.returncode}" + (f": {said}" if said else ""))
        return stdout

    def _failure(
        self, what: str, remedy: str = "run it by hand, and log in again"
    ) -> UpstreamError:
        message = f"the credential plugin {self.command[0]} {what}; {remedy}"
        return UpstreamError("credentials", message)


def renewal(expires: float) -> float:
    """When, on the monotonic clock, to replace a credential that expires at this Unix time."""
    life = expires - time.time()
    # A plugin may hand out its cached token to the last second; do not ask it on every request.
    return time.monotonic() + max(life - RENEW_EARLY_SECONDS, life / 2, 1)


def owns_terminal() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
