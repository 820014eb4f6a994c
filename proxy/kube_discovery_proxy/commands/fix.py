"""`fix`: rewrite what `scan` finds."""

import gc
import sys
from functools import cache
from itertools import groupby
from typing import Any

import click

from kube_discovery_proxy.commands import common, scan
from kube_discovery_proxy.commands.screen import Screen
from kube_discovery_proxy.core.api import Kind
from kube_discovery_proxy.core.convert import mending
from kube_discovery_proxy.core.convert.mending import Goal
from kube_discovery_proxy.core.coverage import Coverage
from kube_discovery_proxy.core.errors import UserError
from kube_discovery_proxy.core.plan import findings
from kube_discovery_proxy.core.plan.uses import is_removed, judge_use
from kube_discovery_proxy.core.policy import unjudged
from kube_discovery_proxy.core.text import count
from kube_discovery_proxy.mend import diff, writing
from kube_discovery_proxy.mend.files import FileMender, Mended


@click.command()
@common.target
@common.write
@click.option(
    "--allow-group-change",
    is_flag=True,
    help="Say that the steps were taken which keep Helm or Flux from deleting such an object.",
)
@common.fail_on
@scan.files
@common.interruptible()
def fix(paths: tuple[str, ...], **flags: Any) -> int:
    """Rewrite the manifests that scan finds: print a diff, or with --write apply it.

    With - it reads stdin, and writes the result to stdout.
    """
    if (is_pipe := "-" in paths) and len(paths) > 1:
        raise UserError("- writes to stdout, so it cannot go with other paths; run fix twice")
    judge, reader = scan.prepare(flags)
    assert judge.target

    @cache
    def picks(kind: Kind) -> bool:
        use = judge_use(judge, kind, {})
        return is_removed(judge, kind) or bool(
            use and use.deprecated and flags["fail_on"] == "deprecated"
        )

    gc.set_threshold(50_000)  # a large CRD is many small objects, and none of them is in a cycle
    mender = FileMender(reader, Goal(picks, judge.target, flags["allow_group_change"]), paths)
    if finished := writing.finish_killed_run(mender.trees, write=flags["write"]):
        click.echo(
            f"Finished a run that was killed, with {count(finished, 'file')} left.", err=True
        )
    mender.run()
    rewrites = mender.result.rewrites
    if is_pipe:
        sys.stdout.buffer.write(next((each.new for each in rewrites.values()), reader.stdin))
    elif flags["write"]:
        writing.replace_all(rewrites)
    else:
        for file, (old, new) in rewrites.items():
            sys.stdout.buffer.writelines(diff.unified(file, old, new))
    sys.stdout.buffer.flush()
    reader.coverage.gaps += unjudged.gaps(judge, reader.groups)
    result = findings.make(judge, reader.found, reader.coverage)
    is_done = is_pipe or flags["write"]
    _show(
        mender.result,
        reader.coverage,
        is_done=is_done,
        allows_group_change=flags["allow_group_change"],
    )
    scan.check_read(reader, result, flags)
    if is_done:
        refused = {change.old for _, change in mender.result.changes if not change.new}
        left = [each for each in reader.found if each.kind in refused or not picks(each.kind)]
        result = findings.make(judge, left, reader.coverage)
    return common.exit_code_of(result, flags)


def _show(mended: Mended, coverage: Coverage, *, is_done: bool, allows_group_change: bool) -> None:
    screen = Screen(stderr=True)
    fixed = [(file, change) for file, change in mended.changes if change.new]
    refused = [(file, change) for file, change in mended.changes if not change.new]
    objects = sum(not change.is_reference for _, change in fixed)
    what = count(objects, "object")
    what += f" and {count(len(fixed) - objects, 'reference')}" if len(fixed) > objects else ""
    files = count(len({file for file, _ in fixed}), "file")
    style = "red" if refused else "yellow" if coverage.gaps else "green"
    screen.heading(
        f"{'Fixed' if is_done else 'Can fix'} {what} in {files}, and refused {len(refused)}.", style
    )
    if fixed and not is_done:
        screen.line("Nothing was changed. Give --write, or pass the diff to `git apply`.")
    if coverage.ignored:
        screen.line(coverage.ignored)
    for kind, group in groupby(
        sorted(refused, key=lambda each: each[1].old), lambda each: each[1].old
    ):
        screen.heading(f"Refused: {kind}", "red")
        for file, change in group:
            screen.item(f"{file}:{change.line} {change.title}: {change.reason}.")
    if not allows_group_change and any(mending.moves_group(change) for _, change in fixed):
        screen.heading("Objects move to another group", "yellow")
        screen.line(
            "Argo CD and kubectl keep such an object, and nothing here shows that Flux applies it. "
            "If Flux does, from another repository, first annotate it with "
            "kustomize.toolkit.fluxcd.io/prune=disabled, and let that sync."
        )
    screen.gaps(coverage)
