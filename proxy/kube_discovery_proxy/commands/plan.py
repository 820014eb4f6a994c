"""`plan`: read a cluster, change nothing, and say what a policy would do to it."""

from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from functools import cache, partial
from typing import Any

import click

from kube_discovery_proxy.cluster import catalog
from kube_discovery_proxy.commands import common, connection, output, plan_table
from kube_discovery_proxy.commands.markdown import screen_for
from kube_discovery_proxy.commands.screen import progress
from kube_discovery_proxy.core import plan as planning
from kube_discovery_proxy.core.coverage import Lack, Source
from kube_discovery_proxy.core.errors import UpstreamError
from kube_discovery_proxy.core.plan.crds import deprecated_kinds
from kube_discovery_proxy.core.plan.invocation import Invocation
from kube_discovery_proxy.core.plan.usage import Usage
from kube_discovery_proxy.core.policy import Policy
from kube_discovery_proxy.core.policy import file as policyfile
from kube_discovery_proxy.core.policy.verdicts import Judge
from kube_discovery_proxy.core.release import target_for
from kube_discovery_proxy.credentials.endpoint import Endpoint
from kube_discovery_proxy.runtime import loop
from kube_discovery_proxy.sources import charts, custom_objects, helm_releases, objects
from kube_discovery_proxy.sources.gitops import ARGO_CD, FLUX, ApplicationReader, without_helm
from kube_discovery_proxy.upstream.client import Upstream

# An apiserver with thousands of CRDs exposes tens of MiB.
MAX_METRICS_BYTES = 64 << 20


@click.command()
@connection.cluster
@connection.http2
@common.policy
@connection.namespaces
@common.option(
    "--charts",
    is_flag=True,
    help="Also fetch each Application's charts, with your git and helm, to see what they test for.",
)
@connection.hub
@common.output("markdown", "config")
@common.fail_on
@connection.logging("warning")
def plan(**flags: Any) -> int:
    """Before deploying: what the policy hides, and what blocks the upgrade.

    With -o config, print the policy with what applications depend on added to its keep list.
    """
    connection.start_logging(flags)
    policy, endpoint = common.read_policy(flags), connection.read_endpoint(flags)
    invocation = connection.read_invocation(flags, endpoint, policy)
    judge, usage, metrics = loop.run(read_cluster(endpoint, policy, flags, invocation))
    if flags["charts"]:
        with progress("Reading charts") as advance:
            usage.charts = charts.read(usage, advance)

    if flags["output"] == "config":
        kept = planning.keeping(judge, usage)
        # With the entries for other clusters too, which the judge's policy has set aside.
        keep = (*policy.keep, *kept.keep[len(judge.policy.keep) :])
        click.echo(policyfile.write(replace(kept, keep=keep, exclude=policy.exclude)), nl=False)
        judge = replace(judge, policy=kept)
    pending = "" if usage.complete else 'See "Not read".'
    result = planning.make(
        judge.depending_on(replace(usage.needs(), pending=pending)), usage, metrics
    )
    if screen := screen_for(flags["output"]):
        plan_table.show(result, screen)
    elif flags["output"] == "config":
        gaps = (gap.sentence for gap in result.coverage.gaps)
        for line in (*gaps, *result.rule_warnings):
            common.warn(line)
    else:
        output.dump(result, flags["output"])
    return common.exit_code_of(result, flags)


async def read_cluster(
    endpoint: Endpoint, policy: Policy, flags: common.Flags, invocation: Invocation
) -> tuple[Judge, Usage, str]:
    async with aclosing(Upstream(endpoint)) as upstream:
        judge, usage = await read_uses(upstream, policy, flags, invocation)
        await custom_objects.read_owners(upstream, usage, judge)
        await objects.read_request_counts(upstream, usage, judge)
        return judge, usage, await _metrics(upstream, usage)


async def read_uses(
    upstream: Upstream, policy: Policy, flags: common.Flags, invocation: Invocation
) -> tuple[Judge, Usage]:
    """Discovery, CRDs, applications and Helm releases."""
    endpoint, namespaces = upstream.endpoint, flags.get("namespace") or ()
    usage = Usage(endpoint.url, invocation=invocation, charted=[] if flags.get("charts") else None)
    async with AsyncExitStack() as stack:
        hub = upstream
        if flags.get("hub_context"):
            at_hub = connection.read_endpoint({**flags, "context": flags["hub_context"]})
            hub = await stack.enter_async_context(aclosing(Upstream(at_hub)))
            await objects.read_names(hub, usage, endpoint.context)
        server = await catalog.read_release(upstream)
        policy = policy.for_cluster(usage.cluster.in_rules)
        judge = Judge(policy, server=server, target=target_for(server, policy.target_version))
        judge = replace(judge, catalog=await catalog.read_catalog(upstream, judge, everything=True))

        if hub is upstream and ARGO_CD.group in judge.catalog:
            await objects.read_own_names(upstream, usage)
        await objects.read_crds(upstream, usage)
        deprecated = deprecated_kinds(usage.crds)
        usage.detailed = cache(
            partial(planning.concerns, planning.enforcing(judge), deprecated=deprecated)
        )
        here = namespaces if hub is upstream else ()
        source = Source.HELM_RELEASES if here else Source.APPLICATIONS
        await objects.check_namespaces(hub, namespaces, source, usage.coverage)
        with progress("Reading applications") as advance:
            expected = judge.catalog if hub is upstream else [ARGO_CD.group]
            await ApplicationReader(hub, usage, advance, [ARGO_CD], expected).run(namespaces)
            settings = {each.settings_namespace for each in usage.charted or ()}
            usage.without_helm = await without_helm(hub, settings)
            if hub is not upstream and not (usage.cluster.names or usage.applications):
                message = f"Nothing that was read on the hub names this cluster, {endpoint.url}."
                remedy = "Check --hub-context, or name this context as the hub names the cluster."
                usage.coverage.miss(Source.CLUSTER_SECRETS, Lack.EMPTY, message, remedy)
            await ApplicationReader(upstream, usage, advance, FLUX, judge.catalog).run(here)
    stored_in = [namespace for namespace, _ in usage.stand_ins.values()]
    await helm_releases.read(upstream, usage, here and [*here, *stored_in])
    return judge, usage


async def _metrics(upstream: Upstream, usage: Usage) -> str:
    """The apiserver's own, which also know of callers that bypass the proxy."""
    try:
        answer = await upstream.get("/metrics", "text/plain", MAX_METRICS_BYTES)
        if answer.status == 200 and b"apiserver_" in answer.body:
            return answer.body.decode(errors="replace")
        forbidden = answer.status == 403
    except UpstreamError:
        forbidden = False
    why = "Not allowed to read" if forbidden else "Could not read"
    usage.coverage.notes.append(
        f"{why} the apiserver's /metrics. They count calls; `report --audit-log` names callers."
    )
    return ""
