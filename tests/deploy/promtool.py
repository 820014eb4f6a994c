"""promtool from the PATH, or else unpacked from Debian's package: conda-forge has none."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from kube_discovery_proxy.system.files import cache_folder


def find():
    kept = cache_folder() / "promtool"
    if not (shutil.which("promtool") or kept.exists()) and shutil.which("apt-get"):
        _unpack(kept)
    return shutil.which("promtool") or (kept if kept.exists() else pytest.fail("install promtool"))


def _unpack(destination):
    """With package lists of its own, which needs no root and installs nothing."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
        subprocess.run([*apt, "update"], cwd=scratch, timeout=300)
        for package in ("promtool", "prometheus"):  # it has had its own since Debian 13
            if (
                subprocess.run([*apt, "download", package], cwd=scratch, timeout=300).returncode
                == 0
            ):
                (archive,) = Path(scratch).glob("*.deb")
                subprocess.run(["dpkg-deb", "--extract", archive, scratch], check=True)
                Path(scratch, "usr/bin/promtool").replace(destination)
                return
