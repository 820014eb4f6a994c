import pytest

from kube_discovery_proxy.policy.client import Client

AS_CLIENT_GO = "/apis?timeout=32s"


@pytest.mark.parametrize(
    ("user_agent", "target", "client"),
    [
        ("argocd-application-controller/v0.0.0 (linux/amd64)", "/apis", Client.ARGO_CD),
        ("Helm/4.2.0", AS_CLIENT_GO, Client.HELM),
        ("helm/v0.0.0 (linux/amd64)", AS_CLIENT_GO, Client.HELM),
        ("helm-controller/v0.0.0 (linux/amd64)", "/apis?timeout=30s", Client.HELM),
        ("kustomize-controller/v0.0.0 (linux/amd64)", AS_CLIENT_GO, Client.CLIENT_GO),
        ("terraform-provider-helm_v3.1.2/v0.0.0", AS_CLIENT_GO, Client.CLIENT_GO),
        ("kubectl-deploy/v0.0.0", AS_CLIENT_GO, Client.CLIENT_GO),
        ("kubectl/v1.34.3 (linux/amd64)", AS_CLIENT_GO, Client.OTHER),
        ("kubectl1.29.4/v1.29.4", AS_CLIENT_GO, Client.OTHER),
        ("kubectl.exe/v1.34.3", AS_CLIENT_GO, Client.OTHER),
        ("kube-controller-manager/v1.21.2", AS_CLIENT_GO, Client.OTHER),
        ("pykube-ng/23.6.0", "/apis", Client.OTHER),
    ],
)
def test_who_asks(user_agent, target, client):
    assert Client.of(user_agent, target) is client
