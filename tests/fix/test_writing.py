"""Several files change as one, whatever happens meanwhile."""

from pathlib import Path

import pytest

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.fix import writing
from kube_discovery_proxy.fix.writing import Rewrite


class Killed(BaseException):
    pass


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / name for name in ("a.yaml", "b.yaml")]
    for path in paths:
        path.write_text("old")
    return paths


def replace_all(files, monkeypatch, before_the_last):
    rename = Path.replace

    def replace(draft, target):
        if target == files[-1]:
            before_the_last()
        return rename(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        writing.replace_all(dict.fromkeys(files, Rewrite(b"old", b"new")))


def kill():
    raise Killed


def contents(folder):
    return sorted(path.read_text() for path in folder.iterdir())


def test_the_next_run_finishes_a_killed_one_only_with_write(files, tmp_path, monkeypatch):
    with pytest.raises(Killed):
        replace_all(files, monkeypatch, kill)
    with pytest.raises(UserError, match="killed halfway"):
        writing.finish_killed_run([tmp_path], write=False)
    assert writing.finish_killed_run([tmp_path], write=True) == 1
    assert contents(tmp_path) == ["new", "new"]


def test_the_recovery_overwrites_no_later_edit(files, tmp_path, monkeypatch):
    with pytest.raises(Killed):
        replace_all(files, monkeypatch, kill)
    files[-1].write_text("edited")
    with pytest.raises(UserError, match="has changed since"):
        writing.finish_killed_run([tmp_path], write=True)
    assert files[-1].read_text() == "edited"


@pytest.mark.parametrize(("edit", "left"), [(False, ["old", "old"]), (True, ["edited", "old"])])
def test_a_failure_puts_back_what_nobody_has_edited(files, tmp_path, monkeypatch, edit, left):
    def fail():
        if edit:
            files[0].write_text("edited")
        raise OSError(28, "No space left on device")

    with pytest.raises(UserError, match="no file was changed"):
        replace_all(files, monkeypatch, fail)
    assert contents(tmp_path) == left


def test_a_file_that_was_edited_since_it_was_read_stops_all(files, tmp_path):
    files[-1].write_text("edited")
    with pytest.raises(UserError, match="edited meanwhile"):
        writing.replace_all(dict.fromkeys(files, Rewrite(b"old", b"new")))
    assert contents(tmp_path) == ["edited", "old"]
