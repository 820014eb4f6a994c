"""What a request asks for, worked out as the apiserver does (endpoints/request/requestinfo.go)."""

import re
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from kube_discovery_proxy.apis.names import Api

_VERBS = {
    "POST": "create",
    "GET": "get",
    "HEAD": "get",
    "PUT": "update",
    "PATCH": "patch",
    "DELETE": "delete",
}
_STREAMING_SUBRESOURCES = frozenset({"attach", "exec", "log", "portforward", "proxy"})
_BAD_PAIR = re.compile(r";|%(?![0-9a-fA-F]{2})")
_NAME_SELECTOR = re.compile(r"(?:^|(?<!\\),)metadata\.name==?([^,/%=\\]*)(?:,|$)")


class Document(NamedTuple):
    """A discovery document. `/apis` has no group; `/api` is that of the core group."""

    group: str | None = None
    version: str | None = None

    @property
    def is_root(self) -> bool:
        return self.version is None and not self.group


class RequestInfo(NamedTuple):
    verb: str
    api: Api | None = None
    subresource: str = ""
    namespace: str = ""
    name: str = ""
    document: Document | None = None

    @property
    def long_running(self) -> bool:
        return self.verb == "watch" or self.subresource in _STREAMING_SUBRESOURCES


def classify(method: str, target: str) -> RequestInfo:
    """Classify a request by its method and its undecoded path and query."""
    path, _, query = target.partition("?")
    # The apiserver decodes before it splits, so %2F separates segments too.
    match unquote(path).strip("/").split("/"):
        case ["api", version, *rest] if rest:
            return _resource_request(method, "", version, rest, query)
        case ["apis", group, version, *rest] if rest:
            return _resource_request(method, group, version, rest, query)
        case ["api", *rest]:
            return RequestInfo(method.lower(), document=Document("", *rest))
        case ["apis", *rest]:
            return RequestInfo(method.lower(), document=Document(*rest))
        case _:
            return RequestInfo(method.lower())


def _resource_request(
    method: str, group: str, version: str, parts: list[str], query: str
) -> RequestInfo:
    verb = _VERBS.get(method, "")
    if parts[0] in ("watch", "proxy") and len(parts) > 1:
        verb, *parts = parts

    namespace = ""
    if parts[0] == "namespaces" and len(parts) > 1:
        namespace = parts[1]
        if len(parts) > 2 and parts[2] not in ("status", "finalize"):
            parts = parts[2:]

    resource, name, subresource = [*parts, "", ""][:3]
    if verb == "proxy":
        subresource = ""
    if not name and verb == "delete":
        verb = "deletecollection"
    elif not name and verb == "get":
        options = _first_values(query)
        verb = "list" if options.get("watch", "0").lower() in ("0", "false") else "watch"
        selected = _NAME_SELECTOR.search(options.get("fieldSelector", ""))
        if selected and selected[1] not in (".", ".."):
            name = selected[1]
    return RequestInfo(verb, Api(group, version, resource), subresource, namespace, name)


def _first_values(query: str) -> dict[str, str]:
    """Like Go's url.ParseQuery, which skips a pair that has a semicolon or a broken escape."""
    values: dict[str, str] = {}
    for pair in query.split("&"):
        if pair and not _BAD_PAIR.search(pair):
            key, _, value = pair.partition("=")
            values.setdefault(unquote_plus(key), unquote_plus(value))
    return values
