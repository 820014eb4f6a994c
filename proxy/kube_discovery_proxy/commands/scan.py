"""`scan`: manifests and charts in files, with no cluster."""

import shlex
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import click

from kube_discovery_proxy import NAME
from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.crds import Definition
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.check import scan as scanning
from kube_discovery_proxy.check.manifest_schemas import ManifestJudge
from kube_discovery_proxy.commands import common
from kube_discovery_proxy.convert.vendors import KnownCrds
from kube_discovery_proxy.coverage import Source
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.findings import uses
from kube_discovery_proxy.findings.finding import Result
from kube_discovery_proxy.inventory.files import STDIN, FileReader
from kube_discovery_proxy.manifests import walk
from kube_discovery_proxy.output import documents, findings_table
from kube_discovery_proxy.output.markdown import screen_for
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.rendering import crd_files

_FIX = "`fix`, with the same arguments, prints a diff that rewrites them."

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
    view, reader, _ = prepare({**flags, "paths": paths}, lifecycle.NEWEST)
    reader.read(paths)
    result = scanning.make(view, reader, reader.found)
    ignoring = (f"--ignore={glob}" for glob in flags["ignore"])
    scanning.point_to_vendors(result, shlex.join([NAME, "scan", *ignoring, *paths]))
    for each in result.blockers:
        if each.replacement:
            each.advice = f"{each.advice} {_FIX}".strip()
    if screen := screen_for(flags["output"]):
        findings_table.show(screen, result)
    else:
        documents.dump(result.document(), flags["output"])
    check_read(reader, result, flags)
    return common.exit_code_of(result, flags)


def prepare(
    flags: common.Flags, default: Release | None = None
) -> tuple[PolicyView, FileReader, KnownCrds]:
    view = common.read_target(flags, default)
    # What the target itself deprecates counts too, since the files are to be applied there.
    view = replace(view, server=view.target)
    wanted = cache(lambda kind: bool(uses.finding(view, kind)))
    target = view.target or lifecycle.NEWEST
    reader = FileReader(wanted, target, flags["ignore"], flags["allow_empty"])

    @cache
    def installed() -> list[Definition]:
        paths = (Path(name).resolve() for name in flags["paths"] if name != "-")
        found = list(crd_files.in_trees(walk.work_trees(paths), reader.walk.is_ignored))
        with suppress(UserError):  # the scan reports it
            piped = crd_files.in_text(reader.stdin, STDIN)
            found += (replace(each, is_installed=True) for each in piped)
        return found

    known = KnownCrds(view.policy.upgrade, view.policy.removals, installed)
    reader.schemas = ManifestJudge(known) if known.upgrade else None
    return view, reader, known


def check_read(reader: FileReader, result: Result, flags: common.Flags) -> None:
    if reader.is_empty and not flags["allow_empty"]:
        raise UserError("found no manifest; check the paths or the pipe, or pass --allow-empty")
    unread = any(gap.source != Source.POLICY for gap in result.coverage.gaps)
    if unread and not (
        reader.is_empty or result.coverage.read.get(Source.FILES) or result.findings
    ):
        raise UserError("no file could be read; mend those that are listed")
