"""`report`: who still calls what, from a running proxy."""

import http.client
import urllib.request
from typing import Any

import click
import msgspec

from kube_discovery_proxy.commands import options, output
from kube_discovery_proxy.core.errors import UserError
from kube_discovery_proxy.core.flagging import Status
from kube_discovery_proxy.core.report import Report

TIMEOUT_SECONDS = 10


@click.command()
@options.option("--url", metavar="URL", default="http://127.0.0.1:7080", help="The metrics port.")
@options.output()
@options.fail_on
def report(**flags: Any) -> int:
    """From a running proxy: who still calls what."""
    return show(_fetch(flags["url"]), flags)


def show(result: Report, flags: options.Flags, *, stderr: bool = False) -> int:
    """Print a report, and return the exit code that it calls for."""
    if flags["output"] == "table":
        from kube_discovery_proxy.commands import report_table

        report_table.show(result, stderr=stderr)
    else:
        output.dump(result, flags["output"], stderr=stderr)
    deprecated = any(row.status is Status.DEPRECATED for row in result.apis)
    return options.exit_code(flags, blocked=bool(result.blockers), deprecated=deprecated)


def _fetch(base: str) -> Report:
    url = base.rstrip("/").removesuffix("/report") + "/report"
    url = url if "://" in url else f"http://{url}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=TIMEOUT_SECONDS) as response:
            return msgspec.json.decode(response.read(), type=Report)
    except (OSError, ValueError, http.client.HTTPException, msgspec.DecodeError) as error:
        raise UserError(
            f"no report at {url}: {getattr(error, 'reason', error)}; pass the proxy's metrics port "
            "with --url, on loopback (for a sidecar, `kubectl port-forward POD 7080` first)"
        ) from None
