"""The flags for the policy and the result, which commands share, and the exit codes."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from enum import EnumType, IntEnum
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import click

from kube_discovery_proxy import NAME
from kube_discovery_proxy.apis import upgrade
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.apis.upgrade import Upgrade
from kube_discovery_proxy.coverage import Outcome
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.gitops.destination import LOCAL_NAME, LOCAL_SERVER
from kube_discovery_proxy.policy import Deny, Policy
from kube_discovery_proxy.policy import file as policyfile
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.system import yamlfile
from kube_discovery_proxy.text import printable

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


def examples(*lines: str) -> str:
    """Make the end of a command's help from these arguments. click leaves it unwrapped."""
    return "\n".join(["\b", "Examples:", *(f"  {NAME} {line}" for line in lines)])


class _Option(click.Option):
    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        # A Service named like the proxy gives every pod KUBE_DISCOVERY_PROXY_PORT=tcp://10.0.0.1:80.
        value = super().resolve_envvar_value(ctx)
        return None if value and re.fullmatch(r"(tcp|udp|sctp)://\S+:\d+", value) else value


class WholeTextOption(_Option):
    """A flag whose variable stays one text. The policy's reader splits and checks its own."""

    def value_from_envvar(self, ctx: click.Context) -> Any:
        value = self.resolve_envvar_value(ctx)
        return [value] if value and self.multiple else value

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        return value if isinstance(value, str) else super().type_cast_value(ctx, value)


def option(*names: str, **settings: Any) -> Callable[[F], F]:
    """Make a flag with its variable, which is the same for every command."""
    name = names[-1].partition("/")[0].removeprefix("--").replace("-", "_")
    settings.setdefault("cls", _Option)
    return click.option(*names, envvar=f"KUBE_DISCOVERY_PROXY_{name.upper()}", **settings)


def choice(*values: str) -> click.Choice[str]:
    return click.Choice([str(value) for value in values], case_sensitive=False)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for add in reversed(options):
            command = add(command)
        return command

    return apply


def _flag_for(key: str, flag_help: str = "") -> Callable[[F], F]:
    """Make the flag of a policy key. It takes text, whose mistakes are reported with the file's."""
    setting = policyfile.KEYS[key]
    flag = policyfile.flag_of(setting)
    of = setting.type
    make = partial(option, cls=WholeTextOption, help=flag_help or setting.metadata["help"])
    if of is bool:
        return make(f"--{flag}/--no-{flag}", default=None)
    if setting.default == ():
        return make(f"--{flag}", metavar="GLOB" if of == tuple[str, ...] else "RULE", multiple=True)
    if isinstance(of, EnumType):
        return make(f"--{flag}", metavar=f"[{'|'.join(of.__members__).lower()}]")
    return make("-t", f"--{flag}", metavar="RELEASE")


# The name of each flag's parameter, by the key of the policy that it sets.
POLICY_FLAGS = {
    key: policyfile.flag_of(setting).replace("-", "_")
    for key, setting in policyfile.KEYS.items()
    if setting.metadata["help"]
}
_config = option("--config", type=PATH, help="The policy file.")
# For the commands that ask no cluster for its release.
target = together(_config, _flag_for("targetVersion", "The release to get ready for."))
policy = together(_config, *(_flag_for(key) for key in POLICY_FLAGS if key != "remoteClusters"))
# For `migrate`, which hides and denies nothing. These two choose what is read, and what replaces.
rules = together(_config, *map(_flag_for, ("targetVersion", "exclude", "keep")))
# Neither is also a variable, since one that is left in a shell would change the question.
vendor_release = together(
    click.option(
        "--crds",
        metavar="PATH",
        multiple=True,
        help="Ask about the vendor's release with these CRDs: a file, folder, chart or -. Repeats.",
    ),
    click.option(
        "--upgrade",
        metavar="VENDOR=RELEASE",
        multiple=True,
        help="Ask about a release in the vendors' table, such as flux=2.8. Repeats.",
    ),
)
base = click.option(
    "--base",
    metavar="REF",
    help="Ask whether the work tree can be merged into REF, by the releases that it changes.",
)
remote_clusters: Callable[[Any], Any] = _flag_for("remoteClusters")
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
    path = flags["config"]
    data = b""
    try:
        if path:
            with path.open("rb") as file:
                data = file.read(policyfile.MAX_BYTES + 1)
    except OSError as error:
        raise UserError(
            f"cannot read the policy {path}: {error.strerror}; check --config"
        ) from None
    values = {key: flags.get(name) for key, name in POLICY_FLAGS.items()}
    given = {
        key: value if isinstance(value, tuple | list) else [str(value)]
        for key, value in values.items()
        if value is not None
    }
    policy = policyfile.read(data, str(path), given)
    if path and not yamlfile.load(data, str(path)):
        warn(f"the policy {path} is empty, so the defaults apply; check that it is the right file")
    if not (flags.get("crds") or flags.get("upgrade")):
        return policy
    if "-" in flags["crds"] and "-" in (*flags.get("paths", ()), *flags.get("audit_log", ())):
        raise UserError("stdin cannot be both the CRDs and the input; save one of them in a file")
    try:
        releases = dict(map(upgrade.parse_release, flags["upgrade"]))
    except ValueError as error:
        raise UserError(f"--upgrade: {error}") from None
    from kube_discovery_proxy.rendering import crd_files  # a sidecar has no use for its memory

    definitions = crd_files.read(flags["crds"], has_release=bool(releases or flags.get("base")))
    return replace(policy, upgrade=Upgrade(definitions, releases))


def read_target(flags: Flags, default: Release | None = None) -> PolicyView:
    """Make a view with no cluster. If only a vendor's release is asked about, it has no target."""
    policy = read_policy(flags).for_cluster([LOCAL_SERVER, LOCAL_NAME])
    is_vendors = bool(policy.upgrade or policy.removals)
    target = policy.target_version or (None if is_vendors else default)
    if not target and not is_vendors:
        raise UserError(
            "no cluster tells the target here; pass -t, --crds, --upgrade, or a policy with "
            "targetVersion"
        )
    before = target and target._replace(minor=target.minor - 1)
    return PolicyView(replace(policy, deny=Deny.NONE, keep_in_use=False), {}, before, target)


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
