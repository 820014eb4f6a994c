import ssl

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.sandbox import pki


@pytest.mark.parametrize("form", [PrivateFormat.TraditionalOpenSSL, PrivateFormat.PKCS8])
def test_an_rsa_key_with_a_chain_loads_and_must_match(monkeypatch, form):
    authority = pki.ClusterAuthority()
    key = rsa.generate_private_key(65537, 4096)
    other, _ = authority.issue("CN=other")
    monkeypatch.setattr(pki, "new_key", lambda: key)
    certificate, _ = authority.issue("CN=admin")
    rest = authority.pem * 10 + key.private_bytes(Encoding.PEM, form, NoEncryption())

    tls.load_keypair(tls.client_context(authority.pem), certificate + rest)
    for bad in (other + rest, certificate * 200 + rest):
        with pytest.raises(ssl.SSLError):
            tls.load_keypair(tls.client_context(authority.pem), bad)
