import asyncio

from yarl import URL

from kube_discovery_proxy.kube.credentials import tls
from kube_discovery_proxy.sandbox.pki import ClusterAuthority
from kube_discovery_proxy.serve.listen import renewal
from tests.support.wire import until


async def test_a_renewed_certificate_is_served_and_a_half_written_one_is_not(rig, monkeypatch):
    monkeypatch.setattr(renewal, "REREAD_SECONDS", 0.02)
    files = rig.directory / "tls.crt", rig.directory / "tls.key"
    for file, pem in zip(files, ClusterAuthority().issue("CN=old"), strict=True):
        file.write_bytes(pem)
    await rig.start(keypair=files)
    written = rig.proxy.access.kubeconfig.read_text()

    certificate, key = ClusterAuthority().issue("CN=new")
    files[0].write_bytes(certificate)
    await until(lambda: rig.events("certificate_not_renewed"))
    assert (await rig.get("/version")).status == 200

    files[1].write_bytes(key)
    await until(lambda: rig.events("certificate_renewed"))
    url = URL(rig.proxy.access.url)
    _, writer = await asyncio.open_connection(
        url.host, url.port, ssl=tls.client_context(certificate)
    )
    writer.transport.abort()
    assert rig.proxy.access.kubeconfig.read_text() != written
