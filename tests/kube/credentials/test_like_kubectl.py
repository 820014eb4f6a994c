"""Real kubectl and the product, on the same kubeconfigs, must show the server the same caller."""

import asyncio
import json
import os
import subprocess

import pytest
import yaml

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.apiserver import kubeconfig_text
from tests.support.clients import PROXY
from tests.support.forwarding import forward_proxy

pytestmark = [pytest.mark.slow, pytest.mark.extended]

VERSION = "client.authentication.k8s.io/v1"
TOKEN = {"token": "t"}
UNTRUSTED = {"certificate-authority": None}


def plugin(script):
    run = {"command": "sh", "args": ["-c", script], "interactiveMode": "Never"}
    return {"exec": run | {"apiVersion": VERSION}}


def printing(dump, **status):
    answer = {"apiVersion": VERSION, "kind": "ExecCredential", "status": status}
    return f"cat <<'END'\n{dump(answer)}\nEND"


async def callers(rig, path, env=None):
    """What the server saw of each program, or None. And what each printed on stderr."""
    kubectl = binaries.kubernetes("kubectl", "1.34.3")
    seen = []
    said = []
    for command in ([kubectl, "get", "--raw=/version"], [PROXY, "plan"]):
        rig.upstream.requests.clear()
        result = await asyncio.to_thread(
            subprocess.run,
            [*command, f"--kubeconfig={path}"],
            env={k: v for k, v in os.environ.items() if "proxy" not in k.lower()} | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert "Traceback" not in result.stderr
        request = next(iter(rig.upstream.seen("/version")), None)
        names = ("Authorization", "Impersonate-User", "Impersonate-Group")
        seen.append(request and [request.headers.getall(name, []) for name in names])
        said.append(result.stderr)
    return seen, said


def write(rig, cluster, user, name="config"):
    cluster = {"server": rig.upstream.url, "certificate-authority": "ca.crt"} | cluster
    path = rig.directory / name
    path.write_text(kubeconfig_text(cluster, user))
    return path


@pytest.mark.parametrize(
    ("cluster", "user", "connects"),
    [
        (UNTRUSTED | {"insecure-skip-tls-verify": True}, TOKEN, True),
        (UNTRUSTED | {"insecureSkipTLSVerify": True}, TOKEN, False),
        (UNTRUSTED | {"Insecure-Skip-TLS-Verify": True}, TOKEN, False),
        (UNTRUSTED | {"insecure-skip-tls-verify": "true"}, TOKEN, False),
        (UNTRUSTED | {"insecure-skip-tls-verify": 1}, TOKEN, False),
        (UNTRUSTED | {"certificateAuthority": "ca.crt"}, TOKEN, False),
        ({"tlsServerName": "other.test", "proxy_url": "http://127.0.0.1:1"}, TOKEN, True),
        ({}, {"username": "system:admin", "password": "pä:ss"}, True),
        ({}, TOKEN | {"as": "jäne", "as-groups": ["a", "b"]}, True),
        ({}, TOKEN | {"As": "jane", "Token": "other"}, True),
        ({}, TOKEN | {"as-groups": ["a"]}, False),
        ({}, plugin(printing(json.dumps, token="j")), True),
        ({}, plugin(printing(yaml.safe_dump, token="in-yaml")), True),
        ({}, plugin(printing(json.dumps, token="j", clientKeyData="half")), False),
        ({}, TOKEN | plugin("exit 1"), True),
    ],
    ids=lambda value: "",
)
async def test_the_same_kubeconfig(rig, cluster, user, connects):
    (theirs, ours), said = await callers(rig, write(rig, cluster, user))
    assert (ours, theirs is not None) == (theirs, connects), said


async def test_a_file_whose_name_has_colons(rig):
    (theirs, ours), _ = await callers(rig, write(rig, {}, TOKEN, "arn:aws:eks:eu:1:cluster"))
    assert ours == theirs == [["Bearer t"], [], []]


async def test_a_plugins_login_code_is_shown(rig):
    script = f"printf 'enter ABCD-1234' >&2; sleep 1; {printing(json.dumps, token='j')}"
    (theirs, ours), said = await callers(rig, write(rig, {}, plugin(script)))
    assert ours == theirs
    assert all("enter ABCD-1234" in text for text in said)


@pytest.mark.parametrize(
    "variables",
    [
        {"NO_PROXY": ".corp.test"},
        {"NO_PROXY": "corp.test:1"},
        {"NO_PROXY": "other.test", "no_proxy": "corp.test"},
    ],
)
async def test_what_no_proxy_does_not_exempt(rig, variables):
    host = "corp.test"
    cluster = {"server": f"https://{host}", "tls-server-name": "127.0.0.1"}
    async with forward_proxy(rig, "http") as (url, asked):
        seen, _ = await callers(rig, write(rig, cluster, TOKEN), variables | {"HTTPS_PROXY": url})
    assert seen == [[["Bearer t"], [], []]] * 2
    assert set(asked) == {host}
