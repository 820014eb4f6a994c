"""The report's counts in the state folder, so that a restart forgets no call."""

import asyncio
import fcntl
import hashlib
import itertools
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from kube_discovery_proxy.runtime.files import write_atomically
from kube_discovery_proxy.telemetry.logs import log
from kube_discovery_proxy.traffic.report import Ledger, SavedLedger

# An API's first flagged call is saved at once, and further calls this often.
FLAGGED_SECONDS = 2
# With no such call, the file still has to show that the proxy was running.
IDLE_SECONDS = 300
# After a longer pause the calls are still known, but the report's span starts anew.
MAX_PAUSE_SECONDS = 3600


class _File(msgspec.Struct):
    format: int
    saved_at: float
    # The local cluster's has an empty name. A remote one's is named by its Secret and address.
    ledgers: dict[str, SavedLedger]


class SavedCounts:
    def __init__(self, path: Path) -> None:
        self._path, self._ledgers = path, dict[str, Ledger]()
        try:
            saved = msgspec.json.decode(path.read_bytes(), type=_File)
        except FileNotFoundError:
            return
        except (OSError, msgspec.DecodeError):
            message = "it cannot be read, so the report starts anew"
            log.warning("state_replaced", file=str(path), message=message)
            with suppress(OSError):
                path.replace(path.with_name(f"{path.name}.old"))
            return
        for name, each in saved.ledgers.items():
            if time.time() - saved.saved_at > MAX_PAUSE_SECONDS:
                each.since, each.requests = time.time(), 0
            self._ledgers[name] = Ledger.restored(each)

    def ledger(self, name: str) -> Ledger:
        ledger = self._ledgers.setdefault(name, Ledger(time.time()))
        ledger.on_new = self.save
        return ledger

    def keep_only(self, names: set[str]) -> None:
        self._ledgers = {name: each for name, each in self._ledgers.items() if name in {"", *names}}

    def save(self) -> None:
        ledgers = {name: ledger.saved() for name, ledger in self._ledgers.items()}
        try:
            write_atomically(self._path, msgspec.json.encode(_File(1, time.time(), ledgers)))
        except OSError as error:
            message = f"{error.strerror}; a restart would forget the latest calls"
            log.warning("counts_not_saved", file=str(self._path), message=message)

    async def follow(self) -> None:
        """Keep the file current, until cancelled."""
        saved, due = 0, time.monotonic() + FLAGGED_SECONDS
        while True:
            await asyncio.sleep(FLAGGED_SECONDS)
            flagged = sum(ledger.flagged for ledger in self._ledgers.values())
            if flagged != saved or time.monotonic() >= due:
                saved, due = flagged, time.monotonic() + IDLE_SECONDS
                self.save()


@contextmanager
def opened(directory: Path, url: str) -> Iterator[SavedCounts]:
    """Proxies for one cluster may share a state folder. Each takes the first file that is free."""
    for number in itertools.count():
        name = f"counts-{hashlib.sha256(url.encode()).hexdigest()[:16]}-{number}"
        with ExitStack() as stack:
            try:
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                (path := directory / f"{name}.lock").touch(0o600)
                fcntl.flock(stack.enter_context(path.open()), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            except OSError:
                pass  # the first save fails too, and says why
            counts = SavedCounts(directory / f"{name}.json")
            stack.callback(counts.save)
            yield counts
            return
