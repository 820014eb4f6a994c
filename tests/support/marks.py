import pytest


def in_test_all(*values):
    """A case that repeats a promise in another setting, and is left to `make test-all`."""
    return pytest.param(*values, marks=pytest.mark.extended)
