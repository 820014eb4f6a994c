"""OpenShift's APIRequestCounts, which name the callers of the last 24 hours."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from kube_discovery_proxy.apis import warning
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.coverage import Coverage
from kube_discovery_proxy.findings.finding import Evidence, Finding, Note, Place, Problem, Step
from kube_discovery_proxy.inventory import listed
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.kube.metadata import Metadata
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.text import clip, count
from kube_discovery_proxy.traffic.ledger import Caller

_COUNTS = Api("apiserver.openshift.io", "v1", "apirequestcounts")
_LISTED = listed.Listed(_COUNTS, "request_counts", "which name other callers")


class _UserCount(msgspec.Struct, rename="camel"):
    username: str = ""
    user_agent: str = ""
    request_count: int = 0


class _NodeCount(msgspec.Struct, rename="camel"):
    by_user: list[_UserCount] | None = None


class _Hour(msgspec.Struct, rename="camel"):
    by_node: list[_NodeCount] | None = None


class _CountStatus(msgspec.Struct, rename="camel"):
    removed_in_release: str = ""
    request_count: int = 0
    current_hour: _Hour = msgspec.field(default_factory=_Hour)
    last24h: list[_Hour] | None = None


class ApiRequestCount(msgspec.Struct):
    """OpenShift's count of the calls to one API. Its name is resource.version.group."""

    metadata: Metadata
    status: _CountStatus = msgspec.field(default_factory=_CountStatus)


def _by_caller(hours: list[_Hour]) -> Counter[Caller]:
    counts: Counter[Caller] = Counter()
    for node in (node for hour in hours for node in hour.by_node or ()):
        for user in node.by_user or ():
            counts[Caller(clip(user.username), clip(user.user_agent))] += user.request_count
    return counts


async def check(inventory: Inventory) -> list[Evidence]:
    if _COUNTS.group not in inventory.view.catalog:
        return []
    coverage = Coverage()
    evidence: list[Evidence] = []
    async for item in listed.read(inventory.upstream, _LISTED, ApiRequestCount, coverage):
        evidence += _judge(inventory.view, item)
    return [*coverage.gaps, *evidence]


def _judge(view: PolicyView, item: ApiRequestCount) -> Iterator[Evidence]:
    resource, _, rest = item.metadata.name.partition(".")
    version, _, group = rest.partition(".")
    api = Api(group, version, resource)
    status = item.status
    announced = warning.release_in(status.removed_in_release)
    ending = view.removals.ending(api, view.kind(api), announced)
    if not (ending and (ending.is_due or announced)):
        return
    # The current hour is also one of the 24, though it can be written there a little later.
    counts = _by_caller(status.last24h or []) | _by_caller([status.current_hour])
    counts += Counter({Caller("", ""): status.request_count - counts.total()})
    places = tuple(
        Place(last_writer=_name(caller), detail=count(calls, "call"))
        for caller, calls in counts.most_common()
        if not caller.is_kubernetes_own
    )
    if places:
        yield Finding(
            api=api.kind(resource),
            status=Problem.REMOVED if ending.is_due else Problem.DEPRECATED,
            removed_by=ending.by,
            removed_in=ending.release,
            blocks=ending.is_due,
            step=Step.MOVE_WRITERS,
            action=f"Stop the calls to {api}",
            message=f"It {ending.words}. OpenShift has counted these in the last 24 hours.",
            places=places,
        )
    elif counts:
        yield Note(f"Only Kubernetes' own controllers call {api}, and they need no fix.")


def _name(caller: Caller) -> str:
    return " as ".join(part for part in (caller.user_agent, caller.user) if part)
