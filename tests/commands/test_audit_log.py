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
TEXTS = [json.dumps(entry) for entry in NATIVE]
EKS = {"events": [{"timestamp": 1, "message": text} for text in TEXTS], "searchedLogStreams": []}
AKS = [{"category": "kube-audit", "properties": {"log": text}} for text in TEXTS]
AKS_TABLE = [
    {"AuditId": e["auditID"], "Stage": e["stage"], "Verb": e["verb"], "Annotations": "None"}
    | {
        name[0].upper() + name[1:]: json.dumps(e[name])
        for name in ("user", "objectRef", "responseStatus")
    }
    | {"RequestReceivedTime": e["requestReceivedTimestamp"], "UserAgent": "", "Type": "AKSAudit"}
    for e in NATIVE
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
        json.dumps(EKS, indent=4).encode(),
        json.dumps(EKS).encode(),
        json.dumps(TEXTS, indent=4).encode(),
        "".join(f"EVENTS\t1\tkube-apiserver-audit-1\t{text}\t2\n" for text in TEXTS).encode(),
        lines(*AKS),
        lines({"records": AKS[:2]}, {"records": AKS[2:]}),
        json.dumps([{"log_s": text} for text in TEXTS], indent=2).encode(),
        json.dumps(AKS_TABLE, indent=2).encode(),
        "".join(f"master-0.ocp.test {text}\n" for text in TEXTS).encode(),
    ],
    ids=lambda content: "",
)
def test_each_request_is_counted_once(tmp_path, content):
    (tmp_path / "log").write_bytes(content)
    result = cli_json(*REPORT, tmp_path / "log", "--audit-log", tmp_path / "log", code=3)
    (row,) = result["apis"]
    assert (row["forwarded"], row["callers"][0]["user"], result["not_read"]) == (2, "jane", [])


@pytest.mark.parametrize("user", [COLLECTOR, "system:cluster-policy-controller", "aksService"])
def test_kubernetes_own_controllers_are_set_apart_by_user(user):
    result = cli(*REPORT, "-", input=lines(event("a", user=user)).decode())
    assert (
        "own controllers, which need no fix\n  - extensions/v1beta1/ingresses: 1 call"
        in result.stdout
    )


def test_what_is_damaged_is_listed_and_what_is_no_log_is_an_error(tmp_path):
    (tmp_path / "log").write_bytes(gzip.compress(lines(event("a", objectRef=None)) + b"x\n")[:-4])
    result = cli(*REPORT, tmp_path / "log", code=4).stdout
    assert all(text in result for text in ("Not all was read", "is cut", "1 line held"))
    assert "found no audit event" in cli(*REPORT, "-", input="{}", code=1).stderr
    assert "pass -t" in cli("report", "--audit-log=-", code=1).stderr


def test_since_leaves_out_what_was_last_called_earlier():
    log = lines(event("a", time=(datetime.now(UTC) - timedelta(hours=13)).isoformat())).decode()
    cli(*REPORT, "-", "--since=1d", input=log, code=3)
    result = cli_json(*REPORT, "-", "--since=12h", input=log, code=4)
    assert (result["apis"], len(result["not_read"])) == ([], 1)
    assert "write it like" in cli(*REPORT, "-", "--since=12", code=1).stderr


def ago(**span):
    return (datetime.now(UTC) - timedelta(**span)).isoformat()


def test_since_goes_by_each_caller():
    log = lines(event("a", time=ago(days=60)), event("b", user=COLLECTOR, time=ago(days=1)))
    assert cli_json(*REPORT, "-", "--since=30d", input=log.decode())["outcome"] == "clear"


