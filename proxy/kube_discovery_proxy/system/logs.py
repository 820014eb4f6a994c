"""Structured logs on stderr, which never hold up a request."""

import json
import logging
import os
import queue
import select
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from kube_discovery_proxy.errors import describe
from kube_discovery_proxy.text import printable

# A few MiB, and minutes of a busy controller's flagged requests.
MAX_QUEUED_LINES = 4096
FLUSH_SECONDS = 2
# Of one event, and of one and the same line.
MAX_EVENTS_A_MINUTE = 600
MAX_REPEATS_A_MINUTE = 5
_STDERR = 2

log: FilteringBoundLogger = structlog.get_logger()


class Sink:
    """Writes lines from a thread, and drops them when nobody reads fast enough."""

    def __init__(self) -> None:
        self.dropped = 0
        self._queue: queue.Queue[bytes | None] = queue.Queue(MAX_QUEUED_LINES)
        self._thread = threading.Thread(target=self._write_all, name="log", daemon=True)
        self._thread.start()

    def write(self, line: str) -> None:
        try:
            self._queue.put_nowait(f"{line}\n".encode(errors="replace"))
        except queue.Full:
            self.dropped += 1

    debug = info = warning = error = critical = write  # structlog calls a method per level

    def close(self) -> None:
        with suppress(queue.Full):
            self._queue.put(None, timeout=FLUSH_SECONDS)
            self._thread.join(FLUSH_SECONDS)

    def _write_all(self) -> None:
        while (line := self._queue.get()) is not None:
            try:
                while line:
                    select.select([], [_STDERR], [])  # whoever shares it may make it non-blocking
                    line = line[os.write(_STDERR, line) :]
            except OSError:
                self.dropped += 1


class FloodGuard:
    """Drops an event past its share of a minute, and says so on the next one that passes.

    `flagged_request` is exempt. It is one line for one request, and every such request is promised.
    """

    def __init__(self) -> None:
        self._minute = 0
        self._counts: Counter[str] = Counter()
        self._suppressed: Counter[str] = Counter()

    def __call__(self, _: Any, level: str, event: EventDict) -> EventDict:
        name = event["event"]
        if name == "flagged_request":
            return event
        minute = int(time.monotonic() // 60)
        if minute != self._minute:
            self._minute = minute
            self._counts.clear()
        line = repr(event)
        if self._counts[name] >= MAX_EVENTS_A_MINUTE or self._counts[line] >= MAX_REPEATS_A_MINUTE:
            self._suppressed[name] += 1
            raise structlog.DropEvent
        self._counts.update((name, line))
        if suppressed := self._suppressed.pop(name, 0):
            event["suppressed"] = suppressed
        return event


def configure(level: str, log_format: str) -> Sink:
    sink = Sink()
    render: Callable[[Any, str, EventDict], str] = _json if log_format == "json" else _console
    structlog.configure(
        processors=[
            FloodGuard(),
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: sink,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_LibraryLogs()], level=logging.WARNING, force=True)
    logging.captureWarnings(capture=True)
    return sink


class _LibraryLogs(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        message = record.getMessage().partition("\n")[0]
        fields = describe(error) if error else {}
        log.warning("library_warning", library=record.name, message=message, **fields)


def _json(_: Any, __: str, event: EventDict) -> str:
    head = {key: event.pop(key) for key in ("time", "level", "event")}
    return json.dumps(head | dict(event), default=str)


def _console(_: Any, __: str, event: EventDict) -> str:
    head = f"{event.pop('time')[11:19]} {event.pop('level'):7} {event.pop('event')}"
    fields = (f"{key}={_quoted(str(value))}" for key, value in event.items() if value != "")
    return " ".join([head, *fields])


def _quoted(text: str) -> str:
    if text.isprintable() and not any(c in text for c in ' "=\\'):
        return text
    return printable(json.dumps(text, ensure_ascii=False))
