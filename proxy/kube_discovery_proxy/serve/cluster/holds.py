"""The deletes that the prune guard is holding on one cluster.

Argo CD gives up after a few tries, but the object is in danger until somebody acts. So a hold
lasts until the delete passes, or until the cluster shows that it is no longer wanted.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from kube_discovery_proxy.apis.crds import CRDS
from kube_discovery_proxy.gitops.guard.deletes import GuardRule, RefusedDelete, Target
from kube_discovery_proxy.gitops.guard.owner import ObjectKey
from kube_discovery_proxy.kube.client import Upstream
from kube_discovery_proxy.serve.cluster.notices import Board
from kube_discovery_proxy.serve.cluster.owners import Owners
from kube_discovery_proxy.serve.steps.guard_facts import READ_ERRORS, read_metadata

# About 6 MiB of messages.
MAX_HOLDS = 5000
LOOK_SECONDS = 10
# Nothing shows that Helm or Flux has stopped trying, so their holds end after this long.
FORGET_SECONDS = 3600
# Longer than Argo CD's longest wait between two tries.
FORGET_UNDECIDED_SECONDS = 600


@dataclass(frozen=True)
class Wanted:
    """An Application that wants a delete, and the object as its status names it."""

    namespace: str
    name: str
    key: ObjectKey


@dataclass(frozen=True)
class _Hold:
    target: Target
    refused: RefusedDelete
    wanted: Wanted | None
    since: float = field(default_factory=time.monotonic)


class Holds:
    def __init__(self, board: Board[RefusedDelete], upstream: Upstream, owners: Owners) -> None:
        self._board = board
        self._upstream = upstream
        self._owners = owners
        self._holds: dict[tuple[str, ...], _Hold] = {}

    def add(self, target: Target, refused: RefusedDelete, wanted: Wanted | None) -> None:
        """Begin a hold. A failed read does not replace a refusal, which says more."""
        earlier = self._holds.get(_key(target))
        is_refused = earlier and earlier.refused.rule is not GuardRule.CANNOT_TELL
        if not (is_refused and refused.rule is GuardRule.CANNOT_TELL):
            self.end(target)
            self._holds[_key(target)] = _Hold(target, refused, wanted)
            self._board.put(refused)
        if len(self._holds) > MAX_HOLDS:
            self.end(next(iter(self._holds.values())).target)

    def end(self, target: Target) -> None:
        if hold := self._holds.pop(_key(target), None):
            self._board.drop(hold.refused)

    async def follow(self) -> None:
        """End the holds that are no longer needed, until cancelled."""
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            now = time.monotonic()
            for key, hold in list(self._holds.items()):
                # A status may not show a sync that has only just begun.
                if now - hold.since < LOOK_SECONDS:
                    continue
                with suppress(*READ_ERRORS):
                    if not await self._lasts(hold, now) and self._holds.get(key) is hold:
                        self.end(hold.target)

    async def _lasts(self, hold: _Hold, now: float) -> bool:
        if hold.wanted:
            owner = await self._owners.named(hold.wanted.namespace, hold.wanted.name, now)
            return owner is not None and owner.still_deletes(hold.wanted.key)
        if hold.refused.rule is GuardRule.CANNOT_TELL:
            return now - hold.since < FORGET_UNDECIDED_SECONDS
        if now - hold.since > FORGET_SECONDS:
            return False
        crd = await read_metadata(self._upstream, Target(CRDS, "", hold.target.name))
        return crd is not None and not (crd.deletion_timestamp or crd.is_kept)


def _key(target: Target) -> tuple[str, ...]:
    return (target.api.group, target.api.resource, target.namespace, target.name)
