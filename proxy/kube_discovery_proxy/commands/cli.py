"""The entry point, and the one place where the process exits."""

import io
import sys
from collections import UserDict
from importlib import import_module
from typing import Any, NoReturn

import click

from kube_discovery_proxy import NAME, __version__
from kube_discovery_proxy.commands.common import Exit
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.system.imports import import_without
from kube_discovery_proxy.text import printable

# Each command, in the order in which an upgrade needs them, with its module and its line in --help.
_COMMANDS = {
    "plan": ("plan", "Say what blocks an upgrade of Kubernetes or of a vendor's CRDs."),
    "scan": ("scan", "Find removed APIs in files and charts, with no cluster."),
    "fix": ("fix", "Rewrite the manifests that scan finds."),
    "migrate": ("migrate", "Move CRDs' stored objects and Helm's records off old versions."),
    "serve": ("serve", "Run the proxy."),
    "report": ("report", "Say who still calls what, from a running proxy or an audit log."),
    "run": ("run", "Run one command through a private proxy, and report its calls."),
    "init": ("serve", "Write what a client needs to reach the proxy, and exit."),
    "demo": ("demo", "Show the problem and the cure on a throwaway apiserver."),
}


class _Commands(UserDict[str, Any]):
    """Imports a command when it is wanted, so that none pays for the libraries of another."""

    def __getitem__(self, name: str) -> Any:
        if name == "serve":  # structlog would load rich, which takes 3 MiB, for its tracebacks
            import_without("structlog", "rich")
        return getattr(import_module(f"{__package__}.{self.data[name][0]}"), name)


class _Group(click.Group):
    """A group whose help imports no command."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(
    cls=_Group,
    commands=_Commands(_COMMANDS),
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name=NAME, message="%(prog)s %(version)s")
def cli() -> None:
    """Upgrade Kubernetes or a vendor's CRDs under Argo CD, and lose no object.

    Nearly every flag is also a variable: --target-version is KUBE_DISCOVERY_PROXY_TARGET_VERSION.
    A flag beats a variable, which beats the policy file.
    """


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr, whatever the locale
    try:
        code = cli.main(prog_name=NAME, standalone_mode=False) or Exit.CLEAN
    except click.ClickException as error:
        error.show()
        code = Exit.ERROR  # not click's 2, which here means deprecations
    except UserError as error:
        click.echo("\n".join(map(printable, f"Error: {error}".split("\n"))), err=True)
        code = Exit.ERROR
    except OSError as error:  # such as a full disk behind stdout
        click.echo(f"Error: {error.strerror or error}; repair that, and run this again", err=True)
        sys.stdout = None  # or Python would try to flush it again
        code = Exit.ERROR
    except click.Abort:
        code = Exit.INTERRUPTED
    sys.exit(code)
