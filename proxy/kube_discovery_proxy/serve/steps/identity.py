"""Who a caller is, and under whose credentials its request goes on."""

import hashlib
import hmac
import re

from cachetools import TTLCache

from kube_discovery_proxy.errors import StatusError
from kube_discovery_proxy.kube import jwt
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint
from kube_discovery_proxy.text import clip
from kube_discovery_proxy.wire.headers import Headers

# Exactly one space: with two, the apiserver takes the caller for anonymous.
_BEARER = re.compile(r"bearer (\S+)", re.IGNORECASE)
# Errors that the apiserver gives only after it has authenticated the caller.
_AFTER_AUTHENTICATION = frozenset({403, 404, 405, 409, 410, 415, 422})


class SharedToken:
    """The identity of `--auth kubeconfig`: whoever has the token acts as its user."""

    # Whether requests go on under the proxy's own credentials.
    as_proxy = True

    def __init__(self, token: str, endpoint: Endpoint) -> None:
        self._token = token.encode()
        self._impersonated = dict(endpoint.impersonation).get("Impersonate-User")
        self._impersonates = bool(endpoint.impersonation)
        self._user = endpoint.user

    def authenticate(self, headers: Headers) -> None:
        """Check the caller's token, and take it out of the headers."""
        match = _BEARER.fullmatch(headers.pop(b"authorization").decode(errors="replace"))
        if not (match and hmac.compare_digest(match[1].encode(), self._token)):
            raise StatusError(
                401, "wrong or missing token; use the kubeconfig that the proxy wrote"
            )
        # To merge the two could widen the kubeconfig's identity, and to drop one would surprise.
        if self._impersonates and any(n.startswith(b"impersonate-") for n in headers.first):
            raise StatusError(403, "the proxy's kubeconfig already impersonates a user; drop --as")

    def observe(self, headers: Headers, code: int) -> None:
        """Do nothing, since the token was checked here and the answer tells nothing new."""

    def is_accepted(self, headers: Headers) -> bool:
        return True

    def user(self, headers: Headers) -> str:
        return clip(self._impersonated or headers.get("Impersonate-User") or self._user)


class Passthrough:
    """The identity of `--auth passthrough`: the apiserver judges each caller's own token."""

    as_proxy = False

    def __init__(self) -> None:
        # Only what the apiserver has accepted, since anyone can write a token with any subject.
        self._users: TTLCache[bytes, str] = TTLCache(256, ttl=3600)

    def authenticate(self, headers: Headers) -> None:
        """Left to the apiserver."""

    def observe(self, headers: Headers, code: int) -> None:
        """Learn from the apiserver's answer whether it knows this caller."""
        key = _fingerprint(headers)
        if code == 401:
            self._users.pop(key, None)
        elif code < 400 or code in _AFTER_AUTHENTICATION:
            impersonated = headers.get("Impersonate-User")
            if impersonated and code != 403:  # a 403 may refuse the impersonation itself
                self._users[key] = clip(impersonated)
            elif key not in self._users:
                match = _BEARER.fullmatch(headers.get("Authorization"))
                self._users[key] = clip(jwt.claims(match[1]).sub) if match else ""

    def is_accepted(self, headers: Headers) -> bool:
        """Whether the apiserver has lately taken these credentials. Anonymous has none."""
        has_token = _BEARER.fullmatch(headers.get("Authorization"))
        return bool(has_token) and _fingerprint(headers) in self._users

    def user(self, headers: Headers) -> str:
        return self._users.get(_fingerprint(headers), "")


Identity = SharedToken | Passthrough


def _fingerprint(headers: Headers) -> bytes:
    caller = f"{headers.get('Authorization')}\n{headers.get('Impersonate-User')}"
    return hashlib.sha256(caller.encode()).digest()
