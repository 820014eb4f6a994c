"""The `Warning` header, by which the apiserver says that an API is deprecated."""

import re
from collections.abc import Iterable
from contextlib import suppress

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.lifecycle import Lifecycle
from kube_discovery_proxy.apis.names import Api, api_version
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.text import printable

# The wording of k8s.io/apiserver's endpoints/deprecation, which is also the default of a CRD.
_STANDARD = re.compile(
    r'299 \S+ "(?P<api_version>[\w./-]+) (?P<kind>\w+) is deprecated'
    r"(?: in v(?P<deprecated>[\d.]+)\+)?"
    r"(?:, unavailable in v(?P<removed>[\d.]+)\+)?"
    r'(?:; use (?P<use_version>[\w.-]+(?:/[\w.-]+)?) (?P<use_kind>\w+))?"'
)
# Authentication warns of legacy service-account tokens, on whatever request they come with.
_ABOUT_THE_CALLER = re.compile(r"TokenRequest API|secret-based tokens?|service account token")


def deprecation(headers: Iterable[str], api: Api, *, read: bool) -> Lifecycle | None:
    """Read what a response's warnings say of the API itself, if anything."""
    warned = False
    for header in headers:
        warned = warned or not _ABOUT_THE_CALLER.search(header)
        match = _STANDARD.match(header)
        if match and match["api_version"] == api_version(api.group, api.version):
            use = match["use_kind"] and f"{match['use_version']}/{match['use_kind']}"
            return Lifecycle(
                match["kind"],
                release_in(match["deprecated"]),
                release_in(match["removed"]),
                lifecycle.parse_kind(use) if use else None,
            )
    # A CRD may word its own warning. A read has no body, so that cannot be about a field.
    return Lifecycle() if warned and read and api.group not in lifecycle.GROUPS else None


def header(text: str) -> str:
    quoted = printable(text).replace("\\", "\\\\").replace('"', '\\"')
    return f'299 - "{quoted}"'


def release_in(text: str | None) -> Release | None:
    with suppress(ValueError):
        return Release.parse(text or "")
    return None
