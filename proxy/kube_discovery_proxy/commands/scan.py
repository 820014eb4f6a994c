"""`scan`: manifests and charts in files, with no cluster."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import click

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.definition import Definition
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.commands import common
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.coverage import Source
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.inventory.files import STDIN, FileReader
from kube_discovery_proxy.manifests import walk
from kube_discovery_proxy.output import findings_table
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.remedies import Invocation
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.rendering import crd_files
from kube_discovery_proxy.scan import scanning
from kube_discovery_proxy.scan.schemas import ManifestJudge

files = common.together(
    common.option(
        "--ignore", metavar="GLOB", multiple=True, help="Leave out the paths that match. Repeats."
    ),
    common.option("--allow-empty", is_flag=True, help="Do not fail if no manifest is found."),
    click.argument("paths", nargs=-1, required=True, metavar="PATH..."),
)


@click.command(
    epilog=common.examples(
        "scan -t 1.32 manifests/ charts/shop", "scan --crds new-release/crds/ -o json ."
    )
)
@common.target
@common.vendor_release
@common.output("markdown")
@common.fail_on
@files
def scan(paths: tuple[str, ...], **flags: Any) -> int:
    """Find the removed APIs in files, folders, charts and stdin (-), with no cluster.

    With no target and no vendor's release, it judges for the newest release of Kubernetes.
    """
    view, reader, _, schemas = prepare({**flags, "paths": paths}, lifecycle.NEWEST)
    reader.read(paths)
    result = scanning.advised(scanning.make(view, reader, reader.found, schemas))
    ignoring = (f"--ignore={glob}" for glob in flags["ignore"])
    answer = Answer(result, view, Invocation(flags=(*ignoring, *paths)))
    findings_table.print_in(flags["output"], answer)
    check_read(reader, result, flags)
    return common.exit_code_of(result, flags)


class Prepared(NamedTuple):
    """What `scan` and `fix` both start from. The reader has not read yet."""

    view: PolicyView
    reader: FileReader
    known: KnownCrds
    schemas: ManifestJudge | None


def prepare(
    flags: common.Flags, default: Release | None = None, cluster: KnownCrds | None = None
) -> Prepared:
    """Get ready to read files. `cluster` has what a cluster tells of its CRDs, if one is asked."""
    view = common.read_target(flags, default)
    # What the target itself deprecates counts too, since the files are to be applied there.
    view = replace(view, server=view.target)

    @cache
    def installed() -> list[Definition]:
        paths = (Path(name).resolve() for name in flags["paths"] if name != "-")
        found = list(cluster.installed() if cluster else ())
        found += crd_files.in_trees(walk.work_trees(paths), reader.walk.is_ignored)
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
    reader = FileReader(
        cache(lambda kind: bool(uses.finding(view, kind))),
        view.target or lifecycle.NEWEST,
        flags["ignore"],
        allows_empty=flags["allow_empty"],
        visitor=schemas,
    )
    return Prepared(view, reader, known, schemas)


def check_read(reader: FileReader, result: Result, flags: common.Flags) -> None:
    if reader.is_empty and not flags["allow_empty"]:
        raise UserError("found no manifest; check the paths or the pipe, or pass --allow-empty")
    unread = any(gap.source != Source.POLICY for gap in result.coverage.gaps)
    if unread and not (
        reader.is_empty or result.coverage.read.get(Source.FILES) or result.findings
    ):
        raise UserError("no file could be read; mend those that are listed")
