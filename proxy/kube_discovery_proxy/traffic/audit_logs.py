"""Audit logs in files, read as a stream: lines or JSON of any length, gzipped or not."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from kube_discovery_proxy.coverage import Gap, GapCause, Source
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.policy.verdicts import PolicyView
from kube_discovery_proxy.text import count
from kube_discovery_proxy.traffic import audit_events, own_log
from kube_discovery_proxy.traffic.audit import AuditLedger
from kube_discovery_proxy.traffic.audit_events import AuditedRequest
from kube_discovery_proxy.traffic.own_log import Line
from kube_discovery_proxy.traffic.report import Report

# An event at level RequestResponse holds a whole object or list.
MAX_EVENT_CHARACTERS = 16 << 20

_REMEDY = "pass a Kubernetes audit log in UTF-8, exported as docs/commands.md shows"
# What lies between two entries: punctuation, and the start of CloudWatch's or Azure's envelope.
_BETWEEN = re.compile(r'(?:[\[\],}\s]|\{?\s*"(?:events|records)"\s*:)*+')
_OTHER_KEY = re.compile(r'"(\w+)"\s*:\s*')
_IS_DOCUMENT = re.compile(r'\s*(\[\s*([{"\]]|$)|\{\s*($|"(events|records)"))')
_LOOKAHEAD = 1 << 10


class _MorePagesError(Exception):
    pass


def read(paths: Iterable[str], view: PolicyView) -> Report:
    ledger = AuditLedger(view)
    gaps = [gap for path in paths for gap in _read_one(path, ledger)]
    report = ledger.report(gaps)
    if report is None:
        problems = [f"found no audit event; {_REMEDY}", *(gap.message for gap in gaps)]
        raise UserError("\n  ".join(problems))
    return report


def _read_one(path: str, ledger: AuditLedger) -> Iterator[Gap]:
    """Read one file into the ledger, and yield what could not be read of it."""
    skipped = 0
    first = 0
    number = 0
    gap = partial(Gap, Source.AUDIT_LOG)
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            zipped = cast(io.BufferedReader, file).peek(2).startswith(b"\x1f\x8b")
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}; check --audit-log") from None
        source: Any = gzip.GzipFile(fileobj=file) if zipped else file
        text = stack.enter_context(io.TextIOWrapper(source, "utf-8-sig", errors="replace"))
        try:
            for number, request in enumerate(_requests(text), 1):
                if isinstance(request, Line):
                    ledger.add_own(request)
                elif request:
                    ledger.add(request)
                else:
                    skipped = skipped + 1
                    first = first or number
        except _MorePagesError:
            message = f"{path}: CloudWatch has more pages than it holds."
            yield gap(GapCause.PARTIAL, message, "Export it without --max-items or --no-paginate.")
        except (OSError, EOFError, zlib.error, ValueError, RecursionError):
            message = (
                f"{path}: it is cut or damaged after entry {number}, and the rest was not read."
            )
            yield gap(GapCause.DAMAGED, message, "Export it again.")
    if skipped:
        message = f"{path}: {count(skipped, 'line')} held no audit event, from entry {first} on."
        yield gap(
            GapCause.DAMAGED, message, "Export only the audit log, as docs/commands.md shows."
        )
    elif not number:
        yield gap(GapCause.EMPTY, f"{path}: it is empty.", "Export it again, or leave it out.")


def _requests(text: IO[str]) -> Iterator[AuditedRequest | Line | None]:
    lines = filter(str.strip, iter(partial(text.readline, MAX_EVENT_CHARACTERS), ""))
    first = next(lines, "")
    values: Iterable[Any]
    if _IS_DOCUMENT.match(first):
        values = _values(first, text)
    else:
        # `oc adm node-logs` puts the node's name before each event, and CloudWatch its time.
        values = filter(None, chain([first], lines))
    for value in values:
        try:
            if line := own_log.line_in(value):
                yield line
            else:
                yield from audit_events.requests(audit_events.from_value(value))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            yield None


def _values(buffer: str, text: IO[str]) -> Iterator[Any]:
    """Give the entries of an array or an envelope, or several that jq has indented."""
    decoder = json.JSONDecoder()
    at = 0
    ended = False
    in_array = False
    while True:
        between = _BETWEEN.match(buffer, at)
        assert between
        try:
            if len(buffer) - between.end() < _LOOKAHEAD and not ended:
                raise ValueError
            if brackets := re.findall(r"[\[\]]", between[0]):
                in_array = brackets[-1] == "["
            if between.end() == len(buffer) and not in_array:
                return
            key = _OTHER_KEY.match(buffer, between.end())
            value, at = decoder.raw_decode(buffer, (key or between).end())
        except ValueError:
            if ended or len(buffer) - at > MAX_EVENT_CHARACTERS:
                raise
            more = text.read(max(len(buffer) - at, 1 << 16))
            buffer = buffer[at:] + more
            at = 0
            ended = not more
            continue
        if not key:
            yield value
        elif key[1].lower() == "nexttoken" and value:
            raise _MorePagesError
