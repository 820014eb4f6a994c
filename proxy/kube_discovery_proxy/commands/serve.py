"""`serve`, and `init`, which does only its preparation."""

import asyncio
import gc
import shlex
import signal
from dataclasses import replace
from typing import Any

import click

from kube_discovery_proxy import NAME, __version__
from kube_discovery_proxy.commands import common, connection
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint
from kube_discovery_proxy.policy import Deny, Mode, Policy, hiding_less
from kube_discovery_proxy.policy import file as policyfile
from kube_discovery_proxy.policy.file import PolicyError
from kube_discovery_proxy.policy.hiding_less import Notice
from kube_discovery_proxy.serve.listen import access
from kube_discovery_proxy.serve.listen.access import Auth, Listening
from kube_discovery_proxy.serve.metrics import Metrics
from kube_discovery_proxy.serve.proxy import Proxy, running
from kube_discovery_proxy.serve.remote import port
from kube_discovery_proxy.system import loop
from kube_discovery_proxy.system.logs import log
from kube_discovery_proxy.system.supervise import in_background

STILL_SERVING_SECONDS = 600


@click.command(epilog=common.examples("serve", "serve --context staging --exclude extensions"))
@connection.cluster
@connection.http2
@common.policy
@common.remote_clusters
@connection.listening
@connection.monitoring
@common.option(
    "--shutdown-delay",
    type=click.FloatRange(0, 3600),
    default=0,
    metavar="SECONDS",
    help="Keep serving this long after SIGTERM, so that the controller can stop first.",
)
@common.option(
    "--observe-on-bad-policy",
    is_flag=True,
    help="If the policy has mistakes, log them and serve as in observe. For a sidecar.",
)
@connection.logging("info")
def serve(**flags: Any) -> None:
    """Run the proxy."""
    sink = connection.start_logging(flags)
    policy, notices = _read_policy(flags)
    endpoint = connection.read_endpoint(flags)
    if endpoint.in_pod and policy.denies and not policy.target_version:
        # A new pod has no memory of the target, and after an upgrade would move on to the next.
        policy = replace(policy, deny=Deny.NONE)
        notices.append(hiding_less.DENY_OFF)
    listening = connection.read_listening(flags, endpoint)
    if policy.remote_clusters:  # it will issue a certificate for each of them itself
        listening = replace(listening, settings_route=True)
    else:
        listening = replace(listening, issues_in_child=True)
    loop.raise_open_file_limit()
    loop.steady_heap()
    metrics = Metrics(lambda: sink.dropped)
    loop.run(_serve(endpoint, policy, listening, metrics, flags["shutdown_delay"], notices))


@click.command(epilog=common.examples("init --write-kubeconfig proxy.kubeconfig"))
@connection.cluster
@connection.listening
@common.remote_clusters
@connection.logging("info")
def init(**flags: Any) -> None:
    """Write what a client needs to reach the proxy, and exit."""
    connection.start_logging(flags)
    endpoint = connection.read_endpoint(flags)
    listening = connection.read_listening(flags, endpoint)
    if not (listening.port and (listening.kubeconfig or listening.controller_account)):
        raise UserError(
            "init needs --write-kubeconfig or --write-service-account, "
            "and the --port that serve will listen on"
        )
    entry = access.prepare(listening, endpoint, listening.port)
    log.info("initialized", url=entry.url, kubeconfig=str(entry.kubeconfig or ""))


def _read_policy(flags: common.Flags) -> tuple[Policy, list[Notice]]:
    """Give the policy, and a notice if it is not the user's.

    A sidecar that exits takes its controller down, so it may go on and hide nothing.
    """
    try:
        return common.read_policy(flags, lambda text: log.warning("policy_empty", message=text)), []
    except UserError as error:
        if not flags["observe_on_bad_policy"]:
            raise
        for mistake in error.mistakes if isinstance(error, PolicyError) else [str(error)]:
            log.error("policy_mistake", message=mistake)
        # A remote cluster that is no longer covered would lose its prune guard.
        covered = policyfile.split_names(",".join(flags["remote_cluster"]))
        if isinstance(error, PolicyError):
            covered += error.remote_clusters
        return Policy(Mode.OBSERVE, remote_clusters=tuple(covered)), [hiding_less.BAD_POLICY]


async def _serve(
    endpoint: Endpoint,
    policy: Policy,
    listening: Listening,
    metrics: Metrics,
    delay: float,
    notices: list[Notice],
) -> None:
    stop: asyncio.Future[signal.Signals] = asyncio.get_running_loop().create_future()
    main = asyncio.current_task()
    assert main

    def on_signal(number: signal.Signals) -> None:
        if stop.done():
            main.cancel()  # a second signal waits for nothing
        else:
            stop.set_result(number)

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    try:
        async with (
            running(endpoint, policy, listening, metrics) as proxy,
            port.serving(proxy, policy, listening),
            in_background(_say_still_serving(metrics)),
        ):
            _announce(proxy, endpoint, policy, listening)
            for notice in notices:
                proxy.cluster.notices.add(notice)
            gc.freeze()  # what has been imported never becomes garbage
            gc.set_threshold(5000)  # or the objects of 32 requests in flight would keep it busy
            delay = delay if await stop == signal.SIGTERM else 0
            log.info("stopping", delay=delay)
            await asyncio.sleep(delay)
    except asyncio.CancelledError:
        raise click.Abort from None


async def _say_still_serving(metrics: Metrics) -> None:
    """Let a quiet log show how much time it covers, and whether it is whole."""
    while True:
        await asyncio.sleep(STILL_SERVING_SECONDS)
        log.info("still_serving", dropped_log_lines=metrics.dropped_log_lines())


def _announce(proxy: Proxy, endpoint: Endpoint, policy: Policy, listening: Listening) -> None:
    path = proxy.access.kubeconfig
    log.info(
        "serving",
        url=proxy.access.url,
        metrics_url=proxy.metrics_url,
        upstream=endpoint.url,
        auth=listening.auth.value,
        mode=policy.mode.value,
        kubeconfig=str(path or ""),
        version=__version__,
    )
    if path and not endpoint.in_pod:
        token = " --token=YOUR_TOKEN" if listening.auth is Auth.PASSTHROUGH else ""
        click.echo(
            f"The proxy for {endpoint.url} is at {proxy.access.url}. In another terminal:\n\n"
            f"  export KUBECONFIG={shlex.quote(str(path))}\n"
            f"  kubectl api-resources{token}\n"
            f"  {NAME} report --url {proxy.metrics_url}\n"
        )
        if policy.filters and not policy.protect_charts:
            click.echo(
                "protectCharts is off. A chart that tests .Capabilities.APIVersions for a hidden\n"
                "API stops rendering those objects, and an upgrade then deletes them.\n"
            )
