"""`migrate`: move what a cluster has stored off old versions."""

import re
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import click

from kube_discovery_proxy.commands import cluster, common, connection
from kube_discovery_proxy.coverage import Coverage, Source
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.inventory import owned_objects
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.helm_releases import Revision
from kube_discovery_proxy.migrate import crds as crd_migration
from kube_discovery_proxy.migrate import migration, owners, release_conversion, storing
from kube_discovery_proxy.migrate import releases as release_migration
from kube_discovery_proxy.migrate.crds import CrdMigration
from kube_discovery_proxy.migrate.migration import Item, ItemState, Migration
from kube_discovery_proxy.migrate.releases import ReleaseMigration
from kube_discovery_proxy.output import documents
from kube_discovery_proxy.output.markdown import screen_for
from kube_discovery_proxy.output.screen import Screen, progress, some
from kube_discovery_proxy.policy import unjudged
from kube_discovery_proxy.serve import state_folder
from kube_discovery_proxy.system import loop
from kube_discovery_proxy.text import clip, count, printable, suggest

Work = Callable[[Inventory, Path], Awaitable[list[Item]]]

_shared = common.together(
    connection.cluster,
    connection.http2,
    common.policy,
    common.vendor_release,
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

    async def work(inventory: Inventory, backups: Path) -> list[Item]:
        _check_names(names, [crd.name for crd in inventory.crds], inventory, Source.CRDS, "CRD")
        chosen = names or await crd_migration.needed(inventory)
        write, allows, store = flags["write"], flags["allow_field_loss"], flags["store"]
        items = {name: Item(name) for name in chosen}
        for name in items if store else ():  # all of them first, so that it waits only once
            items[name] = await storing.store(
                inventory, name, store, backups if allows else None, write=write
            )
        with progress("Migrating objects") as advance:
            run = CrdMigration(inventory, write, allows, backups, advance, _say).run
            for name, item in items.items():
                if item.state not in (ItemState.REFUSED, ItemState.WOULD_MIGRATE):
                    items[name] = await run(name, is_named=bool(names))
        await owners.move(inventory, list(items.values()), store, write=write)
        return list(items.values())

    if flags["store"] and not names:
        raise UserError("--store needs the names of the CRDs; `plan` prints the whole command")
    return _run(
        work, flags, "CRD", [owned_objects.SOURCE] + [Source.CRDS, Source.POLICY] * (not names)
    )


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

    async def work(inventory: Inventory, backups: Path) -> list[Item]:
        def is_old(revisions: list[Revision]) -> bool:
            kinds = {kind for each in revisions for kind, _ in each.objects}
            return any(release_conversion.is_old(inventory.view, kind) for kind in kinds)

        old = {name: is_old(h.current + h.earlier) for name, h in inventory.releases.items()}
        spellings = [name for release in old for name in (release[1], "/".join(release))]
        _check_names(names, spellings, inventory, Source.HELM_RELEASES, "Helm release")
        chosen = [r for r in old if {r[1], "/".join(r)} & set(names) or (old[r] and not names)]
        write, drop = flags["write"], flags["drop_removed"]
        known = await release_migration.known_crds(inventory)
        run = ReleaseMigration(inventory, known, write, drop, backups, _say).run
        items = []
        with progress("Migrating releases") as advance:
            for release in chosen:
                items.append(await run(*release))
                items[-1].blocks = is_old(inventory.releases[release].current)
                advance(1, len(chosen) - len(items))
        return items

    return _run(
        work, flags, "release", (Source.POLICY,) if names else (Source.HELM_RELEASES, Source.POLICY)
    )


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

    async def run() -> tuple[list[Item], Inventory]:
        async with cluster.inventory_of(flags, policy) as inventory:
            server = re.sub(r"[:/]", "_", inventory.upstream.endpoint.url.partition("://")[2])
            return await work(inventory, backups / migration.part(server)), inventory

    items, inventory = loop.run(run())
    gaps = *inventory.coverage.gaps, *unjudged.gaps(inventory.view, inventory.groups)
    coverage, invocation = (
        Coverage(gaps=[g for g in gaps if g.source in sources], notes=inventory.coverage.notes),
        inventory.invocation,
    )
    # A trial is also as `plan` sees it. After a write, all that is left is what was refused.
    blocked = any(i.state is ItemState.REFUSED or (i.blocks and not flags["write"]) for i in items)
    result = Migration(
        coverage.outcome(blocked=blocked), flags["write"], items, coverage, invocation.cluster
    )
    if screen := screen_for(flags["output"]):
        _show(screen, result, noun)
    else:
        documents.dump(result, flags["output"])
    return common.exit_code_of(result, flags)


def _show(screen: Screen, result: Migration, noun: str) -> None:
    states = [item.state for item in result.items]
    done = count(
        states.count(ItemState.MIGRATED if result.written else ItemState.WOULD_MIGRATE), noun
    )
    done += " migrated" if result.written else " to migrate"
    summary = f"{done}, and {states.count(ItemState.REFUSED)} refused"
    screen.verdict(
        result.outcome,
        blocked=summary,
        uncertain=f"Not all was read. {summary}.",
        clear=f"{summary}.",
    )
    screen.line(f"The cluster is {result.cluster}.")
    if ItemState.WOULD_MIGRATE in states:
        screen.line("Nothing was changed. Give --write to do it.")
    for item in result.items:
        style = "red" if item.state is ItemState.REFUSED else ""
        screen.heading(f"{item.state.replace('_', ' ').capitalize()}: {item.name}", style)
        if item.summary:
            screen.line(item.summary)
        screen.items(item.problems)
        screen.items(item.warnings)
        if item.kept:
            screen.line(
                "These get helm.sh/resource-policy=keep, so that Helm cannot delete them for "
                f"their change of group: {some(item.kept)}. If you later take one out of the "
                "chart, this lets Helm delete it again:"
            )
            screen.command("\n".join(item.unkeep))
        if item.restore and item.state is not ItemState.REFUSED:
            screen.line("This puts back each old record that Helm has not written since:")
            screen.command(item.restore)
        elif item.backup and result.written and not item.restore:
            screen.line(f"Those objects are saved in {item.backup}.")
    screen.gaps(result.coverage)
