import errno
import os
from dataclasses import replace
from datetime import timedelta

import pytest
import yaml

from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.credentials import kubeconfig
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint, static_login
from kube_discovery_proxy.sandbox.pki import ClusterAuthority
from kube_discovery_proxy.serve.listen import certificates
from kube_discovery_proxy.serve.listen.access import Listening, prepare

ENDPOINT = Endpoint("https://127.0.0.1:1", static_login(), user="me", namespace="team")


@pytest.fixture
def listening(tmp_path):
    return Listening(tmp_path / "state", kubeconfig=tmp_path / "kubeconfig")


def written(listening, endpoint=ENDPOINT):
    return prepare(listening, endpoint, 7443).kubeconfig.read_text()


def test_a_restart_keeps_the_kubeconfig_and_all_secrets_are_private(listening):
    assert written(listening) == written(listening)
    files = [listening.kubeconfig, *listening.state_dir.iterdir()]
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    assert yaml.safe_load(written(listening))["contexts"][0]["context"]["namespace"] == "team"


def test_another_cluster_gets_another_token(listening):
    assert written(listening) != written(listening, replace(ENDPOINT, url="https://127.0.0.1:2"))


def test_a_file_that_the_proxy_did_not_write_is_left_alone(listening):
    extended = yaml.safe_load(written(listening))
    extended["users"].append({"name": "production", "user": {"token": "t"}})
    for content in ("", "notes", "{", "clusters: [{}]", yaml.safe_dump(extended)):
        listening.kubeconfig.write_text(content)
        with pytest.raises(UserError, match="did not write"):
            written(listening)
        assert listening.kubeconfig.read_text() == content


def test_the_proxy_is_refused_as_its_own_upstream(listening):
    written(listening)
    with pytest.raises(UserError, match="loop"):
        kubeconfig.load([listening.kubeconfig])
    with pytest.raises(UserError, match="loop"):
        written(listening, replace(ENDPOINT, url="https://localhost:7443"))


@pytest.mark.parametrize("name", ["ca.crt", "ca.key", "secret"])
@pytest.mark.parametrize("length", [0, 30])
async def test_a_half_written_file_is_set_aside_and_replaced(rig, name, length):
    await rig.start()
    await rig.stop()
    file = rig.directory / "state" / name
    damaged = file.read_bytes()[:length]
    file.write_bytes(damaged)
    await rig.start()
    assert (await rig.get("/version")).status == 200
    assert file.with_name(f"{name}.old").read_bytes() == damaged
    assert rig.events("state_replaced")[0]["file"] == str(file)


async def test_an_expired_authority_is_renewed(rig, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "LIFETIME", timedelta(hours=-1))
        expired = certificates.Authority.create(certificates.new_key())
    state = rig.directory / "state"
    state.mkdir()
    (state / "ca.crt").write_bytes(expired.pem)
    (state / "ca.key").write_bytes(certificates.key_pem(expired.key))
    await rig.start()
    assert (await rig.get("/version")).status == 200


# Faked, because root can write anywhere and nobody else can mount a small disk.
@pytest.mark.parametrize(("call", "code"), [("fsync", errno.ENOSPC), ("open", errno.EROFS)])
def test_a_full_or_read_only_folder_stops_only_a_first_start(listening, monkeypatch, call, code):
    real = getattr(os, call)

    def failing(target, flags=os.O_CREAT, *args):
        if flags & os.O_CREAT:
            raise OSError(code, os.strerror(code))
        return real(target, flags, *args)

    with monkeypatch.context() as patch:
        patch.setattr(os, call, failing)
        with pytest.raises(UserError, match=f"{os.strerror(code)}.*--state-dir"):
            written(listening)
    assert not list(listening.state_dir.iterdir())
    first = written(listening)
    monkeypatch.setattr(os, call, failing)
    assert written(listening) == first


def brought(directory, certificate, key):
    paths = directory / "tls.crt", directory / "tls.key"
    for path, content in zip(paths, (certificate, key), strict=True):
        path.write_bytes(content)
    return paths


async def test_the_users_own_certificate_is_served(rig):
    certificate, key = ClusterAuthority().issue("CN=mine")
    await rig.start(keypair=brought(rig.directory, certificate, key))
    assert rig.proxy.access.serving.trust == certificate
    assert (await rig.get("/version")).status == 200


def test_a_bad_certificate_of_the_users_is_named(listening, tmp_path):
    authority = ClusterAuthority()
    certificate, key = authority.issue("CN=mine")
    for pair, message in [
        ((certificate[:200], key), "not a whole PEM"),
        ((certificate, authority.issue("CN=other")[1]), "not a whole PEM"),
        (authority.issue("CN=mine", days=-1), "expired.*renew"),
    ]:
        with pytest.raises(UserError, match=message):
            written(replace(listening, keypair=brought(tmp_path, *pair)))
