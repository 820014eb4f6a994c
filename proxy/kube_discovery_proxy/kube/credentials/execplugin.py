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

from kube_discovery_proxy.errors import UpstreamError, UserError
from kube_discovery_proxy.kube.credentials.endpoint import Credential, bearer
from kube_discovery_proxy.system import yamlfile
from kube_discovery_proxy.system.logs import log
from kube_discovery_proxy.system.supervise import in_background
from kube_discovery_proxy.text import clip

# kubectl sets no limit. This is long enough for a person to log in with a browser, which a plugin
# may ask for whether or not it has the terminal.
TIMEOUT_SECONDS = 300
RENEW_EARLY_SECONDS = 10


class _PluginStatus(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: _PluginStatus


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
        output = await self._run()
        try:
            document = yamlfile.plain(yamlfile.load(output, ""))  # JSON or YAML, as in client-go
            answer = msgspec.convert(document, _ExecCredential)
        except (UserError, msgspec.ValidationError):
            raise self._failure("printed no ExecCredential") from None
        status = answer.status
        if answer.api_version != self.api_version:
            raise self._failure(f"did not answer in {self.api_version}, as the kubeconfig expects")
        keypair = (status.client_certificate_data or "", status.client_key_data or "")
        if any(keypair) != all(keypair) or not (status.token or all(keypair)):
            raise self._failure("gave neither a token nor a certificate with its key")
        expires = status.expiration_timestamp
        return Credential(
            bearer(status.token or "", self.command[0]),
            "\n".join(keypair).encode() if all(keypair) else b"",
            renewal(expires.timestamp()) if expires else math.inf,
        )

    async def _run(self) -> bytes:
        interactive = self.interactive_mode != "never" and owns_terminal()
        if self.interactive_mode == "always" and not interactive:
            raise self._failure("needs a terminal (interactiveMode: Always)")
        detached = not owns_terminal()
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
                # On a terminal it may open /dev/tty to ask for a PIN, whatever its stdin is.
                start_new_session=detached,
            )
        except OSError as error:
            remedy = (
                self.install_hint.strip() or "install it, or correct its path in the kubeconfig"
            )
            raise self._failure(f"could not be started ({error.strerror})", remedy) from None

        said = bytearray()
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS), in_background(self._show(process, said)):
                assert process.stdout
                stdout = await process.stdout.read()
                await process.wait()
                await asyncio.sleep(0.01)  # for its last words; a child may keep stderr open
        except BaseException as error:
            with suppress(ProcessLookupError):
                # Plugins are often shell scripts, whose children would live on.
                (os.killpg if detached else os.kill)(process.pid, signal.SIGKILL)
            await process.wait()
            if isinstance(error, TimeoutError):
                raise self._failure(f"did not finish in {TIMEOUT_SECONDS} s") from None
            raise
        if process.returncode:
            words = clip(" ".join(said.decode(errors="replace").split()))
            raise self._failure(
                f"exited with {process.returncode}" + (f": {words}" if words else "")
            )
        return stdout

    async def _show(self, process: asyncio.subprocess.Process, said: bytearray) -> None:
        """Pass its stderr on as it comes: it may be a code that a person must enter somewhere."""
        assert process.stderr
        while piece := await process.stderr.read(4096):
            said[:] = piece
            if text := piece.decode(errors="replace").strip():
                log.error("credential_plugin_says", plugin=self.command[0], message=text)

    def _failure(
        self, what: str, remedy: str = "run it by hand, and log in again"
    ) -> UpstreamError:
        message = f"the credential plugin {self.command[0]} {what}; {remedy}"
        return UpstreamError("credentials", message)


def renewal(expires: float) -> float:
    """Tell when, on the monotonic clock, to replace what expires at this Unix time."""
    life = expires - time.time()
    # A plugin may hand out its cached token to the last second; do not ask it on every request.
    return time.monotonic() + max(life - RENEW_EARLY_SECONDS, life / 2, 1)


def owns_terminal() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
