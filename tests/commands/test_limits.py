"""Past each limit there is a clear refusal, within a cap on memory and CPU time."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from kube_discovery_proxy.fix.files import MAX_EDITED_BYTES
from kube_discovery_proxy.manifests.objects import MAX_BYTES
from tests.support.clients import PROXY, run
from tests.support.repositories import Repository

JOB = "apiVersion: batch/v1beta1\nkind: CronJob\nmetadata: {name: a}\n"
CAPPED = "sh", "-c", 'ulimit -d 524288; ulimit -t 20; exec "$@"', "sh", PROXY


def aliases():
    levels = (f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]\n" for n in range(1, 9))
    return (
        f"l0: &l0 {{{JOB.strip().replace(chr(10), ', ')}}}\n{''.join(levels)}kind: List\nitems: *l8"
    )


@pytest.mark.parametrize(
    ("command", "name", "content", "said"),
    [
        ("scan", "a.yaml", aliases, "aliases"),
        ("fix", "a.yaml", aliases, "aliases"),
        ("scan", "a.sh", lambda: JOB.replace("\n", "; ") * 40_000, "2,000 mentions"),
        ("scan", "a.yaml", lambda: JOB + "#" * MAX_BYTES, "larger than 32 MiB"),
        ("fix", "a.yaml", lambda: JOB + "#" * MAX_EDITED_BYTES, "larger than 4 MiB"),
        ("scan", "a.yaml", lambda: f"{JOB}spec: {'[' * 100_000}", "nested"),
    ],
)
def test_a_file_past_a_limit_is_refused_and_left_as_it_is(tmp_path, command, name, content, said):
    (tmp_path / name).write_text(content())
    write = ["--write"] if command == "fix" else []
    result = run(*CAPPED, command, "-t1.25", *write, tmp_path, code=(1, 3, 4))
    assert said in " ".join((result.stdout + result.stderr).split())
    assert (tmp_path / name).read_text() == content()


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["scan", "."], "Reading files"),
        (["fix", "."], "Rewriting files"),
        (["scan", "--base=main"], "Rendering what changed"),
    ],
)
def test_a_terminal_is_shown_the_progress(tmp_path, words, shown):
    Repository(tmp_path).commit({"a.yaml": JOB})
    own, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    command = [PROXY, *words, "-t1.25"]
    seen = b""
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=terminal, stderr=terminal):
        os.close(terminal)
        with os.fdopen(own, "rb", buffering=0) as screen, suppress(OSError):  # it ends with EIO
            while chunk := screen.read(4096):
                seen += chunk
    assert shown.encode() in seen
