"""Changing the `config` of a Secret in a request's body, which is JSON or protobuf."""

import base64
from collections.abc import Callable, Iterator

import msgspec

ConfigRewrite = Callable[[bytes], bytes]
_PROTOBUF = b"k8s\0"
# The numbers of runtime.Unknown's `raw`, of a Secret's `data`, and of a map entry's two parts.
_RAW = 2
_DATA = 2
_KEY = 1
_VALUE = 2
_VARINT = 0
_BYTES = 2


def with_config(body: bytes, change: ConfigRewrite) -> bytes:
    """Rewrite the config in a Secret's JSON or protobuf, or raise ValueError."""

    def entry(message: bytes) -> bytes:
        is_config = any((n, v) == (_KEY, b"config") for n, v, _ in _fields(message))
        return _with_field(message, _VALUE, change) if is_config else message

    try:
        if body.startswith(_PROTOBUF):
            envelope = body.removeprefix(_PROTOBUF)
            return _PROTOBUF + _with_field(envelope, _RAW, lambda s: _with_field(s, _DATA, entry))
        secret = msgspec.json.decode(body)
        config = change(base64.b64decode(secret["data"]["config"]))
        return msgspec.json.encode(secret | {"data": secret["data"] | {"config": config}})
    except (LookupError, TypeError, msgspec.DecodeError):
        raise ValueError("it is no Secret with a config") from None


def _with_field(message: bytes, wanted: int, change: ConfigRewrite) -> bytes:
    pieces = []
    for number, value, whole in _fields(message):
        if number == wanted:
            value = change(value)
            whole = _varint(number << 3 | _BYTES) + _varint(len(value)) + value
        pieces.append(whole)
    return b"".join(pieces)


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Split a protobuf message into each field's number, content and bytes."""
    at = 0
    while at < len(message):
        tag, start = _read_varint(message, at)
        if tag & 7 not in (_VARINT, _BYTES):
            raise ValueError("a Secret has no field of this type")
        size, start = _read_varint(message, start)
        end = start + size if tag & 7 == _BYTES else start
        yield tag >> 3, message[start:end], message[at:end]
        at = end


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for number in range(10):
        value |= (message[at + number] & 127) << 7 * number
        if message[at + number] < 128:
            return value, at + number + 1
    raise ValueError("a number has no end")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
