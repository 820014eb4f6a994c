"""The format in which the state folder holds a cluster's counts.

These classes are the format, and nothing else uses them. A name or a type here may change only
with a new `format` number and a migration. A new field needs a default.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.traffic.flagging import Flag
from kube_discovery_proxy.traffic.ledger import Ledger, Tally
from kube_discovery_proxy.traffic.report import CallerRow, ObjectRow

# A Unix time before the year 2242, so that a report can add days to it and print it.
_Time = Annotated[float, Meta(ge=0, le=2**33)]
_Count = Annotated[int, Meta(ge=0, le=2**53)]


class _Flag(Struct):
    status: Literal["removed", "deprecated", "hidden"]
    message: str
    deprecated_in: tuple[int, int] | None
    removed_in: tuple[int, int] | None
    replacement: str
    denied: bool
    finding: str
    removed_by: Literal["kubernetes", "vendor"] | None
    vendor_release: str
    gone: bool


class _Totals(Struct):
    flag: _Flag
    first_seen: _Time
    last_seen: _Time
    last_forwarded: _Time | None
    forwarded: _Count
    denied: _Count
    sweeps: _Count
    kubernetes_own: _Count
    not_served: _Count
    last_by_others: _Time | None
    last_counted: dict[str, _Time]


class _Caller(Struct):
    user: str
    user_agent: str
    verb: str
    forwarded: _Count
    denied: _Count
    kubernetes_own: bool
    last_seen: Annotated[datetime, Meta(tz=True)] | None


class _Object(Struct):
    namespace: str
    name: str
    requests: _Count


class _Entry(NamedTuple):
    api: tuple[str, str, str]
    totals: _Totals
    callers: list[_Caller]
    objects: list[_Object]


class SavedLedger(Struct):
    since: _Time
    requests: _Count
    entries: list[_Entry]
    # The target that `deny` has fixed, if the policy names none.
    deny_target: tuple[int, int] | None = None
    # The groups that were down when Argo CD last built its cache.
    down_groups: list[str] = []


class SavedFile(Struct):
    format: Literal[1]
    saved_at: _Time
    # The local cluster's has an empty name. A remote one's is named by its Secret and address.
    ledgers: dict[str, SavedLedger]


def saved(ledger: Ledger, deny_target: Release | None, down_groups: set[str]) -> SavedLedger:
    entries = [_entry(api, tally) for api, tally in ledger.tallies.items()]
    return SavedLedger(ledger.since, ledger.requests, entries, deny_target, sorted(down_groups))


def restored(saved: SavedLedger) -> Ledger:
    ledger = Ledger(saved.since)
    ledger.requests = saved.requests
    for entry in saved.entries:
        ledger.tallies[Api(*entry.api)] = _tally(entry)
    return ledger


def merged(ledgers: Sequence[SavedLedger]) -> SavedLedger:
    """Join what several proxies saved of one cluster, so that no call that blocks is lost.

    Totals are not added up, since one ledger may hold a copy of another.
    """
    entries = [entry for ledger in ledgers for entry in ledger.entries]
    entries.sort(key=lambda entry: (entry.totals.last_by_others or 0, entry.totals.last_seen))
    latest = {entry.api: entry for entry in entries}
    targets = [ledger.deny_target for ledger in ledgers if ledger.deny_target]
    return SavedLedger(
        since=max(ledger.since for ledger in ledgers),
        requests=max(ledger.requests for ledger in ledgers),
        entries=list(latest.values()),
        deny_target=min(targets, default=None),
        down_groups=[group for ledger in ledgers for group in ledger.down_groups],
    )


def _entry(api: Api, tally: Tally) -> _Entry:
    totals = _Totals(
        flag=msgspec.convert(msgspec.to_builtins(tally.flag), _Flag),
        first_seen=tally.first_seen,
        last_seen=tally.last_seen,
        last_forwarded=tally.last_forwarded,
        forwarded=tally.forwarded,
        denied=tally.denied,
        sweeps=tally.sweeps,
        kubernetes_own=tally.kubernetes_own,
        not_served=tally.not_served,
        last_by_others=tally.last_by_others,
        last_counted=dict(tally.last_counted),
    )
    callers = msgspec.convert(list(tally.callers.values()), list[_Caller], from_attributes=True)
    objects = msgspec.convert(list(tally.objects.values()), list[_Object], from_attributes=True)
    return _Entry(api, totals, callers, objects)


def _tally(entry: _Entry) -> Tally:
    totals = entry.totals
    tally = Tally(
        flag=msgspec.convert(totals.flag, Flag, from_attributes=True),
        first_seen=totals.first_seen,
        last_seen=totals.last_seen,
        last_forwarded=totals.last_forwarded,
        forwarded=totals.forwarded,
        denied=totals.denied,
        sweeps=totals.sweeps,
        kubernetes_own=totals.kubernetes_own,
        not_served=totals.not_served,
        last_by_others=totals.last_by_others,
        last_counted=dict(totals.last_counted),
    )
    for caller in msgspec.convert(entry.callers, list[CallerRow], from_attributes=True):
        tally.callers[caller.user, caller.user_agent, caller.verb] = caller
    for row in msgspec.convert(entry.objects, list[ObjectRow], from_attributes=True):
        tally.objects[row.namespace, row.name] = row
    return tally
