"""The flags for the policy and the result, which commands share, and the exit codes."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import click

from kube_discovery_proxy.core import yamlfile
from kube_discovery_proxy.core.coverage import Outcome
from kube_discovery_proxy.core.errors import UserError
from kube_discovery_proxy.core.gitops.destination import LOCAL_NAME, LOCAL_SERVER
from kube_discovery_proxy.core.policy import Deny, Mode, Policy
from kube_discovery_proxy.core.policy import file as policyfile
from kube_discovery_proxy.core.policy.verdicts import Judge
from kube_discovery_proxy.core.text import printable

F = TypeVar("F", bound=Callable[..., Any])
Flags = Mapping[str, Any]

PATH = click.Path(path_type=Path, readable=False)


class Exit(IntEnum):
    CLEAN = 0
    ERROR = 1
    DEPRECATED = 2
    BLOCKED = 3
    UNCERTAIN = 4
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


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for add in reversed(options):
            command = add(command)
        return command

    return apply


# Taken as text, so that their mistakes are reported together with those of the file.
_config = option("--config", type=PATH, help="The policy file.")
_target_version = partial(_setting, "-t", "--target-version", metavar="RELEASE")
# For the commands that ask no cluster for its release.
target = together(_config, _target_version(help="The release to get ready for."))
policy = together(
    _config,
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
        help="Keep what Argo CD and Flux applications depend on. Default: on.",
    ),
    _setting(
        "--protect-charts/--no-protect-charts",
        default=None,
        help="Let Helm charts find the APIs that the policy hides. Default: on.",
    ),
    _setting(
        "--conversion-fallback/--no-conversion-fallback",
        default=None,
        help="List for Argo CD in another version while a conversion webhook fails. Default: on.",
    ),
    _setting("--deny", metavar=f"[{'|'.join(Deny)}]", help="Which calls get a 403. Default: none."),
    _target_version(help="The release to get ready for. Default: the one after the server's."),
)
remote_clusters = _setting(
    "--remote-cluster",
    metavar="GLOB",
    multiple=True,
    help="Also cover Argo CD's clusters with this name or server. Repeats.",
)
fail_on = together(
    option(
        "--fail-on",
        type=choice("removed", "deprecated", "never"),
        default="removed",
        help="What makes the exit code 3 (removed) or 2 (deprecated).",
    ),
    option(
        "--require-complete/--allow-incomplete",
        default=None,
        help="Exit 4 if the outcome is uncertain. Default: on, but for --fail-on never.",
    ),
)
# Not also a variable: one that is left in a shell must not turn a trial into a change.
write = click.option("--write", is_flag=True, help="Make the changes. Without it, nothing changes.")


@contextmanager
def interruptible() -> Iterator[None]:
    """Say what Ctrl-C means for a command that writes."""
    try:
        yield
    except KeyboardInterrupt:
        click.echo("Interrupted. Nothing is lost; run the same command again to finish.", err=True)
        raise click.Abort from None


def output(*more: str) -> Callable[[F], F]:
    formats = choice("table", "json", "yaml", *more)
    return option("-o", "--output", type=formats, default="table", help="The result's format.")


def warn(text: str) -> None:
    click.echo(f"Warning: {printable(text)}", err=True)


def read_policy(flags: Flags, warn: Callable[[str], object] = warn) -> Policy:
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
        "conversionFallback": "conversion_fallback",
    }
    lists = {"exclude": "exclude", "keep": "keep", "remoteClusters": "remote_cluster"}
    given = {key: [str(flags[name])] for key, name in single.items() if flags.get(name) is not None}
    policy = policyfile.read(
        data,
        str(path),
        given | {key: flags.get(name, ()) for key, name in lists.items()},
    )
    if path and not yamlfile.load(data, str(path)):
        warn(f"the policy {path} is empty, so the defaults apply; check that it is the right file")
    return policy


def read_target(flags: Flags) -> Judge:
    """A judge with no cluster, for the upgrade to the target from the release before it."""
    policy = read_policy(flags).for_cluster([LOCAL_SERVER, LOCAL_NAME])
    if not (target := policy.target_version):
        raise UserError("no cluster tells the target here; pass -t, or a policy with targetVersion")
    return Judge(
        replace(policy, deny=Deny.NONE, keep_in_use=False),
        {},
        target._replace(minor=target.minor - 1),
        target,
    )


class Result(Protocol):
    @property
    def outcome(self) -> Outcome: ...
    @property
    def deprecated(self) -> bool: ...


def exit_code_of(result: Result, flags: Flags) -> Exit:
    required = flags["require_complete"]
    required = flags["fail_on"] != "never" if required is None else required
    if result.outcome is Outcome.UNCERTAIN and required:
        return Exit.UNCERTAIN
    return exit_code(flags, blocked=result.outcome is Outcome.BLOCKED, deprecated=result.deprecated)


def exit_code(flags: Flags, *, blocked: bool, deprecated: bool) -> Exit:
    if blocked and flags["fail_on"] != "never":
        return Exit.BLOCKED
    return Exit.DEPRECATED if deprecated and flags["fail_on"] == "deprecated" else Exit.CLEAN
