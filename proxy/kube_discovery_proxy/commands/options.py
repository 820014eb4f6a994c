"""The flags that commands share, and the values that they turn into."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from kube_discovery_proxy.core.errors import UserError
from kube_discovery_proxy.core.policy import Deny, Mode, Policy
from kube_discovery_proxy.core.policy import file as policyfile
from kube_discovery_proxy.credentials import kubeconfig, serviceaccount
from kube_discovery_proxy.credentials.endpoint import Endpoint
from kube_discovery_proxy.server import state
from kube_discovery_proxy.server.access import Auth, Listening
from kube_discovery_proxy.telemetry import logs

F = TypeVar("F", bound=Callable[..., Any])
Flags = Mapping[str, Any]

_PATH = click.Path(path_type=Path, readable=False)
_PORT = click.IntRange(0, 65535)


class Exit(IntEnum):
    CLEAN = 0
    ERROR = 1
    DEPRECATED = 2
    BLOCKED = 3
    INTERRUPTED = 130


class _Option(click.Option):
    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        # A Service named like the proxy gives every pod KUBE_DISCOVERY_PROXY_PORT=tcp://10.0.0.1:80.
        value = super().resolve_envvar_value(ctx)
        return None if value and re.fullmatch(r"(tcp|udp|sctp)://\S+:\d+", value) else value


class _PolicyOption(_Option):
    """Its variable stays one text, which the policy's reader splits and checks with the rest."""

    def value_from_envvar(self, ctx: click.Context) -> Any:
        value = self.resolve_envvar_value(ctx)
        return [value] if value and self.multiple else value

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        return value if isinstance(value, str) else super().type_cast_value(ctx, value)


def option(*names: str, **settings: Any) -> Callable[[F], F]:
    """A flag with its variable, which is the same for every command."""
    name = names[-1].partition("/")[0].removeprefix("--").replace("-", "_")
    settings.setdefault("cls", _Option)
    return click.option(*names, envvar=f"KUBE_DISCOVERY_PROXY_{name.upper()}", **settings)


_setting = partial(option, cls=_PolicyOption)


def choice(*values: str) -> click.Choice[str]:
    return click.Choice([str(value) for value in values], case_sensitive=False)


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for add in reversed(options):
            command = add(command)
        return command

    return apply


cluster = _together(
    option("--kubeconfig", metavar="PATH", help="Default: KUBECONFIG, ~/.kube/config, the pod."),
    option("--context", metavar="NAME", help="The kubeconfig's context. Default: the current one."),
    option(
        "--service-account-dir",
        type=_PATH,
        default=serviceaccount.DEFAULT_DIRECTORY,
        help="Where a pod has its token and ca.crt.",
    ),
)
# Taken as text, so that their mistakes are reported together with those of the file.
policy = _together(
    option("--config", type=_PATH, help="The policy file."),
    _setting(
        "--mode", metavar=f"[{'|'.join(Mode)}]", help="Which versions stay. Default: preferred."
    ),
    _setting(
        "--exclude", metavar="RULE", multiple=True, help="Hide group[/version[/kind]]. Repeats."
    ),
    _setting("--keep", metavar="RULE", multiple=True, help="Never hide or deny this. Repeats."),
    _setting(
        "--keep-in-use/--no-keep-in-use",
        default=None,
        help="Keep what Argo CD and Flux applications depend on.",
    ),
    _setting(
        "--protect-charts/--no-protect-charts",
        default=None,
        help="Show every version where a Helm chart may test for it. Default: on.",
    ),
    _setting("--deny", metavar=f"[{'|'.join(Deny)}]", help="Which calls get a 403. Default: none."),
    target_version := _setting(
        "-t",
        "--target-version",
        metavar="RELEASE",
        help="The release to get ready for. Default: the one after the server's.",
    ),
)
listening = _together(
    option("--address", metavar="HOST", default="127.0.0.1", help="Where clients connect."),
    option("--port", type=_PORT, metavar="PORT", default=7443, help="For TLS. 0 picks a free one."),
    option(
        "--auth",
        type=choice(*Auth),
        help="Whose credentials the apiserver sees: the kubeconfig's, or each caller's own. "
        "Default: kubeconfig, if there is one.",
    ),
    option(
        "--state-dir",
        type=_PATH,
        help="Where the CA is kept. Default: ~/.local/state/kube-discovery-proxy.",
    ),
    option("--write-kubeconfig", type=_PATH, help="Where to write the kubeconfig for clients."),
    option("--tls-cert-file", type=_PATH, help="Your own certificate, instead of the proxy's."),
    option("--tls-private-key-file", type=_PATH, help="Its key."),
)
monitoring = _together(
    option(
        "--metrics-address",
        metavar="HOST[,HOST]",
        default="127.0.0.1",
        help="Where metrics, probes and the report are served.",
    ),
    option("--metrics-port", type=_PORT, metavar="PORT", default=7080, help="For plain HTTP."),
)
fail_on = option(
    "--fail-on",
    type=choice("removed", "deprecated", "never"),
    default="removed",
    help="What makes the exit code 3 (removed) or 2 (deprecated).",
)


def output(*more: str) -> Callable[[F], F]:
    formats = choice("table", "json", "yaml", *more)
    return option("-o", "--output", type=formats, default="table", help="The result's format.")


def logging(level: str) -> Callable[[F], F]:
    levels = choice("debug", "info", "warning", "error")
    return _together(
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


def read_policy(flags: Flags) -> Policy:
    path, data = flags["config"], b""
    try:
        if path:
            with path.open("rb") as file:
                data = file.read(policyfile.MAX_BYTES + 1)
    except OSError as error:
        raise UserError(
            f"cannot read the policy {path}: {error.strerror}; check --config"
        ) from None
    single = {
        "mode": "mode",
        "deny": "deny",
        "targetVersion": "target_version",
        "keepInUse": "keep_in_use",
        "protectCharts": "protect_charts",
    }
    given = {key: [str(flags[name])] for key, name in single.items() if flags.get(name) is not None}
    return policyfile.read(
        data, str(path), given | {key: flags.get(key, ()) for key in ("exclude", "keep")}
    )


def read_endpoint(flags: Flags) -> Endpoint:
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
    metrics_hosts = flags.get("metrics_address", "").split(",")
    return Listening(
        state_dir=flags["state_dir"] or state.default_directory(),
        address=flags["address"].strip("[]"),
        port=flags["port"],
        metrics_addresses=tuple(dict.fromkeys(host.strip(" []") for host in metrics_hosts)),
        metrics_port=flags.get("metrics_port", 0),
        auth=auth,
        keypair=keypair if all(keypair) else None,
        kubeconfig=flags["write_kubeconfig"],
        service_account_dir=flags["service_account_dir"],
    )


def exit_code(flags: Flags, *, blocked: bool, deprecated: bool) -> Exit:
    if blocked and flags["fail_on"] != "never":
        return Exit.BLOCKED
    return Exit.DEPRECATED if deprecated and flags["fail_on"] == "deprecated" else Exit.CLEAN
