"""The form in which Helm stores one revision of a release. No error here quotes any of it."""

import base64
import gzip
import zlib

import msgspec

MAX_RELEASE_BYTES = 32 << 20


class RecordError(Exception):
    """A record cannot be read. The text ends a sentence."""


class Hook(msgspec.Struct):
    manifest: str = ""


class _ChartMetadata(msgspec.Struct):
    name: str = ""


class _Chart(msgspec.Struct):
    metadata: _ChartMetadata | None = None


class Record(msgspec.Struct):
    chart: _Chart | None = None
    manifest: str = ""
    hooks: list[Hook] | None = None

    @property
    def chart_name(self) -> str:
        return self.chart.metadata.name if self.chart and self.chart.metadata else ""

    @property
    def manifests(self) -> list[str]:
        return [self.manifest, *(hook.manifest for hook in self.hooks or ())]


def unpack(stored: str, *, in_secret: bool) -> tuple[Record, bytes]:
    """Decode a stored record into its manifests, and all of its JSON."""
    try:
        data = base64.b64decode(stored)
        data = base64.b64decode(data) if in_secret else data
        if data.startswith(b"\x1f\x8b"):
            data = zlib.decompressobj(wbits=31).decompress(data, MAX_RELEASE_BYTES + 1)
        if len(data) > MAX_RELEASE_BYTES:
            raise RecordError(f"it is larger than {MAX_RELEASE_BYTES >> 20} MiB after gunzip")
        return msgspec.json.decode(data, type=Record), data
    except (ValueError, zlib.error, msgspec.DecodeError, RecursionError):
        raise RecordError("its stored form is damaged") from None


def repack(data: bytes, manifests: list[str], *, in_secret: bool) -> str:
    """Encode a record with these manifests, less each hook that has none left."""
    fields: dict[str, object] = {**msgspec.json.decode(data, type=dict[str, msgspec.Raw])}
    fields["manifest"], *texts = manifests
    if texts:
        hooks = msgspec.json.decode(data, type=_Hooks).hooks
        fields["hooks"] = [
            {**hook, "manifest": text} for hook, text in zip(hooks, texts, strict=True) if text
        ]
    packed = base64.b64encode(gzip.compress(msgspec.json.encode(fields), mtime=0))
    return (base64.b64encode(packed) if in_secret else packed).decode()


class _Hooks(msgspec.Struct):
    hooks: list[dict[str, msgspec.Raw]]
