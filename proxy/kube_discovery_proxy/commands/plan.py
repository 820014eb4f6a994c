"""`plan`: read a cluster, change nothing, and say what a policy would do to it."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import cache, partial
from typing import Any

import click

from kube_discovery_proxy.cluster import catalog
from kube_discovery_proxy.commands import options, output
from kube_discovery_proxy.core import plan as planning
from kube_discovery_proxy.core.errors import UpstreamError
from kube_discovery_proxy.core.plan.usage import Usage
from kube_discovery_proxy.core.policy import Policy
from kube_discovery_proxy.core.policy import file as policyfile
from kube_discovery_proxy.core.release import target_for
from kube_discovery_proxy.core.text import printable
from kube_discovery_proxy.core.verdicts import Judge
from kube_discovery_proxy.credentials.endpoint import Endpoint
from kube_discovery_proxy.runtime import loop
from kube_discovery_proxy.sources.applications import ApplicationReader
from kube_discovery_proxy.upstream.client import Upstream

# An apiserver with thousands of CRDs exposes tens of MiB.
MAX_METRICS_BYTES = 64 << 20


@click.command()
@options.cluster
@options.policy
@options.option(
    "-n",
    "--namespace",
    multiple=True,
    metavar="NAME",
    help="Read applications only here. Repeats. Default: all namespaces.",
)
@options.output("config")
@options.fail_on
@options.logging("warning")
def plan(**flags: Any) -> int:
    """Before deploying: what the policy hides, and what blocks the upgrade.

    With -o config, print the policy with what applications use added to its keep list.
    """
    options.start_logging(flags)
    policy = options.read_policy(flags)
    endpoint = options.read_endpoint(flags)
    judge, usage, metrics = loop.run(_read(endpoint, policy, flags["namespace"]))

    if flags["output"] == "config":
        kept = planning.keeping(judge, usage)
        added = kept.keep[len(judge.policy.keep) :]
        # With the entries for other clusters too, which the judge's policy has set aside.
        click.echo(policyfile.write(replace(policy, keep=(*policy.keep, *added))), nl=False)
        judge = replace(judge, policy=kept)
    result = planning.make(judge, usage, metrics)
    if flags["output"] == "table":
        from kube_discovery_proxy.commands import plan_table

        plan_table.show(result)
    elif flags["output"] == "config":
        for line in (*result.not_read, *result.rule_warnings):
            click.echo(f"Warning: {printable(line)}", err=True)
    else:
        output.dump(result, flags["output"])
    return options.exit_code(flags, blocked=result.blocked, deprecated=result.deprecated)


async def _read(
    endpoint: Endpoint, policy: Policy, namespaces: Sequence[str]
) -> tuple[Judge, Usage, str]:
    async with aclosing(Upstream(endpoint)) as upstream:
        server = await catalog.read_release(upstream)
        policy = policy.for_cluster(endpoint.urls)
        judge = Judge(policy, server=server, target=target_for(server, policy.target_version))
        judge = replace(judge, catalog=await catalog.read_catalog(upstream, judge, everything=True))

        usage = Usage(endpoint.url, cache(partial(planning.concerns, planning.enforcing(judge))))
        await _scan(upstream, usage, namespaces)
        pending = "" if usage.complete else "Name the namespaces that you may read with -n."
        usage.gaps += filter(None, [pending])
        judge = judge.depending_on(replace(usage.needs(), pending=pending))
        return judge, usage, await _metrics(upstream, usage)


async def _scan(upstream: Upstream, usage: Usage, namespaces: Sequence[str]) -> None:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading applications", total=None)

        def advance(read: int, remaining: int) -> None:
            bar.update(task, advance=read, total=bar.tasks[0].completed + read + remaining)

        await ApplicationReader(upstream, usage, advance).run(namespaces)


async def _metrics(upstream: Upstream, usage: Usage) -> str:
    """The apiserver's own, which also know of callers that bypass the proxy."""
    try:
        answer = await upstream.get("/metrics", "text/plain", MAX_METRICS_BYTES)
        if answer.status == 200:
            return answer.body.decode(errors="replace")
        why = "Not allowed to read" if answer.status == 403 else "Could not read"
    except UpstreamError:
        why = "Could not read"
    usage.gaps.append(f"{why} the apiserver's /metrics, which reveal other callers.")
    return ""
