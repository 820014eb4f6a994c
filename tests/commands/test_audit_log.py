import gzip
import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.clients import cli, cli_json

REPORT = ("report", "-t", "1.22", "--audit-log")
COLLECTOR = "system:serviceaccount:kube-system:generic-garbage-collector"
INGRESSES = {"apiGroup": "extensions", "apiVersion": "v1beta1", "resource": "ingresses"}


def event(
    key, stage="ResponseComplete", user="jane", code=200, time="2026-01-01T00:00:00.000001Z", **more
):
    return {
        "auditID": key,
        "stage": stage,
        "verb": "watch",
        "user": {"username": user},
        "userAgent": "kube-controller-manager/v1.21.2",
        "objectRef": INGRESSES,
        "responseStatus": {"code": code},
        "requestReceivedTimestamp": time,
    } | more


def exported(key, **operation):
    payload = {
        "methodName": "io.k8s.extensions.v1beta1.ingresses.watch",
        "resourceName": "extensions/v1beta1/namespaces/shop/ingresses",
        "authenticationInfo": {"principalEmail": "jane"},
    }
    return {
        "protoPayload": payload,
        "operation": {"id": key, **operation},
        "timestamp": "2026-01-01T00:00:00.123456789Z",
    }


def lines(*entries):
    return "".join(f"{json.dumps(entry)}\n" for entry in entries).encode()


NATIVE = [
    *(event("a", stage) for stage in ("RequestReceived", "ResponseStarted", "ResponseComplete")),
    event("unanswered", "RequestReceived"),
    *(event("refused", stage, code=403) for stage in ("RequestReceived", "ResponseComplete")),
]
GKE = [exported("a", last=True), exported("a", first=True), exported("b")]


@pytest.mark.parametrize(
    "content",
    [
        lines(*NATIVE),
        lines(*reversed(NATIVE)),
        gzip.compress(lines(*NATIVE)) + gzip.compress(lines(*NATIVE)),
        b"\xef\xbb\xbf" + lines(*NATIVE).replace(b"\n", b"\r\n\r\n"),
        lines({"kind": "EventList", "items": NATIVE}),
        "".join(json.dumps(entry, indent=2) for entry in NATIVE).encode(),
        lines(*GKE),
        json.dumps(GKE, indent=2).encode(),
        json.dumps(GKE).encode(),
    ],
    ids=lambda content: "",
)
def test_each_request_is_counted_once(tmp_path, content):
    (tmp_path / "log").write_bytes(content)
    result = cli_json(*REPORT, tmp_path / "log", "--audit-log", tmp_path / "log", code=3)
    (row,) = result["apis"]
    assert (row["forwarded"], row["callers"][0]["user"], result["not_read"]) == (2, "jane", [])


def test_kubernetes_own_controllers_are_set_apart_by_user():
    result = cli(*REPORT, "-", input=lines(event("a", user=COLLECTOR)).decode())
    assert (
        "own controllers, which need no fix\n  - extensions/v1beta1/ingresses: 1 call"
        in result.stdout
    )


def test_what_is_damaged_is_listed_and_what_is_no_log_is_an_error(tmp_path):
    (tmp_path / "log").write_bytes(gzip.compress(lines(event("a", objectRef=None)) + b"x\n")[:-4])
    result = cli(*REPORT, tmp_path / "log").stdout
    assert all(text in result for text in ("Not all was read", "is cut", "1 line held"))
    assert "found no audit event" in cli(*REPORT, "-", input="{}", code=1).stderr
    assert "pass -t" in cli("report", "--audit-log=-", code=1).stderr


def test_since_leaves_out_what_was_last_called_earlier():
    log = lines(event("a", time=(datetime.now(UTC) - timedelta(hours=13)).isoformat())).decode()
    cli(*REPORT, "-", "--since=1d", input=log, code=3)
    result = cli_json(*REPORT, "-", "--since=12h", input=log)
    assert (result["apis"], len(result["not_read"])) == ([], 1)
    assert "write it like" in cli(*REPORT, "-", "--since=12", code=1).stderr
