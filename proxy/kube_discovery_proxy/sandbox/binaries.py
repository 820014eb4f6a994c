"""Real Kubernetes programs from the conda-forge channel, fetched once."""

import asyncio
import fcntl
import os
import platform
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.system.files import cache_folder

ETCD = "etcd==3.4.16"
CHANNEL = "conda-forge"

# The seconds that each try may take, since rattler's own retries do not get past a download that
# stalls halfway. The first try is short, to get past a stall soon, and the last is long, for a slow
# link. A package that has arrived whole is not fetched again.
TRIES = (120, 240, 1800)
_HOPELESS = 3  # the exit status of a try that another would not better


def kubernetes(name: str, release: str) -> Path:
    """kubectl, kube-apiserver or kube-controller-manager of a release such as 1.21.2."""
    return program(name, f"kubernetes-server=={release}", f"kubernetes-client=={release}")


def helm(release: str = "4.2.0") -> Path:
    return program("helm", f"kubernetes-helm=={release}")


def program(name: str, *packages: str) -> Path:
    prefix = cache_folder() / packages[0].replace("==", "-")
    complete = prefix / ".complete"
    if not complete.exists():
        cache_folder().mkdir(parents=True, exist_ok=True)
        with (cache_folder() / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                _fetch(prefix, packages)
                complete.touch()
    return prefix / "bin" / name


def _fetch(prefix: Path, packages: Sequence[str]) -> None:
    wanted = " and ".join(packages)
    cause = ""
    command = [sys.executable, "-m", __name__, CHANNEL, str(prefix), *packages]
    print(f"Fetching {wanted} into {cache_folder()}, once.", file=sys.stderr)
    for seconds in TRIES:
        if cause:
            print(f"Trying again: {cause}.", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        try:
            child = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=seconds)
        except subprocess.TimeoutExpired:
            cause = f"the download did not end within {seconds} s"
            continue
        if child.returncode == 0:
            return
        cause = child.stdout.strip() or f"the download ended with status {child.returncode}"
        if child.returncode == _HOPELESS:
            raise UserError(cause)
    raise UserError(f"cannot fetch {wanted}: {cause}; check the network and the disk")


async def _install(channel: str, prefix: str, *packages: str) -> None:
    try:
        import rattler
        from rattler.exceptions import SolverError
    except ImportError:
        raise UserError(
            "fetching Kubernetes needs the sandbox extra; in a clone, pip install '.[sandbox]'"
        ) from None

    try:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve([channel], packages, virtual_packages=machine)
    except SolverError:
        raise UserError(
            f"{channel} has no {' and '.join(packages)} "
            f"for {platform.system()} on {platform.machine()}; "
            "the sandbox is known to work on Linux on x86-64, in a container too"
        ) from None
    await rattler.install(records, prefix, cache_folder() / "packages", show_progress=True)


if __name__ == "__main__":
    # A process of its own, left abruptly: rattler's threads can crash an interpreter that exits.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(_install(*sys.argv[1:]))
    except Exception as error:  # rattler's errors share no base class
        print(error, flush=True)
        os._exit(_HOPELESS if isinstance(error, UserError) else 1)
    os._exit(0)
