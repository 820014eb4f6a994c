"""What a released version has stored opens, whole, in this one."""

from pathlib import Path

import pytest
import yaml

from kube_discovery_proxy.policy import file as policyfile

HERE = Path(__file__).parent


@pytest.mark.parametrize("path", sorted(HERE.glob("config-0.1.0/*")), ids=lambda path: path.name)
def test_a_released_policy_opens_whole(path):
    written = {key: value for key, value in yaml.safe_load(path.read_text()).items() if value}
    assert written.items() <= policyfile.as_document(policyfile.read(path.read_bytes(), "")).items()
