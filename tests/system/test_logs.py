from contextlib import suppress

import structlog

from kube_discovery_proxy.system import logs


def passed(guard, events):
    for event in events:
        with suppress(structlog.DropEvent):
            yield guard(None, "error", event)


def test_no_event_floods_the_log_but_every_flagged_request_is_in_it(monkeypatch):
    monkeypatch.setattr(logs.time, "monotonic", lambda: 0)
    guard = logs.FloodGuard()
    for events, expected in [
        ([{"event": "same"} for _ in range(1000)], logs.MAX_REPEATS_A_MINUTE),
        ([{"event": "varied", "n": n} for n in range(1000)], logs.MAX_EVENTS_A_MINUTE),
        ([{"event": "flagged_request"}] * 1000, 1000),
    ]:
        assert len(list(passed(guard, events))) == expected
    monkeypatch.setattr(logs.time, "monotonic", lambda: 60)
    assert list(passed(guard, [{"event": "same"}])) == [{"event": "same", "suppressed": 995}]
