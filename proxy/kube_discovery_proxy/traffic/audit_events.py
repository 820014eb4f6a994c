"""The shapes in which the apiserver, GKE, EKS and AKS hand out audit events."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.traffic.ledger import Caller
from kube_discovery_proxy.traffic.request import RequestInfo, classify

# GKE has gRPC's codes for HTTP's.
_GRPC_CODES = {5: 404, 7: 403, 16: 401}
# Any other time is a damaged one, to which a cloud's window could not even be added.
_YEARS = range(1971, 3000)
_NEXT_KEY = re.compile(r'\s*[{,]\s*"(\w+)"\s*:\s*')
# The columns of Azure's table AKSAudit, by the fields of an event. Its CLI prints each as text.
_AKS_COLUMNS = {
    "auditID": "AuditId",
    "stage": "Stage",
    "verb": "Verb",
    "userAgent": "UserAgent",
    "requestURI": "RequestUri",
    "requestReceivedTimestamp": "RequestReceivedTime",
}
_AKS_JSON_COLUMNS = {
    "user": "User",
    "objectRef": "ObjectRef",
    "responseStatus": "ResponseStatus",
    "annotations": "Annotations",
}
# It has watches, but no get and no list.
_AKS_ADMIN_LOG = ("kube-audit-admin", "AKSAuditAdmin")


class _User(Struct):
    username: str = ""


class _ObjectRef(Struct, rename="camel"):
    api_group: str = ""
    api_version: str = ""
    resource: str = ""
    subresource: str = ""
    namespace: str = ""
    name: str = ""


class _Code(Struct):
    code: int = 0


class _Principal(Struct, rename="camel"):
    principal_email: str = ""


class _RequestMetadata(Struct, rename="camel"):
    caller_supplied_user_agent: str = ""


class _GkePayload(Struct, rename="camel"):
    service_name: str = "k8s.io"
    # As io.k8s.extensions.v1beta1.ingresses.list, and extensions/v1beta1/namespaces/a/ingresses.
    method_name: str = ""
    resource_name: str = ""
    authentication_info: _Principal = field(default_factory=_Principal)
    request_metadata: _RequestMetadata = field(default_factory=_RequestMetadata)
    status: _Code = field(default_factory=_Code)


class _Operation(Struct):
    id: str = ""


class _Properties(Struct):
    log: str = ""


class LogEntry(Struct, rename="camel"):
    """An Event or an EventList of audit.k8s.io, a LogEntry of Google's, or an envelope."""

    audit_id: str = field(default="", name="auditID")
    stage: str = ""
    request_uri: str = field(default="", name="requestURI")
    verb: str = ""
    user: _User | None = None
    impersonated_user: _User | None = None
    user_agent: str = ""
    object_ref: _ObjectRef | None = None
    response_status: _Code | None = None
    request_received_timestamp: datetime | None = None
    annotations: dict[str, str] | None = None
    items: "list[LogEntry] | None" = None

    proto_payload: _GkePayload | None = None
    operation: _Operation | None = None
    insert_id: str = ""
    timestamp: datetime | int | None = None
    labels: dict[str, str] | None = None

    # CloudWatch, Azure's diagnostic export and its table AzureDiagnostics hold an event as text.
    message: str = ""
    properties: _Properties | None = None
    log_s: str = field(default="", name="log_s")
    category: str = ""
    aks_category: str = field(default="", name="Category")
    time: str = ""
    time_generated: str = field(default="", name="TimeGenerated")


DECODER = msgspec.json.Decoder(LogEntry)


class AuditedRequest(NamedTuple):
    id: object
    info: RequestInfo
    caller: Caller
    # None if the answer is not known yet.
    code: int | None
    annotations: dict[str, str]
    # None if that part of the event was cut off.
    time: float | None
    # From a log that leaves gets and lists out.
    without_reads: bool = False


def requests(entry: LogEntry) -> Iterator[AuditedRequest | None]:
    """Read the requests in some entries, with None for each that is no audit event."""
    if entry.items is not None:
        for item in entry.items:
            yield from requests(item)
    elif text := entry.message or entry.log_s or (entry.properties and entry.properties.log):
        inner = _request(_decoded(text), _time_of_envelope(entry))
        without = (entry.category or entry.aks_category) in _AKS_ADMIN_LOG
        yield inner and inner._replace(without_reads=without)
    else:
        yield _request(entry)


