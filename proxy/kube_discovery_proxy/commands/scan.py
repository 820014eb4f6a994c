"""`scan`: manifests and charts in files, with no cluster."""

import gc
import os
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import click

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.commands import base, common
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.coverage import Source
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.findings.finding import Problem
from kube_discovery_proxy.findings.question import Question
from kube_discovery_proxy.findings.remedies import FixBump
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.inventory.files import STDIN, FileReader, Options
from kube_discovery_proxy.manifests import walk
from kube_discovery_proxy.output import printing
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.remedies import Invocation
from kube_discovery_proxy.output.screen import progress
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.rendering import crd_files, renderer
from kube_discovery_proxy.scan import scanning
from kube_discovery_proxy.scan.bumps.judging import Review
from kube_discovery_proxy.scan.schemas import ManifestJudge

_FIX_BUMP = (
    "Run this on the branch. It rewrites what it can prove, and says why it leaves the rest:"
)

# A parsed manifest is many small objects, and none of them is in a cycle.
GC_THRESHOLD = 50_000

files = common.together(
    common.option(
        "--ignore", metavar="GLOB", multiple=True, help="Leave out the paths that match. Repeats."
    ),
    common.option("--allow-empty", is_flag=True, help="Do not fail if no manifest is found."),
    click.argument("paths", nargs=-1, metavar="PATH..."),
)


@click.command(
    epilog=common.examples(
        "scan -t 1.32 manifests/ charts/shop",
        "scan --crds new-release/crds/ -o json .",
        "scan --base origin/main",
    )
)
@common.target
@common.vendor_release
@common.base
@click.option("--charts", is_flag=True, help="Also fetch remote charts and bases, and render them.")
@common.output("markdown", "html")
@common.fail_on
@files
def scan(paths: tuple[str, ...], **flags: Any) -> int:
    """Find the removed APIs in files, folders, charts and stdin (-), with no cluster.

    With no target and no vendor's release, it judges for the newest release of Kubernetes.
    """
    gc.set_threshold(GC_THRESHOLD)
    paths = paths_of(paths, flags)
    if flags["base"] is not None:
        return _pull_request({**flags, "paths": paths})
    view, reader, _, schemas = prepare({**flags, "paths": paths}, lifecycle.NEWEST)
    reader.read(paths)
    result = scanning.advised(scanning.make(view, reader, reader.found, schemas))
    ignoring = (f"--ignore={glob}" for glob in flags["ignore"])
    answer = Answer(result, view, Invocation(flags=(*ignoring, *paths)))
    printing.print_in(flags["output"], answer, in_full=flags["fail_on"] == "deprecated")
    check_read(reader, result, flags)
    return common.exit_code_of(result, flags)


def paths_of(given: tuple[str, ...], flags: common.Flags) -> tuple[str, ...]:
    if not given and flags["base"] is None:
        raise click.UsageError("Missing argument 'PATH...'.")
    return given or (os.path.relpath(walk.work_trees([Path.cwd()])[0]),)


def answer_to(review: Review, flags: common.Flags) -> Answer:
    """Give the answer of `--base`, with the command that makes the edits."""
    words = (*(f"--ignore={glob}" for glob in flags["ignore"]), *flags["paths"])
    outdated = {item.kind for _, item in review.outdated}
    remedies = (FixBump(flags["base"]),)
    findings = (
        replace(finding, advice=_FIX_BUMP, remedies=remedies)
        if finding.api in outdated and finding.status is Problem.REMOVED and finding.replacement
        else finding
        for finding in review.result.findings
    )
    result = replace(review.result, findings=tuple(findings))
    return Answer(result, review.view, Invocation(flags=words), base.upgraded(review.bumps))


def _pull_request(flags: common.Flags) -> int:
    if flags["crds"]:
        raise UserError("--base finds the CRDs by itself, so it cannot go with --crds")
    policy = common.read_target(flags, lifecycle.NEWEST).policy
    answer = answer_to(base.review(flags, policy), flags)
    printing.print_in(flags["output"], answer)
    return common.exit_code_of(answer.result, flags)


class Prepared(NamedTuple):
    """What `scan` and `fix` both start from. The reader has not read yet."""

    view: PolicyView
    reader: FileReader
    known: KnownCrds
    schemas: ManifestJudge | None


def prepare(
    flags: common.Flags,
    default: Release | None = None,
    cluster: KnownCrds | None = None,
    view: PolicyView | None = None,
) -> Prepared:
    """Get ready to read files. `cluster` has what a cluster tells of its CRDs, if one is asked."""
    view = view or common.read_target(flags, default)
    # What the target itself deprecates counts too, since the files are to be applied there.
    view = replace(view, server=view.target)

    @cache
    def installed() -> list[Definition]:
        found = list(cluster.installed() if cluster else ())
        if view.policy.upgrade.named:
            return found  # the CRDs of the work tree are the bump's, and are not installed yet
        found += crd_files.in_trees(reader.walk.tops, reader.walk.is_ignored)
        with suppress(UserError):  # the scan reports it
            piped = crd_files.in_text(reader.stdin, STDIN)
            found += (replace(definition, is_installed=True) for definition in piped)
        return found

    known = KnownCrds(
        view.policy.upgrade,
        view.policy.removals,
        installed,
        cluster.by_webhook if cluster else None,
    )
    schemas = ManifestJudge(known) if known.upgrade else None
    fetches = flags.get("charts", False)
    options = Options(
        Question(view, counts_deprecated=flags["fail_on"] == "deprecated"),
        click.get_current_context().with_resource(renderer.started(may_fetch=fetches)),
        progress,
        flags["ignore"],
        flags["allow_empty"],
        fetches,
    )
    reader = FileReader(cache(lambda kind: bool(scanning.of_use(view, kind))), options, schemas)
    return Prepared(view, reader, known, schemas)


def check_read(reader: FileReader, result: Result, flags: common.Flags) -> None:
    if reader.is_empty and not flags["allow_empty"]:
        raise UserError("found no manifest; check the paths or the pipe, or pass --allow-empty")
    unread = reader.unrendered.unread_files or any(
        gap.source != Source.POLICY for gap in result.gaps
    )
    if unread and not (
        reader.is_empty or result.coverage.read.get(Source.FILES) or result.findings
    ):
        raise UserError("no file could be read; repair those that are listed")
