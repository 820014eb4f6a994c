"""`run`: one command through a private proxy."""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from yarl import URL

from kube_discovery_proxy import NAME
from kube_discovery_proxy.commands import common, connection, report
from kube_discovery_proxy.errors import UpstreamError, UserError
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint
from kube_discovery_proxy.kube.credentials.execplugin import owns_terminal
from kube_discovery_proxy.policy import Mode, Policy
from kube_discovery_proxy.serve.listen.access import Auth, Listening
from kube_discovery_proxy.serve.metrics import Metrics
from kube_discovery_proxy.serve.proxy import Proxy, running
from kube_discovery_proxy.system import loop
from kube_discovery_proxy.traffic.report import Report

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# A shell's exit code for a child that a signal ended is this plus its number.
_SIGNALLED = 128


@click.command(
    epilog=common.examples("run -t 1.25 -- helm upgrade shop ./chart"),
    context_settings={"allow_interspersed_args": False},
)
@connection.cluster
@connection.http2
@common.policy
@common.vendor_release
@common.output("markdown")
@common.option(
    "--output-file",
    type=click.File("w", encoding="utf-8", lazy=False),
    metavar="PATH",
    help="Write the report here, apart from what the command prints.",
)
@common.fail_on
@connection.logging("error")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], **flags: Any) -> int:
    """Run one command through a private proxy, then print what was flagged.

    The report goes to stderr. If the command fails, so does this, with the same exit code.

    It only watches, unless it is given a mode, a rule, --deny or a policy. The prune guard is on
    all the same. This is no dry run: the command's writes reach the cluster.
    """
    connection.start_logging(flags)
    policy = common.read_policy(flags)
    if not any(flags[name] for name in ("config", "mode", "exclude", "keep", "deny")):
        # A program that is not shown an API does not call it, and the call would go unreported.
        policy = replace(policy, mode=Mode.OBSERVE, keep_in_use=False)
    endpoint = connection.read_endpoint(flags)
    with tempfile.TemporaryDirectory(prefix=f"{NAME}-") as folder:
        listening = Listening(
            state_dir=Path(folder),
            auth=Auth.default_for(endpoint),
            kubeconfig=Path(folder, "kubeconfig"),
            # So that the command's own --context still works, and no other does.
            context=endpoint.context or NAME,
            service_account_dir=flags["service_account_dir"],
            http2=endpoint.http2,
        )
        loop.raise_open_file_limit()
        code, result = loop.run(_run(command, endpoint, policy, listening))
    with redirect_stderr(flags["output_file"] or sys.stderr):
        verdict = report.show(result, flags, stderr=True)
    return code or verdict


async def _run(
    command: tuple[str, ...], endpoint: Endpoint, policy: Policy, listening: Listening
) -> tuple[int, Report]:
    child: asyncio.subprocess.Process | None = None
    main = asyncio.current_task()
    assert main

    def on_signal(number: int) -> None:
        if child is None or child.returncode is not None:
            main.cancel()
        elif not (number in _FROM_KEYBOARD and owns_terminal()):  # else the child got it too
            with suppress(ProcessLookupError):
                child.send_signal(number)

    for number in _PASSED_ON:
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    try:
        async with running(endpoint, policy, listening, Metrics()) as proxy:
            await proxy.cluster.refresh()  # an unreachable cluster ends the run before it starts
            await proxy.cluster.ready.wait()
            _forget_discovery(proxy)
            try:
                child = await _start(command, proxy, listening)
                code = await child.wait()
            finally:
                _forget_discovery(proxy)
    except asyncio.CancelledError:
        raise click.Abort from None
    except UpstreamError:
        raise click.exceptions.Exit(common.Exit.ERROR) from None  # the log has said why
    return code if code >= 0 else _SIGNALLED - code, proxy.cluster.report()


async def _start(
    command: tuple[str, ...], proxy: Proxy, listening: Listening
) -> asyncio.subprocess.Process:
    env = {
        **os.environ,
        "KUBECONFIG": str(proxy.access.kubeconfig),
        "KUBECACHEDIR": str(listening.state_dir / "cache"),
        "KUBE_DISCOVERY_PROXY_URL": proxy.metrics_url,
    }
    try:
        return await asyncio.create_subprocess_exec(*command, env=env)
    except OSError as error:
        raise UserError(f"cannot run {command[0]}: {error.strerror}; check it and PATH") from None


def _forget_discovery(proxy: Proxy) -> None:
    """Older clients ignore KUBECACHEDIR, and keep discovery by host and port."""
    url = URL(proxy.access.url)
    cache = Path(os.environ.get("HOME", ""), ".kube/cache/discovery", f"{url.host}_{url.port}")
    shutil.rmtree(cache, ignore_errors=True)
