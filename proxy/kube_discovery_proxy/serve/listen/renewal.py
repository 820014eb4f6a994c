"""Following the user's own certificate, which something else renews on disk."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.kube.credentials.endpoint import REREAD_SECONDS
from kube_discovery_proxy.serve.listen.access import Access
from kube_discovery_proxy.system.logs import log


async def follow(
    keypair: tuple[Path, Path], serving: Access, prepare: Callable[[], Access]
) -> None:
    """Serve each renewed certificate. `prepare` checks it, and rewrites the kubeconfig."""
    last = b""
    trust = serving.serving.trust
    while True:
        await asyncio.sleep(REREAD_SECONDS)
        with suppress(OSError):  # a file may be absent for a moment while it is replaced
            pem = b"\n".join(path.read_bytes() for path in keypair)
            if pem == last:
                continue
            try:
                renewed = prepare().serving.trust
            except UserError as error:
                log.warning("certificate_not_renewed", message=str(error))
                continue
            if renewed != trust:
                tls.load_keypair(serving.serving.context, pem)
                log.info("certificate_renewed", file=str(keypair[0]))
            # Whatever failed above is tried again.
            last = pem
            trust = renewed
