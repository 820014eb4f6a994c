"""The proxy's own JSON log, read as a record of calls. Logs outlive pods, and cover all shards."""

from contextlib import suppress
from datetime import datetime

import msgspec

from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.traffic.ledger import Caller
from kube_discovery_proxy.traffic.request import RequestInfo


class Line(msgspec.Struct, frozen=True):
    time: datetime
    level: str
    event: str
    remote_cluster: str = ""
    dropped_log_lines: int = 0
    # Those of `flagged_request`.
    status: str = ""
    action: str = ""
    verb: str = ""
    group: str = ""
    version: str = ""
    resource: str = ""
    subresource: str = ""
    namespace: str = ""
    name: str = ""
    user: str = ""
    user_agent: str = ""
    code: int = 0
    removed_in: str = ""
    replacement: str = ""
    audit_id: str = ""

    @property
    def info(self) -> RequestInfo:
        api = Api(self.group, self.version, self.resource)
        return RequestInfo(self.verb, api, self.subresource, self.namespace, self.name)

    @property
    def caller(self) -> Caller:
        return Caller(self.user, self.user_agent)


def line_in(value: object) -> Line | None:
    """Read a line of text, with whatever `kubectl logs` has put before it, or a parsed one."""
    with suppress(msgspec.DecodeError, UnicodeError):
        if isinstance(value, str) and '"event"' in value:
            return msgspec.json.decode(value[value.find("{") :], type=Line)
        if isinstance(value, dict) and "event" in value:
            return msgspec.convert(value, Line)
    return None
