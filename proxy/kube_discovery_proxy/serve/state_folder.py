"""The state folder: `ca.key`, `ca.crt` and `secret`, so that a restart keeps clients' trust."""

import fcntl
import hmac
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from kube_discovery_proxy import NAME
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint
from kube_discovery_proxy.system.files import write_atomically
from kube_discovery_proxy.system.logs import log

T = TypeVar("T")

_SECRET_BYTES = 32


def default_directory() -> Path:
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    if not Path(base).is_absolute():
        raise UserError("there is no home folder to keep the certificate in; pass --state-dir")
    return Path(base, NAME)


def token(directory: Path, endpoint: Endpoint) -> str:
    """One per cluster and user, so that an old kubeconfig cannot reach another cluster."""
    subject = repr((endpoint.url, endpoint.user, endpoint.impersonation))
    return hmac.new(secret(directory), subject.encode(), "sha256").hexdigest()


def secret(directory: Path) -> bytes:
    """Give the key from which tokens and passwords are derived."""
    with locked(directory):
        return kept(
            directory / "secret", _parse_secret, lambda: secrets.token_hex(_SECRET_BYTES).encode()
        )


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Two proxies that start at once must end up with one authority."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
    except OSError as error:
        raise UserError(
            f"cannot keep state in {directory}: {error.strerror}; "
            "make it a writable folder with room, or pass another with --state-dir"
        ) from None


def say_replaced(path: Path) -> None:
    message = "it was damaged or expired; restart any client that no longer trusts the proxy"
    log.warning("state_replaced", file=str(path), message=message)


def kept(
    path: Path,
    parse: Callable[[bytes], T],
    create: Callable[[], bytes],
    on_replace: Callable[[Path], None] = say_replaced,
) -> T:
    """Read a file of the folder. Make it anew if it is absent, or `parse` raises ValueError."""
    try:
        stored = path.read_bytes()
        return parse(stored)
    except FileNotFoundError:
        pass
    except ValueError:
        write_atomically(path.with_name(f"{path.name}.old"), stored)
        on_replace(path)
    content = create()
    write_atomically(path, content)
    return parse(content)


def _parse_secret(text: bytes) -> bytes:
    secret = bytes.fromhex(text.decode())
    if len(secret) != _SECRET_BYTES:
        raise ValueError
    return secret
