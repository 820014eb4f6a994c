import pytest

from tests.support.argo import installed


@pytest.fixture(scope="module")
def installation():
    with installed("1.34.3") as argo:
        yield argo


@pytest.fixture
def argo(installation):
    """The file's Argo CD, which the test leaves with no Application."""
    yield installation
    installation.clear()
