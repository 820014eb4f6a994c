"""`scan`: manifests and charts in files, with no cluster."""

from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import Any

import click

from kube_discovery_proxy.commands import common, output
from kube_discovery_proxy.commands.screen import Screen
from kube_discovery_proxy.core import plan
from kube_discovery_proxy.core.errors import UserError
from kube_discovery_proxy.core.plan import Outcome, findings
from kube_discovery_proxy.core.plan.findings import Findings
from kube_discovery_proxy.core.text import count
from kube_discovery_proxy.sources.files import FileReader


@click.command()
@common.target
@common.output()
@common.fail_on
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
def scan(paths: tuple[str, ...], **flags: Any) -> int:
    """With no cluster: the removed APIs in files, folders, charts and stdin (-)."""
    judge = common.read_target(flags)
    # What the target itself deprecates counts too, since the files are to be applied there.
    judge = replace(judge, server=judge.target)
    assert judge.target
    reader = FileReader(cache(partial(plan.concerns, judge)), judge.target)
    for path in paths:
        reader.read(path)
    result = findings.make(judge, reader.found, reader.files_read, reader.not_read)
    if flags["output"] == "table":
        _show(result)
    else:
        output.dump(result, flags["output"])
    if result.not_read and not (result.files_read or result.findings):
        raise UserError("no file could be read; mend those that are listed")
    return common.exit_code(flags, blocked=result.blocked, deprecated=bool(result.findings))


def _show(result: Findings) -> None:
    screen = Screen()
    if result.blocked:
        objects = count(sum(each.blocks for each in result.findings), "object")
        screen.heading(f"Blocked: {objects} to fix.", "red")
    elif not result.files_read:
        screen.heading("No verdict: no manifest was read.", "yellow")
    elif result.outcome is Outcome.UNCERTAIN:
        screen.heading(f"Not all was read. Nothing that was read blocks {result.target}.", "yellow")
    else:
        screen.heading(f"Nothing in these files blocks {result.target}.", "green")
    screen.line(f"{count(result.files_read, 'file')} of manifests read, for {result.target}.")
    for _, group in groupby(result.findings, lambda each: each.api):
        first, *_ = same = list(group)
        screen.rewrite(first.api, first.replacement, first.problem, blocks=first.blocks)
        later = f", and {first.removed_in} removes it" if first.removed_in[:1].isdigit() else ""
        screen.line(f"{first.message}{'' if first.blocks else later}.")
        screen.items([f"{each.file}:{each.line} {each.object}" for each in same])
    screen.bullets("Not read", result.not_read)
