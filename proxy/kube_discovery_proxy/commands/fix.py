"""`fix`: rewrite what `scan` finds."""

import gc
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import click

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.commands import common, scan
from kube_discovery_proxy.convert.converting import Change, Goal
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.fix import diff, writing
from kube_discovery_proxy.fix.files import FileFixer, Fixes
from kube_discovery_proxy.inventory.files import Occurrence
from kube_discovery_proxy.output import documents
from kube_discovery_proxy.output import fixes as fixes_output
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.remedies import Invocation
from kube_discovery_proxy.scan import scanning
from kube_discovery_proxy.text import count


@click.command(epilog=common.examples("fix -t 1.32 manifests/", "fix --upgrade flux=2.8 --write ."))
@common.target
@common.vendor_release
@common.write
# Not also variables, which are meant for `plan`. Unasked, `fix` calls no cluster.
@click.option("--kubeconfig", metavar="PATH", help="Convert through this cluster's webhooks.")
@click.option("--context", metavar="NAME", help="The same, for a context of the usual kubeconfig.")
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
    is_pipe = "-" in paths
    if is_pipe and len(paths) > 1:
        raise UserError("- writes to stdout, so it cannot go with other paths; run fix twice")
    if is_pipe and flags["output"] == "json":
        raise UserError("- writes the manifests to stdout, so it cannot go with -o json")
    view, reader, known, schemas = scan.prepare({**flags, "paths": paths}, cluster=_cluster(flags))

    @cache
    def picks(kind: Kind) -> bool:
        is_flagged = flags["fail_on"] == "deprecated" and uses.is_flagged(view, kind)
        return uses.is_removed(view, kind) or is_flagged

    gc.set_threshold(50_000)  # a large CRD is many small objects, and none of them is in a cycle
    goal = Goal(picks, view.target or lifecycle.NEWEST, flags["allow_group_change"], known)
    fixer = FileFixer(reader, goal, paths)
    if finished := writing.finish_killed_run(fixer.trees, write=flags["write"]):
        click.echo(
            f"Finished a run that was killed, with {count(finished, 'file')} left.", err=True
        )
    fixer.run()
    fixes = fixer.result
    _deliver(fixes, reader.stdin if is_pipe else None, flags)

    before = result = scanning.make(view, reader, reader.found, schemas)
    fixes.changes += _refused_by_schemas(fixes, before)
    is_done = is_pipe or flags["write"]
    if is_done:
        result = scanning.make(view, reader, _left(fixes, reader.found, picks), schemas)
    if flags["output"] == "json":
        document = fixes_output.document(fixes, Answer(result, view, Invocation()))
        documents.dump(document | {"written": is_done}, "json")
    else:
        allows = flags["allow_group_change"]
        fixes_output.show(fixes, result.coverage, is_done=is_done, allows_group_change=allows)
    scan.check_read(reader, before, flags)
    return common.exit_code_of(result, flags)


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


def _refused_by_schemas(fixes: Fixes, scanned: Result) -> list[tuple[str, Change]]:
    """Make a refusal of each object that a new schema does not take, and that has none yet."""
    refused = {(file, change.line) for file, change in fixes.changes if not change.new}
    return [
        (place.file, Change(place.line, place.object, finding.api, None, place.detail))
        for finding in scanned.blockers
        for place in finding.places
        if place.detail and (place.file, place.line) not in refused
    ]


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
