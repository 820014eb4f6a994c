"""Kubeconfigs that work in kubectl work in the proxy, as the same user."""

import json
import shlex

import pytest

from kube_discovery_proxy.sandbox.apiserver import kubeconfig_text
from kube_discovery_proxy.sandbox.pki import ClusterAuthority
from tests.support.clients import call, cli


def written(cluster, directory, user):
    authority = str(cluster.directory / "ca.crt")
    path = directory / "config"
    path.write_text(
        kubeconfig_text({"server": cluster.url, "certificate-authority": authority}, user)
    )
    return path


@pytest.mark.parametrize("way", ["tokenFile", "certificate", "exec", "impersonation"])
def test_the_apiserver_sees_the_user_that_it_sees_from_kubectl(cluster, serve, tmp_path, way):
    token = cluster.tokens["direct"]
    version = "client.authentication.k8s.io/v1beta1"
    certificate, key = cluster.authority.issue("CN=jane,O=dev")
    credential = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
    for name, content in {"token": f"{token}\n".encode(), "crt": certificate, "key": key}.items():
        (tmp_path / name).write_bytes(content)
    plugin = {"command": "sh", "args": ["-c", f"echo {shlex.quote(json.dumps(credential))}"]}
    impersonation = {"as": "joe", "as-uid": "7", "as-groups": ["a", "b"]}
    user = {
        "tokenFile": {"tokenFile": "token"},
        "certificate": {"client-certificate": "crt", "client-key": "key"},
        "exec": {"exec": plugin | {"apiVersion": version}},
        "impersonation": impersonation | {"token": token, "as-user-extra": {"ex.io/k": ["1", "2"]}},
    }[way]
    config = written(cluster, tmp_path, user)
    proxy = serve(cluster, kubeconfig=config)
    direct, proxied = (
        json.loads(cluster.kubectl("auth", "whoami", "-ojson", kubeconfig=path).stdout)["status"]
        for path in (config, proxy.kubeconfig)
    )
    assert proxied == direct
    assert direct["userInfo"]["username"] in ("direct", "jane", "joe")
    assert token not in proxy.output()


def test_rejected_credentials_say_to_log_in_again(cluster, tmp_path):
    config = written(cluster, tmp_path, {"token": "expired"})
    assert "(401); log in again" in cli("plan", "--kubeconfig", config, code=1).stderr


def test_an_unknown_authority_gets_one_message(cluster, serve, tmp_path):
    (tmp_path / "other.crt").write_bytes(ClusterAuthority().pem)
    server = {"server": cluster.url, "certificate-authority": "other.crt"}
    config = tmp_path / "config"
    config.write_text(kubeconfig_text(server, {"token": "t"}))
    message = "signed by an unknown authority; set certificate-authority"
    assert cli("plan", "--kubeconfig", config, code=1).stderr.count(message) == 1

    proxy = serve(cluster, kubeconfig=config)
    for _ in range(3):
        assert message in call(proxy.kubeconfig, "GET", "/version").json()["message"]
    assert proxy.wait_for(lambda: proxy.output().count(message)) == 1