def from_value(value: Any) -> LogEntry:
    """Read an event as text, a row of AKSAudit, or anything that `DECODER` takes."""
    if isinstance(value, str) and '"RequestUri"' in value:
        value = _whole_fields(value[value.find("{") :])
    if isinstance(value, str):
        return _decoded(value)
    if isinstance(value, dict) and ("AuditId" in value or "RequestUri" in value):
        event = {name: value.get(column) for name, column in _AKS_COLUMNS.items()}
        for name, column in _AKS_JSON_COLUMNS.items():
            cell = value.get(column)
            if isinstance(cell, str):
                cell = _whole_fields(cell) if cell.startswith("{") else None
            event[name] = cell
        event = {name: cell for name, cell in event.items() if cell and cell != "None"}
        event.setdefault("verb", "unknown")
        value = {
            "message": msgspec.json.encode(event).decode(),
            "category": value.get("Type", ""),
            "time": value.get("TimeGenerated") or "",
        }
    return msgspec.convert(value, LogEntry)


def _decoded(text: str) -> LogEntry:
    """AKS and EKS cut a large event short. Its verb, user and object come before its body."""
    try:
        return DECODER.decode(text[text.find("{") : text.rfind("}") + 1])
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        fields = _whole_fields(text[text.find("{") :])
        if not ("verb" in fields and "user" in fields):
            raise
        return msgspec.convert(fields, LogEntry)


def _whole_fields(text: str) -> dict[str, Any]:
    """Read the fields of a JSON object, up to the first that is cut."""
    fields = {}
    at = 0
    decoder = json.JSONDecoder()
    with suppress(ValueError):
        while key := _NEXT_KEY.match(text, at):
            fields[key[1]], at = decoder.raw_decode(text, key.end())
    return fields


def _time_of_envelope(entry: LogEntry) -> datetime | None:
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(entry.timestamp, int):  # CloudWatch's milliseconds
            return datetime.fromtimestamp(entry.timestamp / 1000, UTC)
        return datetime.fromisoformat(entry.time or entry.time_generated)
    return None


def _request(entry: LogEntry, fallback: datetime | None = None) -> AuditedRequest | None:
    own = entry.request_received_timestamp or entry.timestamp
    time = own or (fallback if fallback and fallback.year in _YEARS else None)
    if time and not (isinstance(time, datetime) and time.year in _YEARS):
        return None
    seconds = time.timestamp() if isinstance(time, datetime) else None
    if payload := entry.proto_payload:
        is_gke = payload.service_name == "k8s.io" and not payload.method_name.startswith("google.")
        return _from_gke(entry, payload, seconds) if is_gke and seconds else None
    if not (entry.verb and (own or entry.object_ref or entry.request_uri)):
        return None
    info = classify("GET", entry.request_uri)._replace(verb=entry.verb)
    ref = entry.object_ref
    if ref and ref.api_version and ref.resource:
        api = Api(ref.api_group, ref.api_version, ref.resource)
        info = RequestInfo(entry.verb, api, ref.subresource, ref.namespace, ref.name)
    user = entry.impersonated_user or entry.user or _User()
    code = None if entry.stage == "RequestReceived" else (entry.response_status or _Code()).code
    caller = Caller(user.username, entry.user_agent)
    # With the time, since a client may choose its own Audit-Id, and send the same one again.
    key = entry.audit_id, own if entry.audit_id else time
    return AuditedRequest(key, info, caller, code, entry.annotations or {}, seconds)


def _from_gke(entry: LogEntry, payload: _GkePayload, time: float) -> AuditedRequest:
    info = RequestInfo(payload.method_name.rpartition(".")[2])
    path = re.sub("^/apis/core/", "/api/", f"/apis/{payload.resource_name}")
    if payload.resource_name and not payload.resource_name.startswith("projects/"):
        info = classify("GET", path)._replace(verb=info.verb)
    user = payload.authentication_info
    agent = payload.request_metadata
    caller = Caller(user.principal_email, agent.caller_supplied_user_agent)
    key = (entry.operation and entry.operation.id) or entry.insert_id or (time, caller, path)
    code = _GRPC_CODES.get(payload.status.code, 200)
    return AuditedRequest(key, info, caller, code, entry.labels or {}, time)
