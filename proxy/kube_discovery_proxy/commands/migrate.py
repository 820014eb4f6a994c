"""`migrate`: move what a cluster has stored off old versions."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

import click

from kube_discovery_proxy.commands import common, connection, output, plan
from kube_discovery_proxy.commands.markdown import screen_for
from kube_discovery_proxy.commands.screen import Screen, progress, some
from kube_discovery_proxy.core.coverage import Coverage, Source
from kube_discovery_proxy.core.errors import UserError
from kube_discovery_proxy.core.plan import crds as definitions
from kube_discovery_proxy.core.plan import uses
from kube_discovery_proxy.core.plan.usage import Usage
from kube_discovery_proxy.core.policy import unjudged
from kube_discovery_proxy.core.policy.verdicts import Judge
from kube_discovery_proxy.core.text import clip, count, printable, suggest
from kube_discovery_proxy.mend import migration
from kube_discovery_proxy.mend.crds import CrdMigration
from kube_discovery_proxy.mend.migration import Item, Migration, State
from kube_discovery_proxy.mend.releases import ReleaseMigration
from kube_discovery_proxy.runtime import loop
from kube_discovery_proxy.server import state_folder
from kube_discovery_proxy.sources import custom_objects
from kube_discovery_proxy.upstream.client import Upstream

Work = Callable[[Upstream, Judge, Usage, Path], Awaitable[list[Item]]]

_shared = common.together(
    connection.cluster,
    connection.http2,
    common.policy,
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


@click.group()
def migrate() -> None:
    """Move CRDs' stored objects and Helm's records off old versions."""


@migrate.command()
@_shared
@click.option(
    "--allow-field-loss", is_flag=True, help="Go on if a field is erased, after a backup."
)
def crds(names: tuple[str, ...], **flags: Any) -> int:
    """Store the objects of these CRDs anew, with their owners. Default: all that plan finds."""

    async def work(upstream: Upstream, judge: Judge, usage: Usage, backups: Path) -> list[Item]:
        known, chosen = [crd.name for crd in usage.crds], names
        if not names:
            await custom_objects.read_owners(upstream, usage, judge)
            found = definitions.stored_versions(judge, usage.crds, usage.invocation)
            chosen = (*(each.crd for each in found), *(each.crd for each in usage.stale_owners))
        _check_names(names, known, usage, Source.CRDS, "CRD")
        with progress("Migrating objects") as advance:
            run = CrdMigration(
                upstream,
                judge,
                usage,
                flags["write"],
                flags["allow_field_loss"],
                backups,
                advance,
                _say,
            ).run
            return [await run(name, is_named=bool(names)) for name in dict.fromkeys(chosen)]

    return _run(work, flags, "CRD", () if names else (Source.CRDS, Source.POLICY))


@migrate.command()
@_shared
@click.option(
    "--drop-removed", is_flag=True, help="Take out the kinds that are gone with no replacement."
)
def releases(names: tuple[str, ...], **flags: Any) -> int:
    """Convert the records of these Helm releases, each NAME or NAMESPACE/NAME.

    Default: all that plan finds.
    """

    async def work(upstream: Upstream, judge: Judge, usage: Usage, backups: Path) -> list[Item]:
        old = {
            release: [
                each for each in revisions if any(uses.is_removed(judge, k) for k in each.kinds)
            ]
            for release, revisions in sorted(usage.revisions.items())
        }
        spellings = [name for release in old for name in (release[1], "/".join(release))]
        _check_names(names, spellings, usage, Source.HELM_RELEASES, "Helm release")
        chosen = [r for r in old if {r[1], "/".join(r)} & set(names) or (old[r] and not names)]
        write, drop = flags["write"], flags["drop_removed"]
        run = ReleaseMigration(upstream, judge, usage, write, drop, backups, _say).run
        items = []
        with progress("Migrating releases") as advance:
            for release in chosen:
                items.append(await run(*release))
                items[-1].blocks = any(revision.is_current for revision in old[release])
                advance(1, len(chosen) - len(items))
        return items

    return _run(
        work, flags, "release", (Source.POLICY,) if names else (Source.HELM_RELEASES, Source.POLICY)
    )


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def _check_names(
    names: Sequence[str], known: list[str], usage: Usage, source: Source, noun: str
) -> None:
    """To have read none of them must not pass for having nothing to do."""
    gaps = [gap.sentence for gap in usage.coverage.gaps if gap.source is source]
    if gaps and not known:
        raise UserError("\n  ".join([f"no {noun} could be read:", *gaps]))
    for name in names:
        if name not in known:
            hint = suggest(name, known) if 0 < len(known) < 500 else "check its name"
            raise UserError("\n  ".join([f"found no {noun} {clip(name)}; {hint}", *gaps]))
        if known.count(name) > 1:
            raise UserError(f"several namespaces have a {noun} {name}; write NAMESPACE/{name}")


@common.interruptible()
def _run(work: Work, flags: common.Flags, noun: str, sources: Sequence[Source]) -> int:
    """`sources` are those whose gaps could hide something that should have been migrated."""
    connection.start_logging(flags)
    policy, endpoint = common.read_policy(flags), connection.read_endpoint(flags)
    invocation = connection.read_invocation(flags, endpoint, policy)
    backups = (
        flags["backup_dir"] or (flags["state_dir"] or state_folder.default_directory()) / "backups"
    )
    backups = backups.absolute() / migration.part(
        re.sub(r"[:/]", "_", endpoint.url.partition("://")[2])
    )

    async def run() -> tuple[list[Item], Coverage]:
        async with aclosing(Upstream(endpoint)) as upstream:
            judge, usage = await plan.read_uses(upstream, policy, flags, invocation)
            items = await work(upstream, judge, usage, backups)
        gaps = *usage.coverage.gaps, *unjudged.gaps(judge, usage.groups)
        return items, Coverage(gaps=[gap for gap in gaps if gap.source in sources])

    items, coverage = loop.run(run())
    # A trial is also as `plan` sees it. After a write, all that is left is what was refused.
    blocked = any(i.state is State.REFUSED or (i.blocks and not flags["write"]) for i in items)
    result = Migration(
        coverage.outcome(blocked=blocked), flags["write"], items, coverage, invocation.cluster
    )
    if screen := screen_for(flags["output"]):
        _show(screen, result, noun)
    else:
        output.dump(result, flags["output"])
    return common.exit_code_of(result, flags)


def _show(screen: Screen, result: Migration, noun: str) -> None:
    states = [item.state for item in result.items]
    done = count(states.count(State.MIGRATED if result.written else State.WOULD_MIGRATE), noun)
    done += " migrated" if result.written else " to migrate"
    summary = f"{done}, and {states.count(State.REFUSED)} refused"
    screen.verdict(
        result.outcome,
        blocked=summary,
        uncertain=f"Not all was read. {summary}.",
        clear=f"{summary}.",
    )
    screen.line(f"The cluster is {result.cluster}.")
    if State.WOULD_MIGRATE in states:
        screen.line("Nothing was changed. Give --write to do it.")
    for item in result.items:
        style = "red" if item.state is State.REFUSED else ""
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
        if item.restore and item.state is not State.REFUSED:
            screen.line("This puts back each old record that Helm has not written since:")
            screen.command(item.restore)
        elif item.backup and result.written and not item.restore:
            screen.line(f"Those objects are saved in {item.backup}.")
    screen.gaps(result.coverage)
