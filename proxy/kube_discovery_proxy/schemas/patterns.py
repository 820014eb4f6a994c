"""Regular expressions in Go's dialect, which take linear time. Python's own differ in both."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=4096)
def compiled(pattern: str) -> Any:
    """Give None for a pattern that does not compile."""
    import re2  # type: ignore[import-untyped]  # most runs judge no object

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        return None


@lru_cache(maxsize=4096)
def _has_match(pattern: str, text: str) -> bool:
    return compiled(pattern).search(text.encode(errors="replace").decode()) is not None


def matches(pattern: str, text: str) -> bool:
    """Search a text. Objects of one kind repeat their short values, so those are remembered."""
    search = _has_match if len(text) <= 256 else _has_match.__wrapped__
    return search(pattern, text)
