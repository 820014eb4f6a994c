"""Runs the product's command in a fork of a process that has imported it already.

That saves the half second of imports in each of some hundred runs. Unlike a call in the test's own
process, it leaves the command its own descriptors, signals, environment and log.
"""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_COMMANDS = ("cli", "plan", "scan", "fix", "migrate", "report", "run")
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    ["pytest", *(f"kube_discovery_proxy.commands.{c}" for c in _COMMANDS)]
)


def run(args, env, cwd=None, input=""):  # noqa: A002
    with tempfile.TemporaryDirectory() as folder:
        streams = stdin, stdout, stderr = [Path(folder, name) for name in ("in", "out", "err")]
        stdin.write_text(input)
        network = f"/proc/{os.getpid()}/task/{threading.get_native_id()}/ns/net"
        child = _forks.Process(target=_main, args=(args, env, cwd or Path.cwd(), streams, network))
        child.start()
        try:
            child.join(400)
        finally:
            child.kill()
            child.join()
        return subprocess.CompletedProcess(
            args, child.exitcode, stdout.read_text(), stderr.read_text()
        )


def _main(args, env, cwd, streams, network):
    from kube_discovery_proxy.commands.cli import main

    if not Path(network).samefile("/proc/self/ns/net"):  # the test may have made one of its own
        with Path(network).open("rb") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.argv[1:] = args
    main()
