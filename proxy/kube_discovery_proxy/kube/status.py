"""The message of a `Status`, with which the apiserver reports an error."""

import msgspec

from kube_discovery_proxy.text import clip


class _Details(msgspec.Struct):
    causes: "list[_StatusMessage]" = []


class _StatusMessage(msgspec.Struct):
    message: str = ""
    details: _Details | None = None


def error_in(body: bytes) -> str:
    """Read the message of a `Status`. From 1.37, only a cause names a list's webhook."""
    try:
        status = msgspec.json.decode(body, type=_StatusMessage)
        causes = [cause.message for cause in status.details.causes] if status.details else []
        hidden = [
            cause
            for cause in causes
            if "conversion webhook for" in cause and cause not in status.message
        ]
        return clip(": ".join([status.message, *hidden[:1]]), 1024)
    except (msgspec.DecodeError, UnicodeError):
        return clip(body.decode(errors="replace").strip())
