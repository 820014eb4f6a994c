"""The part of an object's metadata that names it."""

from msgspec import Struct


class Metadata(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None


def object_name(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name
