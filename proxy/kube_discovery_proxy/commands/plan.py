"""`plan`: read a cluster, change nothing, and say what stands in the way of an upgrade."""

from dataclasses import replace
from typing import Any

import click

from kube_discovery_proxy.check import plan as planning
from kube_discovery_proxy.commands import cluster, common, connection
from kube_discovery_proxy.findings.finding import Result
from kube_discovery_proxy.output import documents, findings_table
from kube_discovery_proxy.output.markdown import screen_for
from kube_discovery_proxy.policy import advice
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
    async with cluster.inventory_of(flags, policy) as inventory:
        if flags["output"] == "config":
            view, kept = inventory.view, planning.keeping(inventory)
            # With the entries for other clusters too, which the view's policy has set aside.
            keep = (*policy.keep, *kept.keep[len(view.policy.keep) :])
            click.echo(policyfile.write(replace(kept, keep=keep, exclude=policy.exclude)), nl=False)
            inventory.view = replace(view, policy=kept)
        result = await planning.make(inventory)

    if screen := screen_for(flags["output"]):
        findings_table.show(screen, result, with_changes=inventory.invocation.has_policy)
    elif flags["output"] == "config":
        mistakes = (each.sentence for each in advice.warnings(kept, view.catalog))
        for sentence in (*(gap.sentence for gap in result.coverage.gaps), *mistakes):
            common.warn(sentence)
    else:
        documents.dump(result.document(), flags["output"])
    return result
