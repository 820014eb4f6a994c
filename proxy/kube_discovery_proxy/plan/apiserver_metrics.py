"""The apiserver's own /metrics, which count the calls of anyone, and name nobody."""

import re

from kube_discovery_proxy.apis import warning
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.findings.finding import Note
from kube_discovery_proxy.inventory.cluster import Inventory

# An apiserver with thousands of CRDs exposes tens of MiB.
MAX_BYTES = 64 << 20

_REQUESTED = re.compile(r"^apiserver_requested_deprecated_apis\{(.*)\} 1$", re.MULTILINE)
_NAMES_THEM = "`report --audit-log` names callers."


async def check(inventory: Inventory) -> list[Note]:
    try:
        answer = await inventory.upstream.get("/metrics", "text/plain", MAX_BYTES)
    except UpstreamError:
        answer = None
    if not (answer and answer.status == 200 and b"apiserver_" in answer.body):
        why = "Not allowed to read" if answer and answer.status == 403 else "Could not read"
        return [Note(f"{why} the apiserver's /metrics. They count calls; {_NAMES_THEM}")]
    view = inventory.view
    due = set()
    for line in _REQUESTED.findall(answer.body.decode(errors="replace")):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', line))
        api = Api(*(labels.get(name, "") for name in Api._fields))
        announced = warning.release_in(labels.get("removed_release"))
        ending = view.removals.ending(api, view.kind(api), announced)
        if ending and ending.is_due:
            due.add(str(api))
    if not due:
        return []
    text = (
        f"Since this apiserver started, someone has called {', '.join(sorted(due))}, which the "
        f"target removes. {_NAMES_THEM}"
    )
    # OpenShift's counts know who that was, and so whether it matters.
    return [Note(text, is_deprecation="apiserver.openshift.io" not in view.catalog)]
