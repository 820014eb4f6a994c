"""`plan`: read a cluster, change nothing, and say what stands in the way of an upgrade."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from kube_discovery_proxy.commands import base, cluster, common, connection, judging
from kube_discovery_proxy.commands.judging import Planned, Planner
from kube_discovery_proxy.commands.reaching import Connections
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.findings import fleet
from kube_discovery_proxy.findings.finding import Note
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.gitops.destination import ClusterNames
from kube_discovery_proxy.inventory import hub as hubs
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.inventory.hub import Hub
from kube_discovery_proxy.output import printing
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.remedies import Invocation
from kube_discovery_proxy.output.screen import progress
from kube_discovery_proxy.plan import keeping, planning
from kube_discovery_proxy.policy import Policy, advice, catalog
from kube_discovery_proxy.policy import file as policyfile
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.rendering import renderer
from kube_discovery_proxy.system import loop
from kube_discovery_proxy.text import clip, count, some, suggest


@click.command(
    epilog=common.examples(
        "plan -t 1.32",
        "plan --upgrade flux=2.8",
        "plan --crds new-release/crds/",
        "plan --base origin/main --all-clusters -o html",
    )
)
@connection.clusters
@connection.http2
@common.policy
@common.vendor_release
@common.base
@connection.namespaces
@common.option(
    "--project",
    metavar="NAME",
    multiple=True,
    help="Keep only the share of this project of Argo CD's. Repeats.",
)
@common.option(
    "--charts/--no-charts",
    default=None,
    help="Render each application's charts, before and after. Default: if an API goes.",
)
@connection.hub
@common.output("markdown", "html", "config")
@common.fail_on
@connection.logging("warning")
def plan(**flags: Any) -> int:
    """Say what blocks an upgrade of Kubernetes or of a vendor's CRDs.

    With -o config, print the policy with what applications depend on added to its keep list.
    """
    connection.start_logging(flags)
    policy = common.read_policy(flags)
    choosing = {"config", *common.POLICY_FLAGS.values()} - {"target_version"}
    asker = planning.Asker(
        has_policy=any(flags.get(name) not in (None, (), []) for name in choosing),
        has_piped_crds=len(cluster.crd_paths(flags)) < len(flags["crds"]),
        counts_deprecated=flags["fail_on"] == "deprecated",
    )
    with renderer.started(may_fetch=True) as own:
        review = base.review(flags, policy, own) if flags["base"] is not None else None
        result = loop.run(_plan(Planner(flags, policy, asker, own, review)))
    return common.exit_code_of(result, flags)


async def _plan(planner: Planner) -> Result:
    flags = planner.flags
    contexts = list(dict.fromkeys(flags["context"]))
    is_fleet = flags["all_clusters"] or len(contexts) > 1
    if is_fleet and flags["output"] == "config":
        raise UserError("-o config is for one cluster; give one --context, and no --all-clusters")
    connections = Connections(flags)
    async with connections.stack:
        if is_fleet:
            answer = await _of_a_fleet(planner, connections, contexts)
        else:
            upstream, hub = await connections.one(contexts[0] if contexts else None)
            if flags["output"] == "config":
                inventory, _ = await planner.read(upstream, hub, progress)
                return await _print_policy(inventory, planner.policy, planner.asker)
            answer = _of_one(planner, await planner.one(upstream, hub))
    with_changes = planner.asker.has_policy and not is_fleet
    printing.print_in(flags["output"], answer, with_changes=with_changes)
    return answer.result


def _of_one(planner: Planner, planned: Planned) -> Answer:
    judged, view, invocation, elsewhere = planned
    assert view
    assert invocation
    if not elsewhere:  # or the project may be one that has all its Applications there
        _check_projects(planner.flags["project"], judged.projects)
    whole = Result.merge(planner.of_the_repository(), judged.result)
    return _shared(planner, Answer(whole, view, invocation, clusters=[judged], elsewhere=elsewhere))


async def _of_a_fleet(planner: Planner, connections: Connections, contexts: list[str]) -> Answer:
    flags = planner.flags
    hub = None
    if flags["all_clusters"] and len(contexts) > (0 if flags["hub_context"] else 1):
        raise UserError("--all-clusters takes the hub alone, by one --context or --hub-context")
    if flags["all_clusters"] or flags["hub_context"]:
        hub = await connections.hub(flags["hub_context"] or next(iter(contexts), None))
        await catalog.read_release(hub.upstream)  # a hub that is down is an error, and no gap
        hub = await hubs.with_applications(hub, flags["namespace"], progress)
    if hub and flags["all_clusters"]:
        members = connections.all_of(hub)
    else:
        members = [connections.named(context, hub) for context in contexts]
    if flags["project"] and hub and hub.held and hub.held.is_complete:
        projects = {member.name: judging.projects_on(member, hub) for member in members}
        _check_projects(flags["project"], frozenset().union(*projects.values()))
        members = [m for m in members if not projects[m.name].isdisjoint(flags["project"])]

    planned = await planner.several(connections, hub, members)
    judged = [own.judged for own in planned]
    if all(own.view for own in planned):
        _check_projects(flags["project"], frozenset().union(*(own.projects for own in judged)))
    whole = Result.merge(
        planner.of_the_repository(), fleet.merged(judged), _of_the_hub(hub, planned, flags)
    )
    views = [own.view for own in planned if own.view] or [PolicyView(planner.policy)]
    invocations = {own.judged.name: own.invocation for own in planned if own.invocation}
    answer = Answer(
        whole,
        views[0],
        Invocation(count(len(judged), "cluster"), members=invocations),
        clusters=judged,
        is_fleet=True,
        targets=sorted({view.target for view in views if view.target}),
    )
    return _shared(planner, answer)


def _of_the_hub(hub: Hub | None, planned: list[Planned], flags: common.Flags) -> Result:
    notes = []
    by_secret = [
        p.judged.name
        for p in planned
        if p.invocation and not p.invocation.has_context and p.judged.result.blockers
    ]
    if by_secret:
        notes.append(
            f"Reached by the hub's Secrets: {some(by_secret, 3)}. Our commands work as they are "
            "printed, but one for kubectl needs a context of that name."
        )
    if hub and hub.held and flags["all_clusters"] and not (hub.gaps or flags["project"]):
        known = ClusterNames.local(hub.upstream.endpoint.url)
        known = replace(
            known, servers=(*known.servers, *(d.server for d in hub.destinations))
        ).resolve(hub.destinations)
        held = hub.held.by_destination.items()
        lost = [item.title for d, own in held if not known.holds(d) for item in own.items]
        if lost:
            notes.append(f"Argo CD knows no cluster for {some(lost, 3)}, so they were not judged.")
    return Result(gaps=hub.gaps if hub else (), notes=tuple(map(Note, notes)))


def _check_projects(wanted: Sequence[str], known: frozenset[str]) -> None:
    """Refuse a project with no Application, whose empty share would pass for an all-clear."""
    for name in wanted:
        if name not in known:
            hint = suggest(name, sorted(known)) if known else "give --hub-context or --all-clusters"
            raise UserError(f"no Application that was read is of the project {clip(name)}; {hint}")


def _shared(planner: Planner, answer: Answer) -> Answer:
    """Name the bumps, and keep the share that is asked for."""
    if planner.review:
        answer = replace(answer, upgrades=base.upgraded(planner.review.bumps))
    projects = planner.flags["project"]
    if not projects:
        return answer
    clusters = [replace(own, result=fleet.share(own.result, projects)) for own in answer.clusters]
    return replace(
        answer,
        result=fleet.share(answer.result, projects),
        clusters=clusters,
        projects=projects,
        unowned=fleet.share(answer.result, [fleet.NO_PROJECT]).findings,
    )


async def _print_policy(inventory: Inventory, given: Policy, asker: planning.Asker) -> Result:
    """Print the policy that keeps what is in use, and plan by that policy."""
    view = inventory.view
    kept = keeping.policy_for(inventory)
    # With the entries for other clusters too, which the view's policy has set aside.
    keep = (*given.keep, *kept.keep[len(view.policy.keep) :])
    click.echo(policyfile.write(replace(kept, keep=keep, exclude=given.exclude)), nl=False)
    inventory = replace(inventory, view=replace(view, policy=kept))
    result = await planning.make(planning.as_the_proxy_sees(inventory), asker)
    for gap in result.gaps:
        common.warn(gap.sentence)
    for warning in advice.warnings(kept, view.catalog):
        common.warn(warning.sentence)
    return result
