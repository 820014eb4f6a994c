import pytest

from tests.support.repositories import Repository, serving
from tests.support.vendor import publish_widgets


@pytest.fixture
def repository(tmp_path, monkeypatch):
    own = Repository(tmp_path / "work")
    monkeypatch.chdir(own.folder)
    return own


@pytest.fixture
def vendor():
    with serving() as server:
        publish_widgets(server)
        yield server
