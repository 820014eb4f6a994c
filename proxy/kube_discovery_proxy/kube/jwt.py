"""The claims of a JSON Web Token. They are not verified: only the apiserver can do that."""

import base64

import msgspec


class Claims(msgspec.Struct):
    sub: str = ""
    exp: float = 0


def claims(token: str) -> Claims:
    """Empty claims for a token of any other form."""
    try:
        _, payload, _ = token.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(payload + "=="), type=Claims)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return Claims()
