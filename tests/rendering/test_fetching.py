import shutil

import pytest

from kube_discovery_proxy.rendering import renderer
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.rendering.fetching import Pin, Way
from tests.support.repositories import Repository


def test_a_commit_is_kept_on_disk_and_a_branch_is_not(tmp_path, monkeypatch):
    def read(revision):
        with renderer.started(may_fetch=True) as own:
            return own.fetcher.tree(Pin(Way.GIT, repository.url, revision)).read("a")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    repository = Repository(tmp_path / "git")
    commit = repository.commit({"a": "one"})
    assert read(commit) == read("main") == b"one"
    shutil.rmtree(repository.folder)
    assert read(commit) == b"one"
    with pytest.raises(RenderError, match="there is no repository at that address"):
        read("main")
    assert (tmp_path / "cache/kube-discovery-proxy/pins").stat().st_mode & 0o077 == 0
