"""The result of `migrate`, for people."""

from kube_discovery_proxy.migrate.migration import Item, ItemState, Migration
from kube_discovery_proxy.output.screen import Screen
from kube_discovery_proxy.text import count, some


def show(screen: Screen, result: Migration, noun: str) -> None:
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
        _item(screen, item, is_written=result.written)
    screen.gaps(result.coverage)


def _item(screen: Screen, item: Item, *, is_written: bool) -> None:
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
    elif item.backup and is_written and not item.restore:
        screen.line(f"Those objects are saved in {item.backup}.")
