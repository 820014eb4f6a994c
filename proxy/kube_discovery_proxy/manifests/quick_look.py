"""Quick looks at a text, by which most files need not be parsed."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from kube_discovery_proxy.apis import lifecycle
from kube_discovery_proxy.apis.names import Kind

_KEY = r"""%s["']?[ \t]*+:(?=\s*+["']?([\w./-]++)["']?(?![^\s,}:])|)"""
_API_VERSIONS = re.compile(_KEY % "apiversion", re.ASCII)
_KINDS = re.compile(_KEY % "kind", re.ASCII)
_MAX_PAIRS = 10_000


def is_manifest(text: str) -> bool:
    """Whether a text can hold an object. With zero bytes it may be UTF-16 that lacks its mark."""
    return "\0" in text[:4] or "apiversion" in text.lower()


def has_object(text: str) -> bool:
    """Whether a manifest has a kind too, as Chart.yaml and the text of an error do not."""
    return bool(_KINDS.search(text.lower()))


def may_hold(text: str, wanted: Callable[[Kind], bool]) -> bool:
    """Whether a text may hold a wanted kind, at a tenth of what it costs to parse it.

    It is false only if every apiVersion and kind is written plainly, and no pair is wanted.
    """
    folded = text.replace("\u0130", "I").lower()  # the one letter that grows in lower case
    versions, kinds = (
        {text[match.start(1) : match.end(1)] for match in pattern.finditer(folded)}
        for pattern in (_API_VERSIONS, _KINDS)
    )
    if not versions or "" in versions | kinds or len(versions) * len(kinds) > _MAX_PAIRS:
        return True
    kinds |= {kind.removesuffix("List") for kind in kinds}
    return any(wanted(Kind.of(version, kind)) for version in versions for kind in kinds)


@lru_cache(1024)
def misspells(kind: Kind) -> Kind | None:
    """Find the old API that a kind differs from only in case or in stray characters."""
    meant = _OLD_KINDS.get(_folded(kind))
    return None if meant == kind else meant


def _folded(kind: Kind) -> str:
    return re.sub(r"[^a-z0-9/]", "", unicodedata.normalize("NFKC", str(kind)).lower())


_OLD_KINDS = {_folded(kind): kind for kind in lifecycle.BY_KIND}
