"""Real Kubernetes programs from the conda-forge channel, fetched once."""

import asyncio
import fcntl
import os
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kube_discovery_proxy import NAME
from kube_discovery_proxy.core.errors import UserError

ETCD = "etcd==3.4.16"


def kubernetes(name: str, release: str) -> Path:
    """kubectl, kube-apiserver or kube-controller-manager of a release such as 1.21.2."""
    return program(name, f"kubernetes-server=={release}", f"kubernetes-client=={release}")


def program(name: str, *packages: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", NAME)
    prefix = cache / packages[0].replace("==", "-")
    complete = prefix / ".complete"
    if not complete.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock, ThreadPoolExecutor(1) as thread:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                # In a thread, since the caller's may be running an event loop.
                thread.submit(asyncio.run, _install(packages, prefix, cache)).result()
                complete.touch()
    return prefix / "bin" / name


async def _install(packages: tuple[str, ...], prefix: Path, cache: Path) -> None:
    try:
        import rattler
        from rattler.exceptions import SolverError
    except ImportError:
        raise UserError(
            "fetching Kubernetes needs the sandbox extra; in a clone, run pip install '.[sandbox]'"
        ) from None

    wanted = " and ".join(packages)
    print(f"Fetching {wanted} into {cache}, once.", file=sys.stderr)
    try:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
        await rattler.install(records, prefix, cache / "packages", show_progress=True)
    except SolverError:
        raise UserError(
            f"conda-forge has no {wanted} for {platform.system()} on {platform.machine()}; "
            "use Linux on x86-64, which a container or a virtual machine can provide"
        ) from None
    except Exception as error:  # rattler's errors share no base class
        raise UserError(f"cannot fetch {wanted}: {error}; check the network and the disk") from None
