"""The report's counts in the state folder, so that a restart forgets no call.

Each cluster has a file of its own, so that a save costs the same in a fleet of any size. Several
proxies may share the folder. A proxy's files begin with its stem, `counts-CLUSTER-PROXY-N`, and it
holds a lock of that name while it runs. N parts proxies that nothing else tells apart.
"""

import asyncio
import fcntl
import hashlib
import itertools
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import msgspec

from kube_discovery_proxy.serve.cluster.record import Record
from kube_discovery_proxy.system.files import remove_drafts
from kube_discovery_proxy.system.logs import log
from kube_discovery_proxy.traffic import saved_ledger
from kube_discovery_proxy.traffic.saved_ledger import SavedFile, SavedLedger

# An API's first flagged call is saved at once, and further calls this often.
FLAGGED_SECONDS = 2
# With no such call, the file still has to show that the proxy was running.
IDLE_SECONDS = 300
# After a longer pause the calls are still known, but the report's span starts anew.
MAX_PAUSE_SECONDS = 3600


class SavedCounts:
    """The records of one proxy, by cluster. The local cluster has an empty name."""

    def __init__(self, directory: Path, stem: str, saved: dict[str, SavedLedger]) -> None:
        self._directory = directory
        self._stem = stem
        self._records = {name: self._make(name, ledger) for name, ledger in saved.items()}

    def record(self, name: str) -> Record:
        if name not in self._records:
            self._records[name] = self._make(name, SavedLedger(time.time(), 0, []))
        return self._records[name]

    def keep_only(self, remote_names: set[str]) -> None:
        for name in self._records.keys() - remote_names - {""}:
            with suppress(OSError):
                self._records.pop(name).path.unlink()

    async def save_all(self) -> None:
        for record in self._records.values():
            record.has_changed = True
        await self._save_changed()

    async def follow(self) -> None:
        """Keep the files current, until cancelled."""
        while True:
            for _ in range(int(IDLE_SECONDS / FLAGGED_SECONDS)):
                await asyncio.sleep(FLAGGED_SECONDS)
                await self._save_changed()
            await self.save_all()

    async def _save_changed(self) -> None:
        for record in list(self._records.values()):
            if record.has_changed:
                await record.save()

    def _make(self, name: str, saved: SavedLedger) -> Record:
        suffix = f".{_digest(name)}.json" if name else ".json"
        return Record(self._directory / f"{self._stem}{suffix}", name, saved)


@asynccontextmanager
async def opened(directory: Path, url: str, proxy: str) -> AsyncIterator[SavedCounts]:
    """Open the counts for a cluster. `proxy` tells this proxy from others with the same folder."""
    proxy_stem = f"counts-{_digest(url)}-{_digest(proxy)}"
    with ExitStack() as locks:
        stems = (f"{proxy_stem}-{number}" for number in itertools.count())
        stem = next(stem for stem in stems if _lock(directory, stem, locks))
        counts = SavedCounts(directory, stem, _read(_files_for(directory, stem)))
        try:
            yield counts
        finally:
            await counts.save_all()


def _lock(directory: Path, stem: str, locks: ExitStack) -> bool:
    """Take a proxy's lock, and say whether it was free."""
    path = directory / f"{stem}.lock"
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        fcntl.flock(locks.enter_context(path.open()), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # The first save fails too, and says why.
    return True


def _files_for(directory: Path, stem: str) -> list[Path]:
    """Choose the files from which a proxy takes its counts."""
    remove_drafts(directory, f"{stem}.*")
    proxy_stem = stem.rpartition("-")[0]
    if any(directory.glob(f"{stem}.*json")):
        # Which of the proxies that are alike had this number before is not known.
        return list(directory.glob(f"{proxy_stem}-*.json"))
    # A proxy that has moved to another port must not forget its calls.
    return _of_stopped_proxies(directory, proxy_stem.rpartition("-")[0])


def _of_stopped_proxies(directory: Path, cluster_stem: str) -> list[Path]:
    files: list[Path] = []
    for stem in {path.name.partition(".")[0] for path in directory.glob(f"{cluster_stem}-*")}:
        with ExitStack() as lock:
            if _lock(directory, stem, lock):
                remove_drafts(directory, f"{stem}.*")
                files += directory.glob(f"{stem}.*json")
    return files


def _read(files: Iterable[Path]) -> dict[str, SavedLedger]:
    by_cluster: defaultdict[str, list[SavedLedger]] = defaultdict(list)
    for path in files:
        try:
            file = msgspec.json.decode(path.read_bytes(), type=SavedFile)
        except (OSError, ValueError, msgspec.DecodeError, RecursionError):
            message = "it cannot be read, so the report starts anew"
            log.warning("state_replaced", file=str(path), message=message)
            with suppress(OSError):
                path.replace(path.with_name(f"{path.name}.old"))
            continue
        for name, ledger in file.ledgers.items():
            if time.time() - file.saved_at > MAX_PAUSE_SECONDS:
                ledger.since = time.time()
                ledger.requests = 0
            by_cluster[name].append(ledger)
    return {name: saved_ledger.merged(ledgers) for name, ledgers in by_cluster.items()}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
