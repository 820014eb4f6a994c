"""`fix`: rewrite what `scan` finds."""

import gc
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import click

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.lifecycle import parse_kind
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.check import scan as scanning
from kube_discovery_proxy.commands import common, scan
from kube_discovery_proxy.convert import converting
from kube_discovery_proxy.convert.converting import Change, Goal
from kube_discovery_proxy.coverage import Coverage
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Result
from kube_discovery_proxy.fix import diff, writing
from kube_discovery_proxy.fix.files import FileFixer, Fixes
from kube_discovery_proxy.output import documents
from kube_discovery_proxy.output.screen import Screen
from kube_discovery_proxy.text import count


@click.command(epilog=common.examples("fix -t 1.32 manifests/", "fix --upgrade flux=2.8 --write ."))
@common.target
@common.vendor_release
@common.write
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
    if (is_pipe := "-" in paths) and len(paths) > 1:
        raise UserError("- writes to stdout, so it cannot go with other paths; run fix twice")
    if is_pipe and flags["output"] == "json":
        raise UserError("- writes the manifests to stdout, so it cannot go with -o json")
    view, reader, known = scan.prepare({**flags, "paths": paths})

    @cache
    def picks(kind: Kind) -> bool:
        is_flagged = flags["fail_on"] == "deprecated" and uses.finding(view.unfiltered, kind)
        return uses.is_removed(view, kind) or bool(is_flagged)

    gc.set_threshold(50_000)  # a large CRD is many small objects, and none of them is in a cycle
    goal = Goal(picks, view.target or lifecycle.NEWEST, flags["allow_group_change"], known)
    fixer = FileFixer(reader, goal, paths)
    if finished := writing.finish_killed_run(fixer.trees, write=flags["write"]):
        click.echo(
            f"Finished a run that was killed, with {count(finished, 'file')} left.", err=True
        )
    fixer.run()
    rewrites = fixer.result.rewrites
    if is_pipe:
        sys.stdout.buffer.write(next((each.new for each in rewrites.values()), reader.stdin))
    elif flags["write"]:
        writing.replace_all(rewrites)
    elif flags["output"] == "diff":
        for file, (old, new) in rewrites.items():
            sys.stdout.buffer.writelines(diff.unified(file, old, new))
    sys.stdout.buffer.flush()
    before = result = scanning.make(view, reader, reader.found)
    decided = {(file, change.line) for file, change in fixer.result.changes if not change.new}
    fixer.result.changes += (
        (place.file, Change(place.line, place.object, parse_kind(each.api), None, place.detail))
        for each in before.blockers
        for place in each.places
        if place.detail and (place.file, place.line) not in decided
    )
    if is_done := is_pipe or flags["write"]:
        refused = {(Path(f).resolve(), c.old) for f, c in fixer.result.changes if not c.new}
        left = [
            each
            for each in reader.found
            if not picks(each.kind) or (Path(each.source).resolve(), each.kind) in refused
        ]
        result = scanning.make(view, reader, left)
    if flags["output"] == "json":
        documents.dump(_document(fixer.result, result) | {"written": is_done}, "json")
    else:
        allows = flags["allow_group_change"]
        _show(fixer.result, result.coverage, is_done=is_done, allows_group_change=allows)
    scan.check_read(reader, before, flags)
    return common.exit_code_of(result, flags)


def _document(fixes: Fixes, result: Result) -> dict[str, Any]:
    changes = [
        {
            "file": file,
            "line": change.line,
            "object": change.title,
            "is_reference": change.is_reference,
            "api": str(change.old),
            "replacement": str(change.new or ""),
            "refused": change.reason,
        }
        for file, change in fixes.changes
    ]
    return result.document() | {"changes": changes}


def _show(fixes: Fixes, coverage: Coverage, *, is_done: bool, allows_group_change: bool) -> None:
    screen = Screen(stderr=True)
    fixed = [(file, change) for file, change in fixes.changes if change.new]
    refused = [(file, change) for file, change in fixes.changes if not change.new]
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
    reasons = defaultdict[str, list[str]](list)
    for file, change in refused:
        reasons[change.reason].append(f"{file}:{change.line} {change.title} ({change.old})")
    for reason, places in sorted(reasons.items(), key=lambda each: -len(each[1])):
        screen.heading(f"Refused {len(places)}: {reason}.", "red")
        screen.items(places)
    if not allows_group_change and any(converting.moves_group(change) for _, change in fixed):
        screen.heading("Objects move to another group", "yellow")
        screen.line(
            "Argo CD and kubectl keep such an object, and nothing here shows that Flux applies it. "
            "If Flux does, from another repository, first annotate it with "
            "kustomize.toolkit.fluxcd.io/prune=disabled, and let that sync."
        )
    if any(change.old not in lifecycle.BY_KIND for _, change in fixed):
        screen.line(
            "Read the vendor's release notes: its controller may refuse what its CRDs allow."
        )
    screen.gaps(coverage)
