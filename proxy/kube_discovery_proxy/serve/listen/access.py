"""What a client needs to get in: the certificate to trust, and the kubeconfig that holds it."""

import base64
import socket
from copy import deepcopy
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from yarl import URL

from kube_discovery_proxy import NAME
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.credentials import serviceaccount
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint
from kube_discovery_proxy.serve import state_folder
from kube_discovery_proxy.serve.listen.serving import Serving, issued
from kube_discovery_proxy.serve.steps.identity import Identity, Passthrough, SharedToken
from kube_discovery_proxy.system import yamlfile, yamltext
from kube_discovery_proxy.system.files import write_atomically

SETTINGS_CONTEXT = "argocd-settings"
SETTINGS_HOST = "127.0.0.1"

# Where a client on this machine finds a listener.
_DIALED = {"0.0.0.0": "127.0.0.1", "::": "::1", "localhost": "127.0.0.1"}
# The mark by which the proxy knows its own kubeconfigs. kubectl keeps it when it edits or merges.
_MARK = {"name": NAME, "extension": {"generated": True}}


class Auth(StrEnum):
    KUBECONFIG = "kubeconfig"
    PASSTHROUGH = "passthrough"

    @classmethod
    def default_for(cls, endpoint: Endpoint) -> "Auth":
        return cls.PASSTHROUGH if endpoint.in_pod else cls.KUBECONFIG


@dataclass(frozen=True)
class Listening:
    state_dir: Path
    address: str = "127.0.0.1"
    port: int = 0
    metrics_addresses: tuple[str, ...] = ("127.0.0.1",)
    metrics_port: int = 0
    auth: Auth = Auth.KUBECONFIG
    # The user's own certificate and key.
    keypair: tuple[Path, Path] | None = None
    kubeconfig: Path | None = None
    context: str = NAME
    service_account_dir: Path = serviceaccount.DEFAULT_DIRECTORY
    # Whether to offer HTTP/2 to callers.
    http2: bool = True
    # Whether to offer the context `argocd-settings`, on the port after `port`.
    settings_route: bool = False
    # The folder that the controller mounts in place of its service account.
    controller_account: Path | None = None
    # Whether a child process issues the certificate, which saves memory and slows the start.
    issues_in_child: bool = False


@dataclass(frozen=True)
class Access:
    url: str
    serving: Serving
    identity: Identity
    kubeconfig: Path | None


def prepare(listening: Listening, endpoint: Endpoint, port: int, settings_port: int = 0) -> Access:
    """Make or load the certificate and the token, and write the kubeconfig."""
    host = _DIALED.get(listening.address, listening.address)
    url = str(URL.build(scheme="https", host=host, port=port))
    upstream = URL(endpoint.url)
    if upstream.port == port and _DIALED.get(upstream.host or "", upstream.host) == host:
        raise UserError(
            f"the apiserver's address, {endpoint.url}, is the proxy's own, which would be a loop; "
            "pass the cluster's kubeconfig with --kubeconfig, or choose another --port"
        )
    if listening.keypair:
        from kube_discovery_proxy.serve.listen import (
            certificates,  # it is large, and most sidecars need none of it
        )

        serving = certificates.brought(*listening.keypair, host)
    else:
        name = socket.gethostname() if listening.address in ("0.0.0.0", "::") else host
        serving = issued(listening.state_dir, name, in_child=listening.issues_in_child)

    path = listening.kubeconfig
    identity: Identity
    if listening.auth is Auth.KUBECONFIG:
        token = state_folder.token(listening.state_dir, endpoint)
        identity = SharedToken(token, endpoint)
        user = {"token": token}
        mode = 0o600
        path = path or listening.state_dir / f"kubeconfig-{port}"
    else:
        token_file = listening.service_account_dir.absolute() / "token"
        user = {"tokenFile": str(token_file)} if token_file.exists() else {}
        # It holds no secret, and the controller's container runs as another user.
        identity = Passthrough()
        mode = 0o644
    # In a pod, clients fall back to their own namespace only if the context has none.
    namespace = "" if endpoint.in_pod else endpoint.namespace
    kubeconfig = _kubeconfig(listening.context, url, serving, user, namespace)
    if listening.settings_route:
        _add_settings_route(kubeconfig, settings_port or port + 1, host)
    if path:
        _write(path, kubeconfig, mode)
    if folder := listening.controller_account:
        _write_account(folder, listening.service_account_dir, serving)
        _write(folder / "kubeconfig", kubeconfig | {"current-context": SETTINGS_CONTEXT}, mode)
    return Access(url, serving, identity, path and path.absolute())


