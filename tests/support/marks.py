import pytest


def in_test_all(*values):
    """A case with another old release, which `make test` leaves to `make test-all`."""
    return pytest.param(*values, marks=pytest.mark.old_releases)
