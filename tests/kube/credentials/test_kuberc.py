import json
import shutil

import pytest

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.credentials import kubeconfig
from kube_discovery_proxy.sandbox.apiserver import kubeconfig_text

LISTED = {"credentialPluginPolicy": "Allowlist"}


def load(tmp_path):
    user = {"exec": {"command": "sh", "apiVersion": "client.authentication.k8s.io/v1"}}
    (tmp_path / "config").write_text(kubeconfig_text({"server": "https://a.test"}, user))
    return kubeconfig.load([tmp_path / "config"])


@pytest.mark.parametrize(
    ("preferences", "runs"),
    [
        ({}, True),
        ({"credentialPluginPolicy": "AllowAll"}, True),
        ({"credentialPluginPolicy": "DenyAll"}, False),
        ({"credentialPluginPolicy": "typo"}, False),
        (LISTED, False),
        (LISTED | {"credentialPluginAllowlist": [{"command": "other"}]}, False),
        (LISTED | {"credentialPluginAllowlist": [{"name": "sh"}]}, True),
        (LISTED | {"credentialPluginAllowlist": [{"command": shutil.which("sh")}]}, True),
    ],
)
def test_a_plugin_runs_only_if_kubectl_would_run_it(tmp_path, monkeypatch, preferences, runs):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/kuberc").write_text(json.dumps({"kind": "Preference"} | preferences))
    if not runs:
        with pytest.raises(UserError, match="does not allow the credential plugin sh"):
            load(tmp_path)
        monkeypatch.setenv("KUBERC", "off")
    assert load(tmp_path).login.command == ("sh",)


def test_a_kuberc_that_is_named_must_be_there(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERC", str(tmp_path / "absent"))
    with pytest.raises(UserError, match="KUBERC=off"):
        load(tmp_path)