def _write_account(folder: Path, real: Path, serving: Serving) -> None:
    """Write a service account that trusts the proxy. Its links follow the token's rotation."""
    if serving.server_name:
        raise UserError(
            "a controller in a pod cannot ask for another name than the proxy's address; "
            "add that address to the subjectAltName of --tls-cert-file"
        )
    if folder.resolve() == real.resolve():
        raise UserError("--write-service-account names the real account; give it an empty folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("token", "namespace"):
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(real.absolute() / name)
        write_atomically(folder / "ca.crt", serving.trust, 0o644)
    except OSError as error:
        raise UserError(
            f"cannot write into {folder}: {error.strerror}; "
            "pass an empty, writable folder with --write-service-account"
        ) from None


def _kubeconfig(
    context: str, url: str, serving: Serving, user: dict[str, str], namespace: str
) -> dict[str, Any]:
    cluster = {
        "server": url,
        "certificate-authority-data": base64.b64encode(serving.trust).decode(),
        **({"tls-server-name": serving.server_name} if serving.server_name else {}),
        "extensions": [_MARK],
    }
    selection = {"cluster": NAME, "user": NAME, **({"namespace": namespace} if namespace else {})}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": context,
        "clusters": [{"name": NAME, "cluster": cluster}],
        "contexts": [{"name": context, "context": selection}],
        "users": [{"name": NAME, "user": user}],
    }


def _add_settings_route(kubeconfig: dict[str, Any], port: int, host: str) -> None:
    """Add a route on another port, with the same user and the certificate for `host`."""
    cluster = kubeconfig["clusters"][0]["cluster"]
    context = kubeconfig["contexts"][0]["context"]
    name = {} if host == SETTINGS_HOST else {"tls-server-name": host}
    cluster = name | deepcopy(cluster) | {"server": f"https://{SETTINGS_HOST}:{port}"}
    kubeconfig["clusters"].append({"name": SETTINGS_CONTEXT, "cluster": cluster})
    context = context | {"cluster": SETTINGS_CONTEXT}
    kubeconfig["contexts"].append({"name": SETTINGS_CONTEXT, "context": context})


def _write(path: Path, kubeconfig: dict[str, Any], mode: int) -> None:
    try:
        if path.exists() and not _is_own(path):
            raise UserError(
                f"{path} holds what the proxy did not write, and is left as it is; "
                "remove it, or pass another path with --write-kubeconfig"
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, yamltext.dump(kubeconfig).encode(), mode)
    except OSError as error:
        raise UserError(
            f"cannot write the kubeconfig {path}: {error.strerror}; "
            "pass a writable path with --write-kubeconfig"
        ) from None


def _is_own(path: Path) -> bool:
    """Tell whether a kubeconfig has our mark, and nothing that the user has added since."""
    try:
        document: Any = path.is_file() and yamlfile.plain(yamlfile.load(path.read_bytes(), ""))
        (cluster,), (_,), (_,) = (
            [entry for entry in document[key] if entry["name"] != SETTINGS_CONTEXT]
            for key in ("clusters", "contexts", "users")
        )
        return _MARK in cluster["cluster"]["extensions"]
    except (UserError, LookupError, TypeError, ValueError):
        return False
