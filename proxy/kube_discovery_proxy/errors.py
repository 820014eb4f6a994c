"""The two kinds of failure: one for the person at the terminal, one for the caller on the wire."""

import json
import traceback

from kube_discovery_proxy import NAME

# metav1.StatusReason, by which client-go tells errors apart.
_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    408: "Timeout",
    410: "Expired",
    429: "TooManyRequests",
    431: "RequestEntityTooLarge",
    503: "ServiceUnavailable",
    504: "Timeout",
}


class UserError(Exception):
    """Something that a person must fix. The message says what failed, and the remedy."""


class StatusError(Exception):
    """An answer of the proxy's own, which the caller gets as a `Status`."""

    def __init__(self, code: int, message: str, *, retry: bool = False) -> None:
        super().__init__(message)
        self.code = code
        # client-go repeats a request, writes too, when the answer has Retry-After.
        self.retry = retry

    @property
    def headers(self) -> dict[str, str]:
        return {"Content-Type": "application/json"} | ({"Retry-After": "1"} if self.retry else {})

    def body(self) -> bytes:
        status = {
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": f"{NAME}: {self}",
            "reason": _REASONS.get(self.code, "InternalError"),
            "code": self.code,
        }
        return json.dumps(status).encode()


class UpstreamError(UserError):
    """The apiserver gave no usable answer."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause

    # Every value of `cause`. With the first three, no byte of the request has left.
    CAUSES = ("connect", "tls", "credentials", "dropped", "invalid")

    @property
    def sent(self) -> bool:
        return self.cause in ("dropped", "invalid")

    def answer(self, *, read: bool, watch: bool) -> StatusError:
        """Choose the answer, so that the caller retries only where that is safe and can help."""
        if watch:
            # An informer resumes after a 429, but lists everything again after a 5xx.
            return StatusError(429, str(self), retry=True)
        if self.sent:
            return StatusError(502, str(self), retry=read and self.cause == "dropped")
        return StatusError(503, str(self), retry=self.cause == "connect")


def describe(error: BaseException) -> dict[str, str]:
    """Describe an unexpected error without its message, which can quote a credential."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    where = (f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in frames)
    return {"error": type(error).__name__, "where": " ".join(where)}