HARMLESS = event("a", objectRef=None)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (lines(HARMLESS | {"verb": "create"}), "Data Access log"),
        (
            lines({"category": "kube-audit-admin", "properties": {"log": json.dumps(HARMLESS)}}),
            "not kube-audit-admin",
        ),
        (lines(HARMLESS, event("b", time="9999-12-31T23:59:59Z")), "held no audit event"),
        (lines({"events": [{"message": json.dumps(HARMLESS)}], "NextToken": "x"}), "more pages"),
        (b"[" + lines(HARMLESS), "is cut"),
        *(
            (lines(event("a", verb="get", objectRef={"apiVersion": "v1"} | what)), "no read")
            for what in ({"resource": "pods", "subresource": "exec"}, {"resource": "secrets"})
        ),
    ],
    ids=lambda value: "",
)
def test_a_log_that_holds_only_a_part_is_no_all_clear(content, named):
    table = cli(*REPORT, "-", "--require-complete", input=content.decode(), code=4).stdout
    assert table.startswith("Not all was read.")
    assert named in " ".join(table.split())
    assert "can resume" not in table


def test_the_log_of_another_google_service_is_an_error():
    entry = exported("a")
    entry["protoPayload"]["serviceName"] = "compute.googleapis.com"
    assert "found no audit event" in cli(*REPORT, "-", input=json.dumps(entry), code=1).stderr


@pytest.mark.parametrize(
    ("call", "target", "clouds"),
    [
        ({"verb": "list"}, "1.26", ["GKE"]),
        ({"verb": "patch"}, "1.26", ["AKS", "GKE"]),
        ({"verb": "patch"}, "1.25", ["GKE"]),
        ({"verb": "patch", "code": 404}, "1.26", []),
        ({"code": 404, "annotations": {"k8s.io/deprecated": "true"}}, "1.26", ["GKE"]),
    ],
)
def test_a_cloud_gets_a_date_only_for_a_call_that_it_counts(call, target, clouds):
    table = cli(*REPORT, "-", "-t", target, input=json.dumps(event("a", **call)), code=3).stdout
    assert [cloud for cloud in ("AKS", "GKE") if f"{cloud} can" in table] == clouds
    assert ("Broken already" in table) is (not clouds)


def test_a_log_that_is_shorter_than_since_is_no_all_clear():
    for start, code in (({"seconds": 3}, 4), ({"days": 20}, 4), ({"days": 31}, 0)):
        log = lines(*(HARMLESS | {"requestReceivedTimestamp": t} for t in (ago(**start), ago())))
        cli(*REPORT, "-", "--since=30d", input=log.decode(), code=code)


def cut_short(mark):
    """The time comes after the body, and so is cut off."""
    whole = event("cut", verb="update")
    time = whole.pop("requestReceivedTimestamp")
    whole |= {
        "requestObject": {"a": {"b": "c"}, "d": "x" * 20_000},
        "requestReceivedTimestamp": time,
    }
    return json.dumps(whole)[:16_384] + mark


@pytest.mark.parametrize(
    "entry",
    [
        {"time": "2026-01-01T00:00:00.1234567Z", "properties": {"log": cut_short("")}},
        {"events": [{"timestamp": 1767225600000, "message": cut_short("[Truncated...]")}]},
        [{"log_s": cut_short("")}],
        [{"RequestUri": "/apis/extensions/v1beta1/ingresses", "User": {"username": "jane"}}],
        AKS_TABLE[2] | {"ObjectRef": None, "RequestUri": "/apis/extensions/v1beta1/ingresses?a=1"},
    ],
    ids=lambda entry: "",
)
def test_an_event_that_is_cut_or_has_only_its_path_still_counts(entry):
    result = cli_json(*REPORT, "-", input=json.dumps(entry), code=3)
    assert (result["apis"][0]["callers"][0]["user"], result["blockers"]) == (
        "jane",
        ["extensions/v1beta1/ingresses"],
    )


def test_the_calls_of_migrate_itself_do_not_block(tmp_path):
    (tmp_path / "policy").write_text("removals: [ex.io/v1beta1]")
    widgets = {"apiGroup": "ex.io", "apiVersion": "v1beta1", "resource": "widgets"}
    for agent, code in (("kube-discovery-proxy/0.4.0", 0), ("kubectl/v1.34.3", 3)):
        log = json.dumps(event("a", objectRef=widgets, userAgent=agent))
        cli(*REPORT, "-", "--config", tmp_path / "policy", input=log, code=code)
