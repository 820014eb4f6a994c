"""`scan`: manifests and charts in files, with no cluster."""

from dataclasses import replace
from functools import cache
from typing import Any

import click

from kube_discovery_proxy.check import scan as scanning
from kube_discovery_proxy.check import uses
from kube_discovery_proxy.check.files import FileReader
from kube_discovery_proxy.check.findings import Result
from kube_discovery_proxy.commands import common, findings_table, output
from kube_discovery_proxy.commands.markdown import screen_for
from kube_discovery_proxy.coverage import Source
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.policy.verdicts import PolicyView

_FIX = "`fix`, with the same arguments, prints a diff that rewrites them."

files = common.together(
    common.option(
        "--ignore", metavar="GLOB", multiple=True, help="Leave out the paths that match. Repeats."
    ),
    common.option("--allow-empty", is_flag=True, help="Do not fail if no manifest is found."),
    click.argument("paths", nargs=-1, required=True, metavar="PATH..."),
)


@click.command()
@common.target
@common.output("markdown")
@common.fail_on
@files
def scan(paths: tuple[str, ...], **flags: Any) -> int:
    """Find the removed APIs in files, folders, charts and stdin (-), with no cluster."""
    view, reader = prepare(flags)
    reader.read(paths)
    result = scanning.make(view, reader, reader.found)
    for each in result.blockers:
        if each.replacement:
            each.advice = f"{each.advice} {_FIX}".strip()
    if screen := screen_for(flags["output"]):
        findings_table.show(screen, result)
    else:
        output.dump(result.document(), flags["output"])
    check_read(reader, result, flags)
    return common.exit_code_of(result, flags)


def prepare(flags: common.Flags) -> tuple[PolicyView, FileReader]:
    view = common.read_target(flags)
    # What the target itself deprecates counts too, since the files are to be applied there.
    view = replace(view, server=view.target)
    assert view.target
    return view, FileReader(
        cache(lambda kind: bool(uses.finding(view, kind))),
        view.target,
        flags["ignore"],
        flags["allow_empty"],
    )


def check_read(reader: FileReader, result: Result, flags: common.Flags) -> None:
    if reader.is_empty and not flags["allow_empty"]:
        raise UserError("found no manifest; check the paths or the pipe, or pass --allow-empty")
    unread = any(gap.source != Source.POLICY for gap in result.coverage.gaps)
    if unread and not (
        reader.is_empty or result.coverage.read.get(Source.FILES) or result.findings
    ):
        raise UserError("no file could be read; mend those that are listed")
