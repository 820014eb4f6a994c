"""`migrate`: move what a cluster has stored off old versions."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import click

from kube_discovery_proxy.commands import cluster, common, connection
from kube_discovery_proxy.coverage import Coverage, Source
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.inventory import owned_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.migrate import crds as crd_migration
from kube_discovery_proxy.migrate import migration
from kube_discovery_proxy.migrate import releases as release_migration
from kube_discovery_proxy.migrate.crds import CrdOptions
from kube_discovery_proxy.migrate.migration import Item, ItemState, Job, Migration
from kube_discovery_proxy.output import documents, migration_table
from kube_discovery_proxy.output.markdown import screen_for
from kube_discovery_proxy.plan import planning
from kube_discovery_proxy.policy import unjudged
from kube_discovery_proxy.serve import state_folder
from kube_discovery_proxy.system import loop
from kube_discovery_proxy.text import clip, printable, suggest

# It gives its items, and what it could not read.
Work = Callable[[Job], Awaitable[tuple[list[Item], Coverage]]]

_shared = common.together(
    connection.cluster,
    connection.http2,
    common.rules,
    common.vendor_release,
    common.base,
    connection.namespaces,
    connection.hub,
    common.write,
    common.option(
        "--backup-dir",
        type=common.PATH,
        help="Where to save what is changed. Default: backups, in the state folder.",
    ),
    connection.state_dir,
    common.output("markdown"),
    common.fail_on,
    connection.logging("warning"),
    click.argument("names", nargs=-1, metavar="[NAME]..."),
)


@click.group(epilog=common.examples("migrate crds", "migrate releases -t 1.25"))
def migrate() -> None:
    """Move CRDs' stored objects and Helm's records off old versions."""


@migrate.command(
    epilog=common.examples("migrate crds", "migrate crds --store v1 --write widgets.example.com")
)
@_shared
@click.option(
    "--allow-field-loss", is_flag=True, help="Go on if a field is erased, after a backup."
)
@click.option(
    "--store", metavar="VERSION", help="First make this the storage version of each named CRD."
)
def crds(names: tuple[str, ...], **flags: Any) -> int:
    """Store the objects of these CRDs anew, with their owners. Default: all that plan finds."""

    options = CrdOptions(bool(names), flags["allow_field_loss"], flags["store"] or "")
    if options.store and not names:
        raise UserError("--store needs the names of the CRDs; `plan` prints the whole command")

    async def work(job: Job) -> tuple[list[Item], Coverage]:
        inventory = job.inventory
        _check_names(names, [crd.name for crd in inventory.crds], inventory, Source.CRDS, "CRD")
        planned = Result() if names else await planning.migrations(inventory)
        chosen = names or _found(inventory, planned)
        items, gap = await crd_migration.migrate_all(job, chosen, options)
        coverage = Coverage(gaps=list(planned.gaps))
        if gap:
            if inventory.expects_removal:
                coverage.gaps.append(gap)
            else:
                coverage.notes.append(gap.message)
        return items, coverage

    sources = (
        [owned_objects.SOURCE] if names else [owned_objects.SOURCE, Source.CRDS, Source.POLICY]
    )
    return _run(work, flags, "CRD", sources)


def _found(inventory: Inventory, planned: Result) -> list[str]:
    """Name the CRDs that `plan` asks to migrate."""
    names = {crd.group_kind: crd.name for crd in inventory.crds}
    return [names[finding.api.group_kind] for finding in planned.findings]


@migrate.command(
    epilog=common.examples("migrate releases -t 1.25", "migrate releases --write shop/web")
)
@_shared
@click.option(
    "--drop-removed", is_flag=True, help="Take out the kinds that are gone with no replacement."
)
def releases(names: tuple[str, ...], **flags: Any) -> int:
    """Convert the records of these Helm releases, each NAME or NAMESPACE/NAME.

    Default: all that plan finds.
    """

    async def work(job: Job) -> tuple[list[Item], Coverage]:
        inventory = job.inventory
        spellings = [
            text for release in inventory.releases for text in (release.name, str(release))
        ]
        _check_names(names, spellings, inventory, Source.HELM_RELEASES, "Helm release")
        named = [
            release
            for release in inventory.releases
            if release.name in names or str(release) in names
        ]
        chosen = named or release_migration.needed(inventory)
        items = await release_migration.migrate_all(job, chosen, drop_removed=flags["drop_removed"])
        return items, Coverage()

    sources = [Source.POLICY] if names else [Source.HELM_RELEASES, Source.POLICY]
    return _run(work, flags, "release", sources)


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def _check_names(
    names: Sequence[str], known: list[str], inventory: Inventory, source: Source, noun: str
) -> None:
    """Refuse an unknown name, and a reading that failed and so found nothing."""
    gaps = [gap.sentence for gap in inventory.coverage.gaps if gap.source == source]
    if gaps and not known:
        raise UserError("\n  ".join([f"no {noun} could be read:", *gaps]))
    for name in names:
        if name not in known:
            hint = suggest(name, known) if 0 < len(known) < 500 else "check its name"
            raise UserError("\n  ".join([f"found no {noun} {clip(name)}; {hint}", *gaps]))
        if known.count(name) > 1:
            raise UserError(f"several namespaces have a {noun} {name}; write NAMESPACE/{name}")


@common.interruptible()
def _run(work: Work, flags: common.Flags, noun: str, sources: Sequence[str]) -> int:
    """Run a migration. A gap in `sources` could hide something that it should have done."""
    connection.start_logging(flags)
    policy = common.read_policy(flags)
    state = flags["state_dir"] or state_folder.default_directory()
    backups = (flags["backup_dir"] or state / "backups").absolute()

    write = flags["write"]

    async def run() -> Migration:
        async with cluster.inventory_of(flags, policy) as (inventory, invocation):
            server = re.sub(r"[:/]", "_", inventory.upstream.endpoint.url.partition("://")[2])
            job = Job(inventory, write, backups / migration.part(server), invocation.spell, _say)
            items, own = await work(job)
        unknown = unjudged.gaps(inventory.view, inventory.groups)
        gaps = inventory.coverage.with_gaps(*own.gaps, *unknown).gaps
        coverage = Coverage(
            gaps=[gap for gap in gaps if gap.source in sources],
            notes=[*inventory.coverage.notes, *own.notes],
        )
        # A trial is also as `plan` sees it. After a write, all that is left is what was refused.
        blocked = any(
            item.state is ItemState.REFUSED or (item.blocks and not write) for item in items
        )
        outcome = coverage.outcome(blocked=blocked)
        return Migration(outcome, write, items, coverage, invocation.cluster)

    result = loop.run(run())
    if screen := screen_for(flags["output"]):
        migration_table.show(screen, result, noun)
    else:
        documents.dump(result, flags["output"])
    return common.exit_code_of(result, flags)
