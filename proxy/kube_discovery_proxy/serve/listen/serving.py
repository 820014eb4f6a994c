"""The certificate that a listener serves, and the child process that can issue it.

The library that issues one takes an eighth of a sidecar's memory, and is needed only at the start.
"""

import ssl
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.serve import state_folder


@dataclass(frozen=True)
class Serving:
    context: ssl.SSLContext
    # What a client must trust, in PEM, and the name that it must ask for, if not the address.
    trust: bytes
    server_name: str = ""


class _Issued(msgspec.Struct):
    authority: bytes = b""
    keypair: bytes = b""
    # The files of the state folder that were damaged or had expired.
    replaced: list[str] = []
    error: str = ""


def server_context(keypair: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    context.num_tickets = 0  # Go clients resume no sessions
    tls.load_keypair(context, keypair)
    return context


def issued(directory: Path, host: str, *, in_child: bool) -> Serving:
    """Have the authority of a state folder issue a certificate for a host, and for loopback."""
    result = _issue_in_child(directory, host) if in_child else _issue(directory, host)
    for path in result.replaced:
        state_folder.say_replaced(Path(path))
    if result.error:
        raise UserError(result.error)
    return Serving(server_context(result.keypair), result.authority)


def _issue(directory: Path, host: str) -> _Issued:
    from kube_discovery_proxy.serve.listen.certificates import Authority

    replaced: list[str] = []
    try:
        authority = Authority.kept_in(directory, lambda path: replaced.append(str(path)))
    except UserError as error:
        return _Issued(replaced=replaced, error=str(error))
    return _Issued(authority.pem, authority.issue_for(host), replaced)


def _issue_in_child(directory: Path, host: str) -> _Issued:
    # -P keeps a module in the current folder from taking the place of a library.
    command = [sys.executable, "-P", "-m", __name__, str(directory), host]
    child = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    if child.returncode:
        raise UserError(
            f"the process that issues the certificate ended with status {child.returncode}; "
            "check the memory limit, or bring a certificate with --tls-cert-file"
        )
    return msgspec.json.decode(child.stdout, type=_Issued)


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(_issue(Path(sys.argv[1]), sys.argv[2])))
