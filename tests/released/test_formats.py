"""What a released version has stored opens, whole, in this one."""

import json
import shutil
import time
from pathlib import Path

import msgspec
import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.kube.credentials.endpoint import Endpoint, static_login
from kube_discovery_proxy.policy import file as policyfile
from kube_discovery_proxy.serve import state_folder
from kube_discovery_proxy.serve.cluster import saved_counts
from kube_discovery_proxy.serve.listen.certificates import Authority

HERE = Path(__file__).parent


@pytest.mark.parametrize("path", sorted(HERE.glob("config-0.1.0/*")), ids=lambda path: path.name)
def test_a_released_policy_opens_whole(path):
    written = {key: value for key, value in yaml.safe_load(path.read_text()).items() if value}
    assert written.items() <= policyfile.as_document(policyfile.read(path.read_bytes(), "")).items()


def test_a_state_folder_of_the_first_format_keeps_its_authority_and_its_tokens(tmp_path):
    """Its files are made here as that format has them, so that no key is committed."""
    key = ec.generate_private_key(ec.SECP256R1())
    files = {
        "ca.key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
        "ca.crt": Authority.create(key).pem,
        "secret": b"ab" * 32,
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    endpoint = Endpoint("https://127.0.0.1:1", static_login(), user="me")
    in_0_3_0 = "acd114af17a65e7198d6f115fc71c20a9a00e1397319c0b993fab3d56fd3fe10"
    assert state_folder.token(tmp_path, endpoint) == in_0_3_0
    assert Authority.kept_in(tmp_path).pem == files["ca.crt"]
    assert {name: (tmp_path / name).read_bytes() for name in files} == files


async def test_the_counts_that_0_4_0_saved_give_the_reports_that_it_gave(tmp_path, monkeypatch):
    saved_at = 1790000000.5
    monkeypatch.setattr("time.time", lambda: saved_at + 60)
    folder = shutil.copytree(HERE / "state-0.4.0", tmp_path / "state")
    expected = json.loads((HERE / "state-0.4.0.reports.json").read_text())
    for _start in range(2):  # the second reads what the first has saved
        async with saved_counts.opened(folder, "https://127.0.0.1:1", "a proxy") as counts:
            for cluster, fields in expected.items():
                report = counts.record(cluster).ledger.report(
                    Release(1, 21), Release(1, 22), time.time()
                )
                assert fields.items() <= json.loads(msgspec.json.encode(report)).items()
