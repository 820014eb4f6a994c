from pathlib import Path

import pytest

from kube_discovery_proxy.fix import diff


def lines(name, old, new):
    return b"".join(diff.unified(Path(name), old, new)).decode().splitlines()


def test_a_diff_has_only_what_changes_and_three_lines_around_it():
    old = "".join(f"{number}\n" for number in range(20)).encode()
    hunk = lines("a", old, old.replace(b"10\n", b"ten\n"))[2:]
    assert hunk == ["@@ -8,7 +8,7 @@", " 7", " 8", " 9", "-10", "+ten", " 11", " 12", " 13"]


@pytest.mark.parametrize(
    ("name", "spelled"), [("a", "a/a"), ("a b", '"a/a b"'), ("a\tb", '"a/a\\011b"')]
)
def test_a_name_is_quoted_as_git_quotes_it(name, spelled):
    assert lines(name, b"1\n", b"2\n")[0] == f"--- {spelled}"
