import pytest

from kube_discovery_proxy.sandbox.apiserver import Sandbox


@pytest.fixture(scope="module")
def cluster():
    """A current Kubernetes for one file's tests. A file that needs another defines its own."""
    with Sandbox("1.34.3") as sandbox:
        yield sandbox
