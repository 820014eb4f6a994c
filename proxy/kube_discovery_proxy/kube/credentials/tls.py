"""TLS towards the apiserver, following the rotation of its authority and of client certificates."""

import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from kube_discovery_proxy.errors import UpstreamError
from kube_discovery_proxy.kube.credentials.endpoint import REREAD_SECONDS, Endpoint, read

ALPN = ("h2", "http/1.1")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----")


class Contexts:
    """A context per client certificate. Pools go by context, so identities never mix."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._authority: bytes | None = None
        self._reread_at = 0.0
        self._context = lru_cache(4)(self._create)

    def get(self, certificate: bytes, *, http2: bool = False) -> ssl.SSLContext:
        if time.monotonic() >= self._reread_at:
            self._reread()
        return self._context(certificate, http2=http2)

    def doubt(self) -> None:
        """Read the authority again: the server was not trusted, and it may have been rotated."""
        self._reread_at = 0.0

    def _create(self, certificate: bytes, *, http2: bool) -> ssl.SSLContext:
        context = client_context(self._authority, insecure=self._endpoint.insecure)
        if http2:
            context.set_alpn_protocols(ALPN)
        if certificate:
            _present(context, certificate)
        return context

    def _reread(self) -> None:
        if self._endpoint.authority is not None:
            try:
                authority = read(self._endpoint.authority, "certificate authority")
                if authority != self._authority:
                    client_context(authority)
                    self._authority = authority
                    self._context.cache_clear()
            except UpstreamError:
                # A file caught half-written leaves the last good one in use.
                if self._authority is None:
                    raise
        self._reread_at = time.monotonic() + REREAD_SECONDS


def client_context(authority: bytes | None, *, insecure: bool = False) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it sets VERIFY_X509_STRICT, which refuses
    # the certificates without key identifiers that older clusters have and kubectl accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts intermediates as given
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority is None:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=certificates_in(authority).decode())
        except (ssl.SSLError, ValueError):
            message = "the cluster's certificate authority is not a whole PEM certificate"
            raise UpstreamError("tls", f"{message}; get the kubeconfig again") from None
    return context


def certificates_in(pem: bytes) -> bytes:
    """Take the certificates from a PEM text, without keys or comments."""
    return b"".join(block + b"\n" for block in _CERTIFICATE.findall(pem))


def load_keypair(context: ssl.SSLContext, pem: bytes) -> None:
    """Load a key through pipes, since `ssl` takes only paths and it must not touch a disk."""
    with _piped(pem) as certificate, _piped(pem) as key:
        try:
            context.load_cert_chain(certificate, key, password="")  # or it would prompt for one
        except OSError as error:  # a bad key can show as ESPIPE, from OpenSSL's try at a seek
            raise ssl.SSLError(str(error)) from None


@contextmanager
def _piped(content: bytes) -> Iterator[str]:
    reading, writing = os.pipe()
    os.set_blocking(writing, False)  # a pipe holds 64 KiB; more is cut, and so refused
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb", buffering=0) as pipe:
            pipe.write(content)
        yield f"/dev/fd/{reading}"


def _present(context: ssl.SSLContext, certificate: bytes) -> None:
    try:
        load_keypair(context, certificate)
    except ssl.SSLError:
        raise UpstreamError(
            "credentials",
            "the client certificate and key are damaged, encrypted or no pair; renew them",
        ) from None
