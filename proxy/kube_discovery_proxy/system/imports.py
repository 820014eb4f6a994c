"""Importing a library without what it would load only because it is installed."""

import sys
from importlib import import_module


def import_without(library: str, extra: str) -> None:
    """Import `library` as if `extra` were missing. `extra` can still be imported afterwards."""
    if extra not in sys.modules:
        sys.modules[extra] = None  # type: ignore[assignment]
        try:
            import_module(library)
        finally:
            del sys.modules[extra]
