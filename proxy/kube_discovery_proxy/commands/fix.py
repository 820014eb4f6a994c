"""`fix`: rewrite what `scan` finds."""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.commands import base, common, scan
from kube_discovery_proxy.convert.converting import Change, Goal
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.coverage import Source
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.findings.finding import Finding, Problem
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.fix import diff, writing
from kube_discovery_proxy.fix.files import FileFixer, Fixes
from kube_discovery_proxy.inventory.texts import Occurrence
from kube_discovery_proxy.manifests import walk
from kube_discovery_proxy.output import documents
from kube_discovery_proxy.output import fixes as fixes_output
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.remedies import Invocation
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.scan import scanning
from kube_discovery_proxy.text import count


@click.command(
    epilog=common.examples(
        "fix -t 1.32 manifests/",
        "fix --upgrade flux=2.8 --write .",
        "fix --base origin/main --write",
    )
)
@common.target
@common.vendor_release
@common.base
@common.write
# Not also variables, which are meant for `plan`. Unasked, `fix` calls no cluster.
@click.option("--kubeconfig", metavar="PATH", help="Convert through this cluster's webhooks.")
@click.option("--context", metavar="NAME", help="The same, for a context of the usual kubeconfig.")
@click.option("--hub-context", metavar="NAME", help="The hub whose Secret has that --context.")
@click.option(
    "--allow-group-change",
    is_flag=True,
    help="Say that the steps were taken which keep Helm or Flux from deleting such an object.",
)
# Not also a variable, which is meant for results and would take the place of the diff.
@click.option(
    "-o",
    "--output",
    type=common.choice("diff", "json"),
    default="diff",
    help="With json, print each change and refusal in place of the diff.",
)
@common.fail_on
@scan.files
@common.interruptible()
def fix(paths: tuple[str, ...], **flags: Any) -> int:
    """Rewrite the manifests that scan finds: print a diff, or with --write apply it.

    With - it reads stdin, and writes the result to stdout.
    """
    paths = scan.paths_of(paths, flags)
    flags = {**flags, "paths": paths}
    is_pipe = "-" in paths
    if is_pipe and len(paths) > 1:
        raise UserError("- writes to stdout, so it cannot go with other paths; run fix twice")
    if is_pipe and flags["output"] == "json":
        raise UserError("- writes the manifests to stdout, so it cannot go with -o json")
    gc.set_threshold(scan.GC_THRESHOLD)
    _take_turn(flags)
    if flags["base"] is not None:
        return _pull_request(flags)
    prepared = scan.prepare(flags, cluster=_cluster(flags))
    view, reader, _, schemas = prepared
    fixes = _fixes(prepared, paths, flags)
    _deliver(fixes, reader.stdin if is_pipe else None, flags)

    before = result = scanning.make(view, reader, reader.found, schemas)
    fixes.changes += _refused_elsewhere(fixes, before)
    is_done = is_pipe or flags["write"]
    if is_done:
        left = _left(fixes, reader.found, reader.options.asked.is_about)
        result = scanning.make(view, reader, left, schemas)
    _report(fixes, Answer(result, view, Invocation()), flags, is_done=is_done)
    scan.check_read(reader, before, flags)
    return common.exit_code_of(result, flags)


def _take_turn(flags: common.Flags) -> None:
    names = filter(os.path.exists, flags["paths"])
    tops = walk.work_trees(Path(name).resolve() for name in names if name != "-")
    waiting = partial(click.echo, "Waiting for another run of fix in this work tree.", err=True)
    click.get_current_context().with_resource(writing.turn_in(tops, waiting, write=flags["write"]))
    if finished := writing.finish_killed_run(tops, write=flags["write"]):
        click.echo(
            f"Finished a run that was killed, with {count(finished, 'file')} left.", err=True
        )


def _fixes(prepared: scan.Prepared, paths: Sequence[str], flags: common.Flags) -> Fixes:
    view, reader, known, _ = prepared
    picks = cache(reader.options.asked.is_about)
    goal = Goal(picks, view.target or lifecycle.NEWEST, flags["allow_group_change"], known)
    fixer = FileFixer(reader, goal, paths)
    fixer.run()
    return fixer.result


def _pull_request(flags: common.Flags) -> int:
    """Edit the files from which the bumps' clusters get an object in a version that goes."""
    view = common.read_target(flags, lifecycle.NEWEST)
    review = base.review(flags, view.policy)
    fixes = Fixes()
    if paths := [os.path.relpath(path) for path in review.files_to_edit]:
        policy = base.asking_about(view.policy, review.bumps)
        own = PolicyView(replace(policy, target_version=None))
        prepared = scan.prepare({**flags, "paths": paths}, cluster=_cluster(flags), view=own)
        fixes = _fixes(prepared, paths, flags)
    _deliver(fixes, None, flags)
    if fixes.rewrites and flags["write"]:
        review = base.review(flags, view.policy, review.sides.after.fetching_site.renderer)
    fixes.changes += _refused_elsewhere(fixes, review.result)
    answer = scan.answer_to(review, flags)
    _report(fixes, answer, flags, is_done=flags["write"])
    return common.exit_code_of(answer.result, flags)


def _report(fixes: Fixes, answer: Answer, flags: common.Flags, *, is_done: bool) -> None:
    if flags["output"] == "json":
        documents.dump(fixes_output.document(fixes, answer) | {"written": is_done}, "json")
    else:
        fixes_output.show(fixes, answer.result.coverage, is_done=is_done)


def _cluster(flags: common.Flags) -> KnownCrds | None:
    if not (flags["kubeconfig"] or flags["context"]):
        return None
    from kube_discovery_proxy.commands import fix_cluster  # most runs need no client

    return click.get_current_context().with_resource(fix_cluster.connected(flags))


def _deliver(fixes: Fixes, piped: bytes | None, flags: common.Flags) -> None:
    """Write the new contents where they are wanted: to stdout, into the files, or as a diff."""
    if piped is not None:
        sys.stdout.buffer.write(next((rewrite.new for rewrite in fixes.rewrites.values()), piped))
    elif flags["write"]:
        writing.replace_all(fixes.rewrites)
    elif flags["output"] == "diff":
        for file, (old, new) in fixes.rewrites.items():
            sys.stdout.buffer.writelines(diff.unified(file, old, new))
    sys.stdout.buffer.flush()


def _refused_elsewhere(fixes: Fixes, scanned: Result) -> list[tuple[str, Change]]:
    """Make a refusal of each place that blocks, and that no edit and no refusal is about."""
    refused = {(file, change.line) for file, change in fixes.changes if not change.new}
    known = {(file, change.old) for file, change in fixes.changes}
    return [
        (
            place.file,
            Change(place.line, place.object, finding.api, None, place.detail or _cause(finding)),
        )
        for finding in scanned.blockers
        for place in finding.places
        if (place.file, place.line) not in refused
        and (finding.source != Source.FILES or (place.file, finding.api) not in known)
        and finding.status is not Problem.HIDDEN
    ]


def _cause(finding: Finding) -> str:
    return f"{finding.message} {finding.advice}".rstrip(". ")


def _left(fixes: Fixes, found: list[Occurrence], picks: Callable[[Kind], bool]) -> list[Occurrence]:
    """Find the uses that are still there once the changes are made."""
    refused = {
        (Path(file).resolve(), change.old) for file, change in fixes.changes if not change.new
    }
    return [
        use
        for use in found
        if not picks(use.kind) or (Path(use.source).resolve(), use.kind) in refused
    ]
