"""The apiserver as a pod finds it: two variables, and the service account's files."""

import os
from contextlib import suppress
from pathlib import Path

from yarl import URL

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.credentials.endpoint import (
    Endpoint,
    proxy_from_environment,
    static_login,
)

DEFAULT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def in_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def load(directory: Path) -> Endpoint:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    try:
        port = int(os.environ.get("KUBERNETES_SERVICE_PORT", "443"))
        url = URL.build(scheme="https", host=host.strip("[]"), port=port)
    except ValueError:
        raise UserError(
            "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are no address; "
            "leave them to the kubelet, or pass --kubeconfig"
        ) from None
    for name in ("token", "ca.crt"):
        if not os.access(directory / name, os.R_OK):
            raise UserError(
                f"cannot read {directory / name}; set automountServiceAccountToken: true on the "
                "pod, or pass --service-account-dir or --kubeconfig"
            )
    namespace = ""
    with suppress(OSError):
        namespace = (directory / "namespace").read_text().strip()
    return Endpoint(
        url=str(url),
        login=static_login(directory / "token"),
        authority=directory / "ca.crt",
        proxy_url=proxy_from_environment(url),
        namespace=namespace,
        in_pod=True,
    )
