"""`report`: who still calls what, from a running proxy."""

import http.client
import re
import urllib.request
from datetime import UTC, datetime, timedelta
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from kube_discovery_proxy.commands import common
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.output import documents, report_table
from kube_discovery_proxy.output.markdown import screen_for
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.traffic import audit_logs
from kube_discovery_proxy.traffic.report import Report

TIMEOUT_SECONDS = 10


_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _duration(text: str) -> timedelta:
    if not re.fullmatch(r"([0-9]{1,4}[smhdw]){1,5}", text.lower()):
        raise ValueError(f"{clip(text)!r} is no duration; write it like 90m, 12h or 30d")
    parts = re.findall(r"(\d+)(\D)", text.lower())
    return sum((timedelta(**{_UNITS[unit]: int(number)}) for number, unit in parts), timedelta())


@click.command(epilog=common.examples("report --since 30d", "report -t 1.32 --audit-log audit.log"))
@common.option("--url", metavar="URL", default="http://127.0.0.1:7080", help="The metrics port.")
@common.option(
    "--audit-log",
    metavar="FILE",
    multiple=True,
    help="Read an audit log, or the proxy's own JSON log; - is stdin. Repeats. Needs a target.",
)
@common.option(
    "--since",
    type=_duration,
    metavar="DURATION",
    help="Count only the callers last seen within this time, such as 12h or 30d.",
)
@common.target
@common.vendor_release
@common.output("markdown")
@common.fail_on
def report(**flags: Any) -> int:
    """Say who still calls what, from a running proxy or an audit log."""
    given = click.get_current_context().get_parameter_source
    if flags["audit_log"]:
        result = audit_logs.read(flags["audit_log"], common.read_target(flags))
    elif ParameterSource.COMMANDLINE in map(given, ("target_version", "config", "crds", "upgrade")):
        raise UserError(
            "a proxy reports for its own target; -t, --config, --crds and --upgrade need "
            "--audit-log, which also takes the proxy's own log"
        )
    else:
        result = _fetch(flags["url"])
    if flags["since"] is not None:
        now = datetime.now(UTC).replace(microsecond=0)
        result = result.since(now - flags["since"], now)
    return show(result, flags)


def show(result: Report, flags: common.Flags, *, stderr: bool = False) -> int:
    """Print a report, and return the exit code that it calls for."""
    if screen := screen_for(flags["output"], stderr=stderr):
        report_table.show(screen, result)
    else:
        documents.dump(result, flags["output"], stderr=stderr)
    return common.exit_code_of(result, flags)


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
