"""`plan`: read a cluster, change nothing, and say what stands in the way of an upgrade."""

from dataclasses import replace
from typing import Any

import click

from kube_discovery_proxy.commands import cluster, common, connection
from kube_discovery_proxy.findings.result import Result
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.output import findings_table
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.plan import keeping, planning
from kube_discovery_proxy.policy import Policy, advice
from kube_discovery_proxy.policy import file as policyfile
from kube_discovery_proxy.system import loop


@click.command(
    epilog=common.examples(
        "plan -t 1.32", "plan --upgrade flux=2.8", "plan --crds new-release/crds/ --charts"
    )
)
@connection.cluster
@connection.http2
@common.policy
@common.vendor_release
@connection.namespaces
@common.option(
    "--charts",
    is_flag=True,
    help="Also render each Application's charts, with your git and helm, before and after.",
)
@connection.hub
@common.output("markdown", "config")
@common.fail_on
@connection.logging("warning")
def plan(**flags: Any) -> int:
    """Say what blocks an upgrade of Kubernetes or of a vendor's CRDs.

    With -o config, print the policy with what applications depend on added to its keep list.
    """
    connection.start_logging(flags)
    return common.exit_code_of(loop.run(_plan(flags)), flags)


async def _plan(flags: common.Flags) -> Result:
    policy = common.read_policy(flags)
    choosing = {"config", *common.POLICY_FLAGS.values()} - {"target_version"}
    asker = planning.Asker(
        has_policy=any(flags.get(name) not in (None, (), []) for name in choosing),
        has_piped_crds=len(cluster.crd_paths(flags)) < len(flags["crds"]),
    )
    async with cluster.inventory_of(flags, policy) as (inventory, invocation):
        if flags["output"] == "config":
            return await _print_policy(inventory, policy, asker)
        inventory = planning.as_the_proxy_sees(inventory)
        result = await planning.make(inventory, asker)
    answer = Answer(result, inventory.view, invocation)
    findings_table.print_in(flags["output"], answer, with_changes=asker.has_policy)
    return result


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
