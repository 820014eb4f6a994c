"""The flags of the commands that reach a cluster: which one, where to listen, and the log."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace

import click

from kube_discovery_proxy.commands.common import (
    PATH,
    F,
    Flags,
    WholeTextOption,
    choice,
    option,
    together,
)
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.credentials import kubeconfig, serviceaccount
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint
from kube_discovery_proxy.serve import state_folder
from kube_discovery_proxy.serve.listen.access import Auth, Listening
from kube_discovery_proxy.system import logs

_PORT = click.IntRange(0, 65535)

_kubeconfig = option(
    "--kubeconfig", metavar="PATH", help="Default: KUBECONFIG, ~/.kube/config, the pod."
)
_account = option(
    "--service-account-dir",
    type=PATH,
    default=serviceaccount.DEFAULT_DIRECTORY,
    help="Where a pod has its token and ca.crt.",
)
cluster = together(
    _kubeconfig,
    option("--context", metavar="NAME", help="The kubeconfig's context. Default: the current one."),
    _account,
)
clusters = together(
    _kubeconfig,
    option(
        "--context",
        cls=WholeTextOption,
        metavar="NAME",
        multiple=True,
        help="The kubeconfig's context. Repeats. Default: the current one.",
    ),
    option(
        "--all-clusters",
        is_flag=True,
        help="Judge the hub, and each cluster that its Argo CD knows.",
    ),
    _account,
)
namespaces = option(
    "-n",
    "--namespace",
    multiple=True,
    metavar="NAME",
    # As kubectl takes -n=shop, and as a variable holds several.
    callback=lambda _, __, names: tuple(re.findall(r"[^=,\s]+", ",".join(names))),
    help="Read applications and Helm releases only here. Repeats. Default: all namespaces.",
)
hub = option(
    "--hub-context",
    metavar="NAME",
    help="Judge this cluster by the Applications of the Argo CD in that context.",
)
http2 = option("--http2/--no-http2", default=True, help="Speak HTTP/2 to any peer that offers it.")
state_dir = option(
    "--state-dir",
    type=PATH,
    help="Where the CA and backups are kept. Default: ~/.local/state/kube-discovery-proxy.",
)
listening = together(
    option("--address", metavar="HOST", default="127.0.0.1", help="Where clients connect."),
    option("--port", type=_PORT, metavar="PORT", default=7443, help="For TLS. 0 picks a free one."),
    option(
        "--auth",
        type=choice(*Auth),
        help="Whose credentials the apiserver sees: the kubeconfig's, or each caller's own. "
        "Default: kubeconfig, if there is one.",
    ),
    state_dir,
    option("--write-kubeconfig", type=PATH, help="Where to write the kubeconfig for clients."),
    option(
        "--write-service-account",
        type=PATH,
        metavar="DIR",
        help="In a pod: fill this folder, for the controller to mount as its service account.",
    ),
    option("--tls-cert-file", type=PATH, help="Your own certificate, instead of the proxy's."),
    option("--tls-private-key-file", type=PATH, help="Its key."),
)
monitoring = together(
    option(
        "--metrics-address",
        metavar="HOST[,HOST]",
        default="127.0.0.1",
        help="Where metrics, probes and the report are served.",
    ),
    option("--metrics-port", type=_PORT, metavar="PORT", default=7080, help="For plain HTTP."),
)


def logging(level: str) -> Callable[[F], F]:
    levels = choice("debug", "info", "warning", "error")
    return together(
        option("--log-level", type=levels, default=level, help="The least that is logged."),
        option(
            "--log-format",
            type=choice("json", "console"),
            help="Default: console on a terminal, else json.",
        ),
    )


def start_logging(flags: Flags) -> logs.Sink:
    log_format = flags["log_format"] or ("console" if sys.stderr.isatty() else "json")
    sink = logs.configure(flags["log_level"], log_format)
    click.get_current_context().call_on_close(sink.close)
    return sink


def read_endpoint(flags: Flags) -> Endpoint:
    return replace(_endpoint(flags), http2=flags.get("http2", True))


def _endpoint(flags: Flags) -> Endpoint:
    if paths := kubeconfig.locate(flags["kubeconfig"]):
        return kubeconfig.load(paths, flags["context"])
    # A KUBECONFIG that names nothing is a mistake, and the pod's cluster may be the wrong one.
    named = os.environ.get("KUBECONFIG")
    if serviceaccount.in_pod() and not (named or flags["context"]):
        return serviceaccount.load(flags["service_account_dir"])
    raise UserError(
        f"found no kubeconfig at {named or '~/.kube/config'}; pass one with --kubeconfig, "
        "or try `kube-discovery-proxy demo`, which needs no cluster"
    )


def read_listening(flags: Flags, endpoint: Endpoint) -> Listening:
    auth = Auth(flags["auth"] or Auth.default_for(endpoint))
    if auth is Auth.KUBECONFIG and endpoint.in_pod:
        raise UserError("--auth kubeconfig needs a kubeconfig; pass --kubeconfig, or drop --auth")
    keypair = flags["tls_cert_file"], flags["tls_private_key_file"]
    if any(keypair) and not all(keypair):
        raise UserError("pass both --tls-cert-file and --tls-private-key-file, or neither")
    if flags["write_service_account"] and not endpoint.in_pod:
        raise UserError("--write-service-account is for a pod; elsewhere use --write-kubeconfig")
    metrics_hosts = flags.get("metrics_address", "").split(",")
    return Listening(
        state_dir=flags["state_dir"] or state_folder.default_directory(),
        address=flags["address"].strip("[]"),
        port=flags["port"],
        metrics_addresses=tuple(dict.fromkeys(host.strip(" []") for host in metrics_hosts)),
        metrics_port=flags.get("metrics_port", 0),
        auth=auth,
        keypair=keypair if all(keypair) else None,
        kubeconfig=flags["write_kubeconfig"],
        service_account_dir=flags["service_account_dir"],
        controller_account=flags["write_service_account"],
        http2=endpoint.http2,
        # In a pod always: a controller that is told to use it must start whatever the policy says.
        settings_route=endpoint.in_pod or bool(flags.get("remote_cluster")),
    )
