"""What a policy does to a cluster's discovery."""

from collections.abc import Iterator

import msgspec

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.policy.verdicts import PolicyView, State

_TWIN_RISK = "Argo CD can prune the live objects under their new name; turn protectCharts on."


class DiscoveryChange(msgspec.Struct, frozen=True):
    group: str
    version: str
    # `*` where a whole version is dropped unread.
    resource: str
    kind: str
    verdict: State
    reason: str
    warning: str = ""


def changes(view: PolicyView) -> Iterator[DiscoveryChange]:
    # A chart entry leads Argo CD to the live object, which it then does not take for another.
    risk = "" if view.policy.protect_charts else _TWIN_RISK
    for group in view.catalog:
        for version, (listed, verdicts) in view.group(group).items():
            if not listed and not verdicts:
                rule = view.policy.excluding(group, version)
                reason = f"exclude: {rule.text}" if rule else "not preferred (strict)"
                risky = rule and any(
                    api.group_version == (group, version) for api in lifecycle.TWINS
                )
                warning = risk if risky else ""
                yield DiscoveryChange(group, version, "*", "*", State.HIDDEN, reason, warning)
            for name, verdict in verdicts.items():
                if verdict.state is not State.SHOWN:
                    api = Api(group, version, name)
                    risky = verdict.hidden and verdict.by_rule and view.is_twin(api)
                    warning = risk if risky else ""
                    yield DiscoveryChange(
                        *api, view.kind(api), verdict.state, verdict.reason, warning
                    )
