"""An aggregated document in its groups, so that a change to one group costs the work of one."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from kube_discovery_proxy.apis.names import Group
from kube_discovery_proxy.kube import discovery
from kube_discovery_proxy.policy import filtered
from kube_discovery_proxy.policy.verdicts import PolicyView, VersionVerdict


@dataclass(slots=True)
class _Part:
    name: str
    group: Group
    # By what it was last filtered, and what was left. Nothing is left of a hidden group.
    verdicts: tuple[Mapping[str, VersionVerdict], bool] | None = None
    filtered: msgspec.Raw | None = None


class _Items(msgspec.Struct):
    items: list[msgspec.Raw] | None


class AggregatedDocument:
    def __init__(self, body: bytes, earlier: "AggregatedDocument | None" = None) -> None:
        """Read the groups that differ from the earlier ones, or raise `UnreadableError`."""
        known = earlier._parts if earlier else {}
        self._fields = discovery.parse(body, dict[str, msgspec.Raw])
        self._parts: dict[bytes, _Part] = {
            item: known.get(item) or _Part(*discovery.read_aggregated_group(item))
            for item in map(bytes, discovery.parse(body, _Items).items or ())
        }

    @property
    def catalog(self) -> dict[str, Group]:
        return {part.name: part.group for part in self._parts.values()}

    def filtered(self, view: PolicyView, *, charts: bool) -> bytes:
        for item, part in self._parts.items():
            verdicts = (view.group(part.name), charts)
            if verdicts != part.verdicts:
                kept = filtered.filter_aggregated_group(discovery.parse(item), view, charts=charts)
                part.filtered = None if kept is None else msgspec.Raw(msgspec.json.encode(kept))
                part.verdicts = verdicts
        items = [part.filtered for part in self._parts.values() if part.filtered is not None]
        return msgspec.json.encode(self._fields | {"items": items})
