"""`scan`: manifests and charts in files, with no cluster."""

from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import Any

import click

from kube_discovery_proxy.commands import common, output
from kube_discovery_proxy.commands.markdown import screen_for
from kube_discovery_proxy.commands.screen import NOT_JUDGED, Screen
from kube_discovery_proxy.core import plan
from kube_discovery_proxy.core.coverage import Source
from kube_discovery_proxy.core.errors import UserError
from kube_discovery_proxy.core.plan import findings
from kube_discovery_proxy.core.plan.findings import Findings
from kube_discovery_proxy.core.policy import unjudged
from kube_discovery_proxy.core.policy.verdicts import Judge
from kube_discovery_proxy.core.text import count
from kube_discovery_proxy.sources.files import FileReader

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
    """With no cluster: the removed APIs in files, folders, charts and stdin (-)."""
    judge, reader = prepare(flags)
    reader.read(paths)
    reader.coverage.gaps += unjudged.gaps(judge, reader.groups)
    result = findings.make(judge, reader.found, reader.coverage)
    if screen := screen_for(flags["output"]):
        _show(screen, result)
    else:
        output.dump(result, flags["output"])
    check_read(reader, result, flags)
    return common.exit_code_of(result, flags)


def prepare(flags: common.Flags) -> tuple[Judge, FileReader]:
    judge = common.read_target(flags)
    # What the target itself deprecates counts too, since the files are to be applied there.
    judge = replace(judge, server=judge.target)
    assert judge.target
    return judge, FileReader(
        cache(partial(plan.concerns, judge)), judge.target, flags["ignore"], flags["allow_empty"]
    )


def check_read(reader: FileReader, result: Findings, flags: common.Flags) -> None:
    if reader.is_empty and not flags["allow_empty"]:
        raise UserError("found no manifest; check the paths or the pipe, or pass --allow-empty")
    unread = any(gap.source is not Source.POLICY for gap in result.coverage.gaps)
    if unread and not (reader.is_empty or result.files_read or result.findings):
        raise UserError("no file could be read; mend those that are listed")


def _show(screen: Screen, result: Findings) -> None:
    partly = f"Not all was read. Nothing that was read blocks {result.target}."
    screen.verdict(
        result.outcome,
        blocked=f"{count(sum(each.blocks for each in result.findings), 'object')} to fix",
        uncertain=partly if result.files_read else "No verdict: no manifest was read.",
        clear=f"No API in these files blocks {result.target}; {NOT_JUDGED}.",
    )
    screen.line(f"{count(result.files_read, 'file')} of manifests read, for {result.target}.")
    if any(each.blocks and each.replacement for each in result.findings):
        screen.line("`fix`, with the same arguments, prints a diff that rewrites them.")
    if result.coverage.ignored:
        screen.line(result.coverage.ignored)
    for _, group in groupby(result.findings, lambda each: each.api):
        first, *_ = same = list(group)
        screen.rewrite(first.api, first.replacement, first.problem, blocks=first.blocks)
        later = f", and {first.removed_later_in} removes it" if first.removed_later_in else ""
        screen.line(f"{first.message}{later}.")
        screen.items([f"{each.file}:{each.line} {each.object}" for each in same])
        for note in dict.fromkeys(each.note for each in same if each.note):
            screen.line(note)
    screen.gaps(result.coverage)
