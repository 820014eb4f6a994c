"""The entry point, and the one place where the process exits."""

import sys
from typing import NoReturn

import click

from kube_discovery_proxy import NAME, __version__
from kube_discovery_proxy.commands import demo, plan, report, run, serve
from kube_discovery_proxy.commands.options import Exit
from kube_discovery_proxy.core.errors import UserError
from kube_discovery_proxy.core.text import printable


@click.group(
    commands=[serve.serve, run.run, plan.plan, report.report, serve.init, demo.demo],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name=NAME, message="%(prog)s %(version)s")
def cli() -> None:
    """Keep GitOps controllers off the Kubernetes APIs that your next upgrade removes.

    Every flag is also a variable: --target-version is KUBE_DISCOVERY_PROXY_TARGET_VERSION. A flag
    beats a variable, which beats the policy file.
    """


def main() -> NoReturn:
    try:
        code = cli.main(prog_name=NAME, standalone_mode=False) or Exit.CLEAN
    except click.ClickException as error:
        error.show()
        code = Exit.ERROR  # not click's 2, which here means deprecations
    except UserError as error:
        click.echo("\n".join(map(printable, f"Error: {error}".split("\n"))), err=True)
        code = Exit.ERROR
    except click.Abort:
        code = Exit.INTERRUPTED
    sys.exit(code)
