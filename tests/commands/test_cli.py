"""Mistakes that need no cluster: each gets exit code 1, its remedy, and no traceback."""

import socket

import pytest

from kube_discovery_proxy import __version__
from kube_discovery_proxy.sandbox.apiserver import kubeconfig_text
from tests.support.clients import PROXY, cli, run

SERVE = ("serve", "--kubeconfig=config", "--port=0", "--metrics-port=0", "--state-dir=state")


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config").write_text(kubeconfig_text({"server": "https://127.0.0.1:1"}, {}))


def test_it_is_also_a_kubectl_plugin():
    assert __version__ in run(PROXY.with_name("kubectl-discovery_proxy"), "--version").stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["serve"], "found no kubeconfig at ~/.kube/config; pass one with --kubeconfig"),
        ([*SERVE, "--kubeconfig=gone"], "cannot read the kubeconfig gone: No such file"),
        ([*SERVE, "--context=sandbx"], "did you mean sandbox? (with --context)"),
        ([*SERVE, "--config=gone"], "cannot read the policy gone"),
        ([*SERVE, "--mode=\x1b[31m"], "--mode: unknown value '\\x1b[31m'; use one of"),
        ([*SERVE, "--address=192.0.2.1"], "listen on loopback, or pass --auth passthrough"),
        ([*SERVE, "--state-dir=config/state"], "pass another with --state-dir"),
        ([*SERVE, "--write-kubeconfig=config"], "holds what the proxy did not write"),
        ([*SERVE, "--tls-cert-file=a"], "pass both"),
        ([*SERVE, "--prot=1"], "--port"),
        (["init", "--kubeconfig=config"], "init needs --write-kubeconfig"),
        (["plan", "--kubeconfig=config"], "Connection refused; check that it is up"),
        (["run", "--kubeconfig=config", "true"], "Connection refused; check that it is up"),
        (["report", "--url=127.0.0.1:1"], "pass the proxy's metrics port with --url"),
    ],
)
def test_a_mistake_gets_one_message(args, message):
    result = cli(*args, code=1)
    assert result.stderr.count(message) == 1
    assert result.stdout == ""


@pytest.mark.parametrize("flag", ["--port", "--metrics-port"])
def test_a_busy_port_names_its_flag(flag, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        result = cli(*SERVE, f"{flag}={busy.getsockname()[1]}", code=1)
    assert f"Address already in use; choose another with {flag}\n" in result.stderr
    assert not (tmp_path / "state").exists()


def test_a_pod_without_a_token_says_what_to_mount():
    pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "1"}
    result = cli("serve", "--service-account-dir=none", env=pod, code=1)
    assert "automountServiceAccountToken" in result.stderr
