"""What the proxy remembers of one cluster over a restart, and the file that holds it."""

import asyncio
import time
from pathlib import Path

import msgspec

from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.system.files import write_atomically
from kube_discovery_proxy.system.logs import log
from kube_discovery_proxy.system.single_flight import start
from kube_discovery_proxy.traffic import saved_ledger
from kube_discovery_proxy.traffic.saved_ledger import SavedFile, SavedLedger

# How long an answer may wait for the disk.
PATIENCE_SECONDS = 1


class Record:
    def __init__(self, path: Path, name: str, saved: SavedLedger) -> None:
        self.path = path
        self.ledger = saved_ledger.restored(saved)
        # The target that `deny` has fixed, if the policy names none.
        self.deny_target = Release(*saved.deny_target) if saved.deny_target else None
        # The groups that were down when Argo CD last built its cache.
        self.down_groups = set(saved.down_groups)
        # Whether the file lacks something. Whoever changes the record sets this.
        self.has_changed = True
        self._name = name
        self._one_at_a_time = asyncio.Lock()
        self._saving: asyncio.Task[None] | None = None
        self._urgent: asyncio.Task[None] | None = None

    def save_news(self) -> None:
        """Begin to save a change that even a kill must not lose."""
        self.has_changed = True
        self._urgent = start(self._write())

    async def news_saved(self) -> None:
        if self._urgent:
            await asyncio.wait([self._urgent], timeout=PATIENCE_SECONDS)

    async def save(self) -> None:
        """Bring the file up to date. If the caller is cancelled, the write still ends."""
        self._saving = start(self._write())
        await asyncio.shield(self._saving)

    async def _write(self) -> None:
        async with self._one_at_a_time:
            if not self.has_changed:
                return
            self.has_changed = False
            saved = saved_ledger.saved(self.ledger, self.deny_target, self.down_groups)
            content = msgspec.json.encode(SavedFile(1, time.time(), {self._name: saved}))
            try:
                await asyncio.to_thread(write_atomically, self.path, content)
            except OSError as error:
                self.has_changed = True
                message = f"{error.strerror}; until it works, a restart forgets the latest calls"
                log.warning("counts_not_saved", file=str(self.path), message=message)
