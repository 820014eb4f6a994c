"""A cluster's certificates. Like those of old clusters, they have no key identifiers."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from kube_discovery_proxy.serve.listen.certificates import PrivateKey, key_pem, new_key

_LOOPBACK = [x509.IPAddress(ipaddress.ip_address(ip)) for ip in ("127.0.0.1", "::1")]
_NAME = "CN=sandbox CA"


class ClusterAuthority:
    def __init__(self) -> None:
        self._key = new_key()
        self.pem = self._sign(_NAME, self._key, x509.BasicConstraints(ca=True, path_length=None))

    def issue(self, subject: str, host: str = "", days: int = 30) -> tuple[bytes, bytes]:
        """Make a certificate and its key, for a host or loopback. `subject` is as CN=x,O=y."""
        key = new_key()
        names = x509.SubjectAlternativeName([x509.DNSName(host)] if host else _LOOPBACK)
        return self._sign(subject, key, names, days), key_pem(key)

    def _sign(
        self, subject: str, key: PrivateKey, extension: x509.ExtensionType, days: int = 30
    ) -> bytes:
        expiry = datetime.now(UTC) + timedelta(days=days)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string(_NAME),
            subject_name=x509.Name.from_rfc4514_string(subject),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=expiry - timedelta(days=60),
            not_valid_after=expiry,
        ).add_extension(extension, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)
