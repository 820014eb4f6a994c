"""`demo`: an upgrade of Kubernetes and one of a vendor's chart, on throwaway real apiservers."""

import json
import signal
import sys
import textwrap
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from kube_discovery_proxy import NAME
from kube_discovery_proxy.commands import common
from kube_discovery_proxy.output.screen import Screen
from kube_discovery_proxy.sandbox import binaries, vendor
from kube_discovery_proxy.sandbox.apiserver import Sandbox, api_of, removed_release
from kube_discovery_proxy.sandbox.proxy import ProxyProcess

RELEASE = "1.21.2"
TARGET = "1.22"
CURRENT = "1.34.3"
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
    """Show the problem and the cure on throwaway apiservers.

    Fetches etcd, Helm, and Kubernetes 1.21.2 and 1.34.3 once, and runs them on loopback. Needs git.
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
            _vendor_upgrade(screen)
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


def _vendor_upgrade(screen: Screen) -> None:
    screen.heading(f"Starting a real Kubernetes {CURRENT}, with a vendor's chart and one Queue.")
    screen.line(f"The chart's release {vendor.NEW} moves its CRD from templates/ to crds/.")
    with Sandbox(CURRENT) as sandbox:
        broker = vendor.Vendor(sandbox.directory)
        screen.heading(f"4. A pull request bumps the chart: {NAME} scan --base main")
        scanned = broker.run(sys.executable, "-m", "kube_discovery_proxy", "scan", "--base=main")
        click.echo(textwrap.indent(scanned.stdout + scanned.stderr, "  "), nl=False)
        screen.line(f"It exits {scanned.returncode}.")

        screen.heading("5. helm upgrade all the same, with no proxy")
        _upgrade(screen, sandbox, broker, sandbox.kubeconfig("direct"))

        screen.heading("6. The same upgrade through the proxy, with default settings")
        upstream = f"--kubeconfig={sandbox.kubeconfig('proxied')}"
        with ProxyProcess(sandbox.directory / "guard", upstream) as proxy:
            _upgrade(screen, sandbox, broker, proxy.kubeconfig)
            refusal = proxy.wait_for(lambda: proxy.events("delete_refused"))[0]
            screen.line(f"{refusal['message']} {refusal['next_step']}")


def _upgrade(screen: Screen, sandbox: Sandbox, broker: vendor.Vendor, kubeconfig: Path) -> None:
    def deletes() -> int:
        events = [*sandbox.audit("direct"), *sandbox.audit("proxied")]
        return sum(
            event["verb"] == "delete" and event["objectRef"].get("name") == vendor.CRD_NAME
            for event in events
        )

    broker.install_old(sandbox.kubeconfig())
    sandbox.apiserver.wait_for(
        lambda: sandbox.kubectl("apply", "-f-", stdin=vendor.QUEUE, check=False).returncode == 0
    )
    earlier = deletes()
    screen.line(f"Helm exits {broker.try_new(kubeconfig)}.")
    time.sleep(SETTLE_SECONDS)  # the apiserver removes a CRD's objects in the background
    screen.line(f"Deletes of the CRD in the apiserver's audit log: {deletes() - earlier}")
    if sandbox.kubectl("get", f"{vendor.CRD_NAME}/orders", check=False).returncode:
        screen.line("The Queue `orders` is gone.", style="red")
    else:
        screen.line("The Queue `orders` is still there.", style="green")


def _stay(screen: Screen, sandbox: Sandbox, proxy: ProxyProcess) -> None:
    screen.heading(f"Kubernetes {RELEASE} is still running, until Ctrl-C. In another terminal:")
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
