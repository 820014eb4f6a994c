import json
import time
from datetime import UTC, datetime, timedelta

from kube_discovery_proxy.sandbox.apiserver import Sandbox


def test_the_audit_waits_for_a_write_under_way_but_not_for_one_that_hangs(tmp_path, monkeypatch):
    def log(name, stage, age=0):
        began = (datetime.now(UTC) - timedelta(seconds=age)).isoformat()
        event = {"auditID": name, "stage": stage, "requestReceivedTimestamp": began}
        with (tmp_path / "audit.log").open("a") as file:
            print(json.dumps(event | {"user": {"username": "direct"}}), file=file)

    sandbox = Sandbox("1.34.3")
    sandbox.directory = tmp_path
    log("hanging", "RequestReceived", age=60)
    log("late", "RequestReceived")
    monkeypatch.setattr(time, "sleep", lambda _: log("late", "ResponseComplete"))
    assert [event["auditID"] for event in sandbox.audit("direct")] == ["late"]
