import re

import pytest

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.process import Process
from tests.support.clients import PROXY, run


@pytest.mark.extended
def test_the_demo_tells_the_story_stays_on_request_and_cleans_up(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    command = [PROXY, "demo", "--keep-running"]
    env = {"TMPDIR": str(scratch)}
    binaries.program("etcd", binaries.ETCD)  # a first download can outlast `wait_for`
    binaries.kubernetes("kubectl", "1.21.2")
    binaries.kubernetes("kubectl", "1.34.3")
    with Process(command, tmp_path / "demo.log", env) as demo:
        try:
            for step in ("\n3. ", "\n5. "):  # each wait has its own limit
                demo.wait_for(lambda step=step: step in demo.output())
            demo.wait_for(lambda: " plan --kubeconfig" in demo.output())
            story, _, commands = demo.output().partition("terminal:")
            tried = run("sh", "-c", commands).stdout
        finally:
            demo.popen.terminate()
            assert demo.popen.wait(60) == 0
    direct, proxied = map(int, re.findall(r"that 1.22 removes: (\d+)", story))
    assert direct > proxied == 0
    assert '"replacement": "networking.k8s.io/v1/Ingress"' in story
    assert "Blocked: 1.22 removes extensions/v1beta1/ingresses" in tried
    scanned, direct, guarded = re.split(r"(?m)^[456]\. ", story)[1:]
    assert "Do not merge: broker 1.0.0 to 2.0.0" in scanned
    assert "It exits 3." in scanned
    assert "Deal with what the upgrade would delete" in scanned
    assert ("Helm exits 0." in direct, "Helm exits 1." in guarded) == (True, True)
    assert "audit log: 1\n  The Queue `orders` is gone." in direct
    assert "audit log: 0\n  The Queue `orders` is still there." in guarded
    assert list(scratch.iterdir()) == []
