import asyncio
import json
from datetime import UTC, datetime

import psutil
import pytest

from kube_discovery_proxy.kube.credentials import execplugin
from tests.support.wire import until

pytestmark = pytest.mark.protocols("h1-h1", "h1-h2")

PODS = "/api/v1/pods"
VERSION = "client.authentication.k8s.io/v1"


class Plugin:
    """A script that notes each run, and then does what `does` last said."""

    def __init__(self, directory):
        self.directory = directory
        script = directory / "plugin"
        script.write_text('#!/bin/sh\ncd "$1"; echo "$KUBERNETES_EXEC_INFO" >> runs; . ./does\n')
        script.chmod(0o755)
        self.exec = {"apiVersion": VERSION, "command": "./plugin", "args": [str(directory)]}
        self.exec["interactiveMode"] = "Never"

    def does(self, shell):
        (self.directory / "does").write_text(shell)

    def gives(self, **status):
        answer = {"apiVersion": VERSION, "kind": "ExecCredential", "status": status}
        self.does(f"cat <<END\n{json.dumps(answer)}\nEND\n")

    def runs(self):
        return [json.loads(line) for line in (self.directory / "runs").read_text().splitlines()]


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


def accept_only(rig, token):
    async def route(exchange):
        await exchange.body()
        exchange.answer(200 if exchange.headers["Authorization"] == f"Bearer {token}" else 401)

    rig.upstream.routes[PODS] = route


async def test_it_gets_its_variables_and_the_clusters_details(rig, plugin):
    plugin.gives(token="$GIVEN")
    extra = {"env": [{"name": "GIVEN", "value": "abc"}], "provideClusterInfo": True}
    await rig.start(user={"exec": plugin.exec | extra})
    accept_only(rig, "abc")
    assert (await rig.get(PODS)).status == 200
    (run,) = plugin.runs()
    assert run["spec"]["cluster"]["server"] == rig.upstream.url
    assert run["spec"]["interactive"] is False


async def test_after_a_401_it_runs_once_for_all_who_wait(rig, plugin):
    plugin.gives(token="old")
    await rig.start(user={"exec": plugin.exec})
    plugin.gives(token="new")
    accept_only(rig, "new")
    replies = await asyncio.gather(*(rig.get(PODS) for _ in range(30)))
    assert {reply.status for reply in replies} == {200}
    assert len(plugin.runs()) == 2


async def test_a_write_is_not_repeated_after_a_401(rig, plugin):
    plugin.gives(token="old")
    await rig.start(user={"exec": plugin.exec})
    plugin.gives(token="new")
    accept_only(rig, "new")
    assert [(await rig.call("DELETE", PODS)).status for _ in range(2)] == [401, 200]
    assert len(rig.upstream.seen(PODS)) == 2


async def test_an_expired_certificate_is_replaced(rig, plugin):
    def issue(name, **more):
        certificate, key = (pem.decode() for pem in rig.upstream.authority.issue(f"CN={name}"))
        plugin.gives(clientCertificateData=certificate, clientKeyData=key, **more)

    issue("first", expirationTimestamp=datetime.now(UTC).isoformat())
    await rig.start(user={"exec": plugin.exec})
    issue("second")
    await asyncio.sleep(1.1)
    await rig.get(PODS)
    assert rig.upstream.seen(PODS)[0].peer == "CN=second"


@pytest.mark.parametrize(
    ("shell", "message"),
    [
        ("echo please log in >&2; exit 3", "exited with 3: please log in"),
        ("echo s3cret", "printed no ExecCredential"),
        ("""echo '{"apiVersion":"other","status":{"token":"s3cret"}}'""", "did not answer in"),
        (f"""echo '{{"apiVersion":"{VERSION}","status":{{}}}}'""", "neither a token nor"),
    ],
)
async def test_a_failure_is_explained_and_recovered_from(rig, plugin, shell, message):
    plugin.does(shell)
    await rig.start(user={"exec": plugin.exec}, ready=False)
    reply = await rig.get(PODS)
    assert reply.status == 503
    assert message in reply.json()["message"]
    assert "s3cret" not in str([reply.body, rig.logged])
    plugin.gives(token="t")
    assert (await rig.get(PODS)).status == 200


async def test_a_missing_plugin_gives_its_install_hint(rig, plugin):
    missing = plugin.exec | {"command": "no-such-plugin", "installHint": "Get it from the shop."}
    await rig.start(user={"exec": missing}, ready=False)
    assert (await rig.get(PODS)).json()["message"].endswith("Get it from the shop.")


async def test_a_hanging_plugin_is_ended_with_its_children(rig, plugin, monkeypatch):
    plugin.does("sleep 600 & echo $! > child; wait")
    with monkeypatch.context() as patch:
        patch.setattr(execplugin, "TIMEOUT_SECONDS", 1)
        await rig.start(user={"exec": plugin.exec}, ready=False)
        assert "did not finish in 1 s" in (await rig.get(PODS)).json()["message"]
        plugin.gives(token="t")
    assert (await rig.get(PODS)).status == 200

    def ended():
        try:
            return (
                psutil.Process(int((plugin.directory / "child").read_text())).status() == "zombie"
            )
        except psutil.NoSuchProcess:
            return True

    await until(ended)
