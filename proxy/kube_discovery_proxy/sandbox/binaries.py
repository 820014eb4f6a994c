"""Real Kubernetes programs from the conda-forge channel, fetched once."""

import asyncio
import fcntl
import os
import platform
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from kube_discovery_proxy import NAME
from kube_discovery_proxy.core.errors import UserError

ETCD = "etcd==3.4.16"


def kubernetes(name: str, release: str) -> Path:
    """kubectl, kube-apiserver or kube-controller-manager of a release such as 1.21.2."""
    return program(name, f"kubernetes-server=={release}", f"kubernetes-client=={release}")


def program(name: str, *packages: str) -> Path:
    prefix = cache() / packages[0].replace("==", "-")
    complete = prefix / ".complete"
    if not complete.exists():
        cache().mkdir(parents=True, exist_ok=True)
        with (cache() / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                command = [sys.executable, "-m", __name__, str(prefix), *packages]
                child = subprocess.run(command, stdout=subprocess.PIPE, text=True)
                if child.returncode:
                    raise UserError(child.stdout.strip() or f"cannot fetch {name}; try again")
                complete.touch()
    return prefix / "bin" / name


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", NAME)


async def _install(prefix: str, *packages: str) -> str:
    """What went wrong, if anything."""
    try:
        import rattler
        from rattler.exceptions import SolverError
    except ImportError:
        return "fetching Kubernetes needs the sandbox extra; in a clone, pip install '.[sandbox]'"

    wanted = " and ".join(packages)
    print(f"Fetching {wanted} into {cache()}, once.", file=sys.stderr)
    try:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
        await rattler.install(records, prefix, cache() / "packages", show_progress=True)
    except SolverError:
        return (
            f"conda-forge has no {wanted} for {platform.system()} on {platform.machine()}; "
            "the sandbox is known to work on Linux on x86-64, in a container too"
        )
    except Exception as error:  # rattler's errors share no base class
        return f"cannot fetch {wanted}: {error}; check the network and the disk"
    return ""


if __name__ == "__main__":
    # A process of its own, left abruptly: rattler's threads can crash an interpreter that exits.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    problem = asyncio.run(_install(*sys.argv[1:]))
    print(problem, flush=True)
    os._exit(1 if problem else 0)
