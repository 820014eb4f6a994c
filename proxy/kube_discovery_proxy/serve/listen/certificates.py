"""The listener's certificate: issued by the proxy's own authority, or brought by the user."""

import ipaddress
import ssl
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kube_discovery_proxy import NAME
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.serve import state_folder
from kube_discovery_proxy.serve.listen.serving import Serving, server_context

# Nothing renews a certificate under a running controller, so it must outlast any pod.
LIFETIME = timedelta(days=3650)
CLOCK_SKEW = timedelta(days=1)

PrivateKey = ec.EllipticCurvePrivateKey


@dataclass(frozen=True, repr=False)
class Authority:
    key: PrivateKey
    certificate: x509.Certificate

    @classmethod
    def create(cls, key: PrivateKey) -> Self:
        """Make an authority. With the same key, clients of an earlier one still trust it."""
        name = _name(f"{NAME} CA")
        signs_only_certificates = x509.KeyUsage(
            digital_signature=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=False,
            encipher_only=False,
            decipher_only=False,
        )
        builder = (
            _builder(name, name, key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_only_certificates, critical=True)
        )
        return cls(key, builder.sign(key, hashes.SHA256()))

    @classmethod
    def kept_in(
        cls, directory: Path, on_replace: Callable[[Path], None] = state_folder.say_replaced
    ) -> Self:
        """Load the authority of a state folder, or make it."""

        def parse(pem: bytes) -> x509.Certificate:
            with suppress(UnsupportedAlgorithm):
                certificate = x509.load_pem_x509_certificate(pem)
                if certificate.public_key() == key.public_key() and is_current(certificate):
                    return certificate
            raise ValueError

        kept = partial(state_folder.kept, on_replace=on_replace)
        with state_folder.locked(directory):
            key = kept(directory / "ca.key", _parse_key, lambda: key_pem(new_key()))
            return cls(key, kept(directory / "ca.crt", parse, lambda: cls.create(key).pem))

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    def issue(self, hosts: Iterable[str]) -> bytes:
        """Make a server's certificate followed by its new key, in PEM."""
        key = new_key()
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        certificate = (
            _builder(_name(NAME), self.certificate.subject, key)
            .add_extension(
                x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False
            )
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self.key, hashes.SHA256())
        )
        return certificate.public_bytes(serialization.Encoding.PEM) + key_pem(key)

    def issue_for(self, host: str) -> bytes:
        """Make a certificate and key for a host, which is good on loopback too."""
        return self.issue(dict.fromkeys([host, "localhost", "127.0.0.1", "::1"]))


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def is_current(certificate: x509.Certificate) -> bool:
    now = datetime.now(UTC)
    return certificate.not_valid_before_utc <= now < certificate.not_valid_after_utc


def brought(certificate_file: Path, key_file: Path, host: str) -> Serving:
    """Check and load the certificate that the user has brought, by --tls-cert-file."""
    try:
        chain = tls.certificates_in(certificate_file.read_bytes())
        leaf = x509.load_pem_x509_certificate(chain)
        context = server_context(chain + key_file.read_bytes())
        names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, ssl.SSLError):
        raise UserError(
            f"{certificate_file} and {key_file} are not a whole PEM certificate and its "
            "unencrypted key; replace them, or drop both flags to have the proxy make its own"
        ) from None
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}; check the path") from None
    except x509.ExtensionNotFound:
        raise UserError(f"{certificate_file} needs a subjectAltName for {host}; add one") from None
    if not is_current(leaf):
        raise UserError(
            f"{certificate_file} has expired or is not yet valid ({leaf.not_valid_before_utc:%F} "
            f"to {leaf.not_valid_after_utc:%F}); renew it"
        )
    if _alternative_name(host) in names:
        return Serving(context, chain)
    others = [*names.get_values_for_type(x509.DNSName), *names.get_values_for_type(x509.IPAddress)]
    return Serving(context, chain, str(others[0]).replace("*", "proxy") if others else "")


def _parse_key(pem: bytes) -> PrivateKey:
    with suppress(TypeError, UnsupportedAlgorithm):
        key = serialization.load_pem_private_key(pem, password=None)
        if isinstance(key, PrivateKey):
            return key
    raise ValueError


def _builder(subject: x509.Name, issuer: x509.Name, key: PrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
