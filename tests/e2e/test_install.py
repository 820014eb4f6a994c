"""Installed outside the checkout, with nothing but its declared dependencies, it serves."""

import json
import os
import shutil
import sys

import pytest

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from kube_discovery_proxy.sandbox.process import Process
from tests.support.clients import ROOT, run
from tests.support.manifests import NEW_INGRESS, OLD_INGRESS

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def cluster():
    with Sandbox("1.21.2") as sandbox:
        yield sandbox


def pip(*args):
    return run(sys.executable, "-m", "pip", *args, env={"HOME": os.environ["REAL_HOME"]})


def wheel(directory):
    pip("wheel", "--no-deps", "--wheel-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


def git_url(directory):
    shutil.copytree(ROOT, directory, ignore=shutil.ignore_patterns(".git", ".venv", ".*cache"))
    git = ("git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for step in (("init",), ("add", "."), ("commit", "--message=all")):
        run(*git, *step)
    return f"git+{directory.as_uri()}"


def test_the_hooks_work_in_the_real_pre_commit(tmp_path):
    hooks = tmp_path / "hooks"
    git_url(hooks)
    revision = run("git", "-C", hooks, "rev-parse", "HEAD").stdout.strip()
    both = [
        {"id": "kube-discovery-proxy-scan", "args": ["-t", "1.22"]},
        {"id": "kube-discovery-proxy-fix", "args": ["-t", "1.22", "--allow-group-change"]},
    ]
    work = tmp_path / "work"
    work.mkdir()
    config = {"repos": [{"repo": str(hooks), "rev": revision, "hooks": both}]}
    (work / ".pre-commit-config.yaml").write_text(json.dumps(config))
    (work / "a.yaml").write_text(OLD_INGRESS)
    env = {"HOME": os.environ["REAL_HOME"], "PRE_COMMIT_HOME": str(tmp_path / "cache")}
    env |= {"PIP_CONSTRAINT": str(ROOT / "requirements.txt"), "PIP_COMPILE": "0"}

    def commit_hooks(code):
        run("git", "add", ".", cwd=work)
        return run(sys.executable, "-m", "pre_commit", "run", cwd=work, env=env, code=code).stdout

    run("git", "init", cwd=work)
    assert "a.yaml:2 shop" in commit_hooks(1)
    assert (work / "a.yaml").read_text() == NEW_INGRESS
    commit_hooks(0)


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """The first install brings the dependencies, and the second finds them there."""
    run(sys.executable, "-m", "venv", "--without-pip", folder := tmp_path_factory.mktemp("venv"))
    return folder


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_serves(cluster, venv, tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "venv").symlink_to(venv)
    pip("--python", venv / "bin/python", "uninstall", "--yes", "kube-discovery-proxy")
    pins = ("--constraint", ROOT / "requirements.txt")
    pip(
        "--python",
        venv / "bin/python",
        "install",
        "--no-compile",
        *pins,
        source(tmp_path / "source"),
    )

    command = ["venv/bin/kube-discovery-proxy", "serve", f"--kubeconfig={cluster.kubeconfig()}"]
    command += ["--port=0", "--metrics-port=0", "--state-dir=state", "--write-kubeconfig=config"]
    with Process(command, tmp_path / "log") as proxy:
        proxy.wait_for(lambda: "export KUBECONFIG" in proxy.output())
        versions = cluster.kubectl("api-versions", kubeconfig=tmp_path / "config").stdout.split()
    assert "apps/v1" in versions
    assert "extensions/v1beta1" not in versions

    no_cache = {"XDG_CACHE_HOME": str(tmp_path)}
    assert "needs the sandbox extra" in run(command[0], "demo", env=no_cache, code=1).stderr
