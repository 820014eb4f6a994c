import json
import os

import pytest
import yaml
from yarl import URL

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.credentials import kubeconfig
from kube_discovery_proxy.kube.credentials.endpoint import proxy_from_environment
from kube_discovery_proxy.sandbox.apiserver import kubeconfig_text

CLUSTER = {"server": "https://127.0.0.1:1", "certificate-authority-data": "Y2E="}
USER = {"token": "s3cret", "as": "jane", "as-groups": ["dev"]}
CLEAN = yaml.safe_dump(json.loads(kubeconfig_text(CLUSTER, USER)))


@pytest.fixture
def load(tmp_path):
    def load(content, context=None):
        path = tmp_path / "config"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return kubeconfig.load([path], context)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        *(CLEAN.encode(codec) for codec in ("utf-8", "utf-8-sig", "utf-16")),
        CLEAN.replace("\n", "\r\n"),
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
        json.dumps(yaml.safe_load(CLEAN) | {"preferences": {"a": "\U0001f600 \\ud83d"}}),
        f"---\n{CLEAN}preferences:\nextensions: []\n",
        CLEAN.replace("as-groups:\n    -", "as-groups:"),
        CLEAN.replace("server:", "Server:").replace("current-context", "currentContext"),
    ],
    ids=lambda saved: "",
)
async def test_a_file_as_people_save_it(load, saved):
    endpoint = load(saved)
    assert (endpoint.url, endpoint.authority) == ("https://127.0.0.1:1", b"ca")
    assert endpoint.impersonation == (("Impersonate-User", "jane"), ("Impersonate-Group", "dev"))
    assert (await endpoint.login()).authorization == "Bearer s3cret"


async def test_a_list_is_merged_and_the_first_file_wins(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    files = {
        "empty": "",
        "first": "{current-context: b, clusters: [{name: b, cluster: {server: 'https://first'}}]}",
        "second": kubeconfig_text({"server": "https://a"}, {"token": "a"}, "a"),
        "sub/third": kubeconfig_text({"server": "https://third"}, {"tokenFile": "token"}, "b"),
    }
    for name, text in (files | {"sub/token": "from-file\n"}).items():
        (tmp_path / name).write_text(text)
    listed = os.pathsep.join(str(tmp_path / name) for name in ("missing", *files))
    monkeypatch.setenv("KUBECONFIG", listed)

    endpoint = kubeconfig.load(kubeconfig.locate(None))
    assert endpoint.url == "https://first"
    assert (await endpoint.login()).authorization == "Bearer from-file"
    assert kubeconfig.load(kubeconfig.locate(None), "a").url == "https://a"


async def test_no_credential_goes_over_plain_http(load):
    assert not (await load(CLEAN.replace("https:", "http:")).login()).authorization


def test_an_unknown_key_only_warns_as_kubectl_accepts_it(load, logged):
    assert load(CLEAN.replace("    as:", "    tokn: x\n    as:")).user == "sandbox"
    assert "unknown key 'tokn'; did you mean token?" in logged[0]["message"]


@pytest.mark.parametrize(
    ("content", "messages"),
    [
        ("", ["selects no context"]),
        (CLEAN.replace("current-context: sandbox", "current-context: sandbx"), ["mean sandbox?"]),
        (CLEAN.replace("token: s3cret", "token: 's3cret"), ["not valid YAML"]),
        (CLEAN.replace("server:", "sever:"), ["did you mean server?", "has no server"]),
        (
            CLEAN.replace("Y2E=", "'%%%'").replace("https://", "ftp://a:s3cret@"),
            ["config:4:33: certificate-authority-data is not base64", "config:5:13: not a URL"],
        ),
        (kubeconfig_text(CLUSTER, {"auth-provider": {"name": "gcp"}}), ["gke-gcloud-auth-plugin"]),
        (kubeconfig_text(CLUSTER, {"client-certificate": "a"}), ["add its client-key"]),
    ],
    ids=lambda value: "",
)
def test_mistakes_are_named_without_the_credential(load, content, messages):
    with pytest.raises(UserError) as caught:
        load(content)
    assert [message for message in messages if message not in str(caught.value)] == []
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("host", "proxied"),
    [
        ("10.1.2.3", False),
        ("a.corp", False),
        ("127.0.0.1", False),
        ("acorp", True),
        ("11.0.0.1", True),
        ("corp", True),
        ("lab.test", False),
        ("a.lab.test", False),
        ("[2001:db8::1]", False),
        ("[2001:db8::1]:6443", True),
    ],
)
def test_https_proxy_and_no_proxy_are_read_as_go_reads_them(monkeypatch, host, proxied):
    for name in ("HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("https_proxy", "gateway:3128")
    monkeypatch.setenv("no_proxy", "10.0.0.0/8, .corp,lab.test,[2001:db8::1]:443")
    expected = URL("http://gateway:3128") if proxied else None
    assert proxy_from_environment(URL(f"https://{host}")) == expected


def test_client_gos_setting_for_its_pool_is_known(tmp_path, logged):
    cluster = {"server": "https://a.test", "min-connection-pool-size": 2}
    (tmp_path / "config").write_text(kubeconfig_text(cluster, {}))
    assert (kubeconfig.load([tmp_path / "config"]).url, logged) == ("https://a.test", [])
