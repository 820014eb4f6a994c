"""`demo`: the whole story, on a throwaway real apiserver."""

import json
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from kube_discovery_proxy import NAME
from kube_discovery_proxy.commands import common
from kube_discovery_proxy.output.screen import Screen
from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.apiserver import Sandbox, api_of, removed_release
from kube_discovery_proxy.sandbox.proxy import ProxyProcess

RELEASE = "1.21.2"
TARGET = "1.22"
SETTLE_SECONDS = 2
OLD_MANIFEST = """
apiVersion: extensions/v1beta1
kind: Ingress
metadata: {name: shop}
spec:
  backend: {serviceName: shop, servicePort: 80}
"""


@click.command(epilog=common.examples("demo", "demo --keep-running"))
@common.option("--keep-running", is_flag=True, help="Leave it all running, to try kubectl.")
def demo(*, keep_running: bool) -> None:
    """Show the problem and the cure on a throwaway apiserver.

    Fetches etcd and Kubernetes 1.21.2 once (170 MB), and runs them on loopback.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    screen = Screen()
    screen.heading(f"Starting a real Kubernetes {RELEASE}. Its next upgrade is to {TARGET}.")
    with Sandbox(RELEASE) as sandbox:
        screen.line("Its garbage collector watches every kind in discovery, as Argo CD does.")

        screen.heading("1. The garbage collector, connected directly")
        _sweep(screen, sandbox, "direct", sandbox.kubeconfig("direct"))

        upstream = f"--kubeconfig={sandbox.kubeconfig('proxied')}"
        screen.heading("2. The same through the proxy, with default settings")
        with ProxyProcess(sandbox.directory / "default", upstream) as proxy:
            _sweep(screen, sandbox, "proxied", proxy.kubeconfig)

        screen.heading("3. An old manifest, applied through the proxy with --mode compatible")
        with ProxyProcess(sandbox.directory / "old", upstream, "--mode=compatible") as proxy:
            _apply(screen, sandbox, proxy)
            if keep_running:
                _stay(screen, sandbox, proxy)
            else:
                screen.heading(f"To try kubectl on it: {NAME} demo --keep-running")


def _sweep(screen: Screen, sandbox: Sandbox, user: str, kubeconfig: Path) -> None:
    with sandbox.garbage_collector(kubeconfig):
        time.sleep(SETTLE_SECONDS)
    time.sleep(SETTLE_SECONDS)  # 1.21 writes a watch to the audit log only when it ends
    events = sandbox.audit(user)
    watched = {api_of(event) for event in events if event["verb"] == "watch"}
    removed = [event for event in events if removed_release(event) == TARGET]
    screen.line(f"The apiserver's audit log shows {len(watched)} resources watched.")
    screen.line(
        f"Calls to APIs that {TARGET} removes: {len(removed)}", style="red" if removed else "green"
    )
    for (verb, api), calls in Counter((event["verb"], api_of(event)) for event in removed).items():
        screen.line(f"{calls} {verb} {api}", indent=4)
    ingresses = sorted(str(api) for api in watched if api.resource == "ingresses")
    screen.line(f"Ingresses are watched as {' and '.join(ingresses)}.")


def _apply(screen: Screen, sandbox: Sandbox, proxy: ProxyProcess) -> None:
    applied = sandbox.kubectl("apply", "-f", "-", kubeconfig=proxy.kubeconfig, stdin=OLD_MANIFEST)
    screen.line(f"kubectl: {applied.stdout.strip()}")

    def creations() -> list[dict[str, Any]]:
        return [event for event in proxy.events("flagged_request") if event["verb"] == "create"]

    screen.line("The proxy's log names the caller and the cure:")
    click.echo(json.dumps(proxy.wait_for(creations)[0], indent=2))


def _stay(screen: Screen, sandbox: Sandbox, proxy: ProxyProcess) -> None:
    screen.heading("Still running, until Ctrl-C. In another terminal:")
    folders = (binaries.kubernetes("kubectl", RELEASE).parent, Path(sys.executable).parent)
    click.echo(
        f"  export KUBECONFIG={proxy.kubeconfig}\n"
        f"  export PATH={':'.join(map(str, folders))}:$PATH\n"
        "  kubectl get ingresses.v1beta1.extensions shop\n"
        f"  {NAME} report --url {proxy.metrics_url}\n"
        f"  {NAME} plan --kubeconfig {sandbox.kubeconfig()}"
    )
    with suppress(KeyboardInterrupt):
        signal.pause()
