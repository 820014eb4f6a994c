import pytest

from tests.support.storing import Storing


@pytest.fixture
async def cluster(tmp_path):
    async with Storing(tmp_path) as cluster:
        yield cluster
